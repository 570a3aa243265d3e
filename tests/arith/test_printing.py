import pytest

import workbench as wb
from workbench.arith.printer import format_extent


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (lambda n, m: n // 4 * 8, "(N // 4)·8"),
        (lambda n, m: m * (n // 4), "M·(N // 4)"),
        (lambda n, m: n // (m * 4), "N // (M·4)"),
        (lambda n, m: n * m // 4, "N·M // 4"),
    ],
)
def test_an_extent_shows_what_is_divided_by_what(size, text):
    assert format_extent(size(*wb.Fusion().input("x", ("N", "M")).shape)._expr) == text
