"""`x[...]` gives what NumPy's does."""

import random
import sys

import numpy as np
import pytest

import workbench as wb


def random_index(rng, size, spell):
    """An index for an axis of this size, as NumPy takes it and as a fusion does."""
    if rng.random() < 0.3:
        number = rng.randrange(-size, size)
        return number, spell(number)
    start, stop = (rng.choice([None, rng.randint(-size - 2, size + 2)]) for _ in range(2))
    step = rng.choice([None, 1])
    return slice(start, stop, step), slice(spell(start), spell(stop), step)


def random_case(rng):
    """A fusion that indexes its input, the arguments of a call, and what NumPy gives for them."""
    f, shape = wb.Fusion(), [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    x = f.input("x", [rng.choice([size, f"N{axis}"]) for axis, size in enumerate(shape)])
    arguments = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape)]

    def spell(number):
        """As it is, as arithmetic on a size, or as a scalar input."""
        way = rng.randrange(4)
        if number is None or way < 2:
            return number
        if way == 2:
            return x.shape[0] + (number - shape[0])
        arguments.append(number)
        return f.scalar(f"s{len(arguments)}", rng.choice(["int32", "int64"]))

    first = rng.randint(0, len(shape))
    rest = rng.randint(first, len(shape))
    pairs = [random_index(rng, size, spell) for size in shape[:first]]
    pairs += [(..., ...), *(random_index(rng, size, spell) for size in shape[rest:])]
    for _ in range(rng.choice([0, 0, 1, 2])):
        pairs.insert(rng.randint(0, len(pairs)), (None, None))
    if pairs[-1][0] is ... and 0 < first < len(shape):
        pairs.pop()  # the last axes may be left out
    plain, symbolic = zip(*pairs, strict=True)
    f.output(x[symbolic])
    return f, arguments, arguments[0][plain]


@pytest.mark.parametrize("seed", range(8))
def test_slicing_agrees_with_numpy(seed):
    rng = random.Random(seed)
    for backend in ["cpu", *["reference"] * 25]:
        f, arguments, expected = random_case(rng)
        np.testing.assert_array_equal(f.run(*arguments, backend=backend)[0], expected, strict=True)


@pytest.mark.parametrize("declared", [(4, 6), ("M", "N")])
@pytest.mark.parametrize(
    "index", [(), np.s_[: sys.maxsize], np.s_[-(10**30) :, 10**30 :], np.s_[3:1, 0], np.int8(-1)], ids=str
)
def test_unusual_indices_agree_with_numpy(declared, index):
    f, a = wb.Fusion(), np.arange(24, dtype=np.float32).reshape(4, 6)
    f.output(f.input("x", declared)[index])
    np.testing.assert_array_equal(f.run(a, backend="cpu")[0], a[index], strict=True)


def test_rotary_embedding_is_written_with_slices():
    f = wb.Fusion()
    x = f.input("x", ("B", 3, "D"))
    half = x.shape[-1] // 2
    f.output(wb.cat([-x[..., half:], x[..., :half]], -1))
    f.auto_schedule("cpu")
    a = np.random.default_rng(0).random((2, 3, 8), np.float32)
    np.testing.assert_array_equal(f.run(a, backend="cpu")[0], np.concatenate([-a[..., 4:], a[..., :4]], -1))


def test_one_undo_takes_back_all_the_ops_of_a_slice(tmp_path):
    f = wb.Fusion()
    column = f.input("x", (4, 6))[None, 1:, -1]
    f.undo()
    assert [tensor.name for tensor in f.tensors] == ["x"]
    f.redo()
    assert column.shape == (1, 3)
    f.save(tmp_path / "a.fusion.json")
    opened = wb.load(tmp_path / "a.fusion.json")
    opened.undo()
    assert opened.step == 1


def test_an_index_for_each_axis_is_an_element_and_takes_no_step():
    f = wb.Fusion()
    x = f.input("x", (4, 6))
    assert not isinstance(x[1, 2], wb.Tensor)
    assert f.step == 1
    assert (x[1].shape, x[1, 2, ...].shape) == ((6,), ())


@pytest.mark.parametrize("index", [-4, 3])
def test_an_index_beyond_a_symbolic_size_fails_the_run(index):
    f = wb.Fusion()
    f.output(f.input("x", (2, "N"))[:, index])
    with pytest.raises(wb.Error) as refusal:
        f.run(np.zeros((2, 3), np.float32), backend="cpu")
    assert refusal.value.diagnostic.kind == "out-of-bounds"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x[::2], "step of 2: the step must be 1"),
        (lambda x: x[::-1], "step of -1"),
        (lambda x: x[:: x.shape[1]], "step of N"),
        (lambda x: x[4, 1:], r"x \[4, N\] has no index 4 along axis 0"),
        (lambda x: x[-5, 1:], "no index -5"),
        (lambda x: x[:, :, 0], "at most 2 indices, not 3"),
        (lambda x: x[..., 0, ...], "only one"),
        (lambda x: x[1:, [0, 1]], "Use wb.index_select"),
        (lambda x: x[[0, 1]], "Use wb.index_select"),
        (lambda x: x[np.array([0, 1])], "Use wb.index_select"),
        (lambda x: x[1.0], "must be an integer"),
        (lambda x: x[1:, x], "Use wb.index_select"),
        (lambda x: x[1:, True], "must be an integer"),
        (lambda x: x[0.5:, 0], "must be an integer"),
        (lambda x: x[: wb.Fusion().scalar("s", "int64")], "different fusions"),
        (lambda x: wb.compute([4], lambda i: x[i, :]), "integer arithmetic on sizes"),
        (lambda x: wb.compute([4], lambda i: x[i:, 0]), "integer arithmetic on sizes"),
    ],
)
def test_a_refused_slice_says_why_and_takes_no_step(mistake, message):
    f = wb.Fusion()
    x = f.input("x", (4, "N"))
    with pytest.raises(wb.Error, match=message):
        mistake(x)
    assert len(f.history()) == 2
