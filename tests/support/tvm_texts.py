"""Pasting TVM programs, and comparing what they compute with NumPy."""

import textwrap

import numpy as np

import workbench as wb


def paste(*parts, **options):
    return wb.paste("\n".join(map(textwrap.dedent, parts)), **options)


def read(*parts, **options):
    f = paste(*parts, **options)
    assert f.stopped is None, f.stopped
    return f


def computes(f, expected, backend="cpu"):
    """`expected` takes the inputs, and gives the output or a tuple of them."""
    inputs = f.example_inputs()
    wanted = expected(*inputs)
    wanted = wanted if isinstance(wanted, tuple) else (wanted,)
    for got, want in zip(f.run(*inputs, backend=backend), wanted, strict=True):
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=2e-4, atol=2e-4)


def line_of(marker, *parts):
    lines = "\n".join(map(textwrap.dedent, parts)).split("\n")
    return next(at for at, line in enumerate(lines, 1) if marker in line)


def reasons(notes):
    return " ".join(note.reason for note in notes)


def steps(f):
    """Each step after the last output is declared, with its line."""
    history = f.history()
    rows = list(zip(history["code"], history["line"], strict=True))
    return rows[max(at for at, (code, _) in enumerate(rows) if code.startswith("f.output")) + 1 :]
