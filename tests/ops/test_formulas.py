"""Operands and formulas that could be mistaken for something else."""

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes
from support.round_trips import built_by, read_back


def gone_element(f, x):
    element = (-x)[0]
    f.undo()
    x + 5
    return wb.compute([2], lambda i: element)


def nested(depth):
    def formula(x, i):
        value = x[i]
        for _ in range(depth):
            value = wb.sin(value)
        return value

    return lambda f, x: wb.compute([4], lambda i: formula(x, i))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda f, x: wb.where(x == 0, 9.0, x), "Use wb.eq"),
        (lambda f, x: x * (x != -x), "Use wb.eq"),
        (lambda f, x: wb.compute([4], lambda i: wb.where(i == 0, 1.0, x[i])), "Use wb.eq"),
        (lambda f, x: wb.cast(x, "int32") < 3_000_000_000, "does not fit in int32"),
        (gone_element, "is gone"),
        (lambda f, x: wb.compute([3], lambda i: wb.compute([3], lambda j: x[i] + x[j])[0]), "another stage"),
        (lambda f, x: wb.compute([wb.cast(x[0], "int64")], lambda i: x[i]), "integer arithmetic on sizes"),
        (nested(500), "is nested over"),
        (lambda f, x: x.rename(None), "A name must be"),
        (lambda f, x: f.input("y", x), "must be a list"),
        (lambda f, x: x.reorder(x), "must be an integer"),
        (lambda f, x: wb.sum(wb.sum(x), 5), "Cannot reduce axis 5"),
        (lambda f, x: f.save(""), "not the path of a file"),
    ],
)
def test_what_would_mislead_is_refused(mistake, message):
    f = wb.Fusion()
    with pytest.raises(wb.Error, match=message):
        mistake(f, f.input("x", [4]))


def test_a_float_scalar_cannot_share_its_name_with_a_size():
    f = wb.Fusion()
    f.output(f.input("x", ["N"]) * f.scalar("N"))
    with pytest.raises(wb.Error, match="both a size and"):
        f.run(np.ones(2, np.float32), 0.5)


def test_a_filter_may_have_hundreds_of_taps():
    f = wb.Fusion()
    x = f.input("x", [303])
    f.output(wb.compute([4], lambda i: sum(x[i + k] for k in range(300))))
    [signal] = f.example_inputs()
    np.testing.assert_allclose(f.run(signal)[0], np.convolve(signal, np.ones(300), "valid"), atol=1e-4)


def test_a_hash_of_an_index_wraps(backend):
    f = wb.Fusion()
    x, odd = f.input("x", [8]), 6364136223846793005
    f.output(wb.compute([8], lambda i: wb.where(i * odd + 1 > 0, x[i * odd % 7], 0.0)))
    hashed = np.arange(8) * odd
    assert_computes(f, lambda x: np.where(hashed + 1 > 0, x[hashed % 7], 0), backend)


@pytest.mark.parametrize("size", [0, 1, 3, 9])
def test_slices_of_a_symbolic_size_follow_pythons_rules(size):
    ends = [(start, stop) for start in (0, 2, -4) for stop in (None, 0, 5, -1)]
    f = wb.Fusion()
    x = f.input("x", ["N"])
    for start, stop in ends:
        f.output(wb.slice(x, [start], [stop]))
    assert_computes(
        f, lambda x: tuple(x[start:stop] for start, stop in ends), inputs=[np.arange(size, dtype="f")]
    )


def test_the_extent_of_a_slice_of_slices_stays_short():
    x = wb.Fusion().input("x", ["N"])
    for _ in range(8):
        x = wb.slice(x, [1], [-1])
    assert repr(x).count("N") == 1


def test_gather_picks_from_each_row_where_its_indices_are_expanded(backend):
    f = wb.Fusion()
    f.output(wb.gather(f.input("x", (2, 3)), 1, wb.expand(f.input("at", (1, 2), "int64"), (2, 2))))
    assert_computes(f, lambda x, at: x[:, at[0]], backend)


def test_an_axis_may_be_expanded_to_nothing(backend):
    f = wb.Fusion()
    x = f.input("x", (0, 5), expanded=[0])
    f.output(-x)
    f.output(wb.sum(x, 0))
    assert_computes(f, lambda x: (-x, x.sum(0)), backend)


def test_a_vast_expanded_output_costs_nothing():
    f = wb.Fusion()
    f.output(wb.expand(f.input("x", (1, 1)), (10**6, 10**5)))
    f.output(f.input("y", (10**6, 10**5), expanded=[0, 1]))
    assert f.check().ok
    assert [y.strides for y in f.run(backend="reference")] == [(0, 0)] * 2


@pytest.mark.parametrize("row", [[1, np.inf, 2], [np.inf, 1, 2], [1, 2, -np.inf], [np.inf, 0, -np.inf]])
def test_the_variance_of_a_row_with_an_infinity_is_nan(row, backend):
    f = wb.Fusion()
    for result in wb.var_mean(f.input("x", [3])):
        f.output(result)
    assert_computes(f, lambda x: (x.var(ddof=1), x.mean()), backend, [np.array(row, np.float32)])


def test_a_formula_that_iterates_is_saved_and_exported_in_linear_space(tmp_path):
    def root(x):
        guess = x
        for _ in range(22):
            guess = (guess + x / guess) * 0.5
        return guess

    f = wb.Fusion()
    x = f.input("x", [5], "float64")
    f.output(wb.compute([5], lambda i: root(x[i]), name="v0"))
    f.save(path := tmp_path / "root.fusion.json")
    code = f.export()
    assert len(code) + path.stat().st_size < 500_000
    array = np.arange(1.0, 6)
    for twin in (wb.load(path), built_by(code)):
        np.testing.assert_allclose(twin.run(array)[0], np.sqrt(array))


def test_a_number_beyond_int64_never_wraps_in_a_formula():
    f = wb.Fusion()
    x, bits = f.input("x", [2]), f.input("bits", [2], "uint64")
    with pytest.raises(wb.Error, match="does not fit in 64 bits"):
        wb.compute([2], lambda i: x[i] * 10**30)
    f.output(wb.compute([2], lambda i: x[i] * 2**63))
    f.output(wb.compute([2], lambda i: bits[i] ^ (2**64 - 2)))
    for fusion in (f, read_back(f, "python")):
        scaled, flipped = fusion.run(np.float32([1, -2]), np.uint64([0, 3]))
        assert (scaled.tolist(), flipped.tolist()) == ([2.0**63, -(2.0**64)], [2**64 - 2, 2**64 - 3])


@pytest.mark.parametrize(
    "step",
    [
        lambda f, t: t.cache_read("local", np.array(1)),
        lambda f, t: t.cache_write("local", keep_loops="no"),
        lambda f, t: t.split(0, 2, tail=np.arange(2)),
        lambda f, t: f.segment(t, alone=np.arange(2)),
        lambda f, t: wb.compute(b"ab", lambda i, j: t[0]),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused(step):
    f = wb.Fusion()
    t = -f.input("x", [4])
    f.output(t + 1)
    with pytest.raises(wb.Error):
        step(f, t)
