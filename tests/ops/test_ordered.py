"""Updates, scatters, scans and sorts, against NumPy and plain loops."""

import numpy as np
import pytest

import workbench as wb
from support.round_trips import read_back

RNG = np.random.default_rng(0)
BACKENDS = ["reference", "cpu", pytest.param("simulator", marks=pytest.mark.numba_cuda)]


def running_total(shape=(3, 10)):
    f = wb.Fusion()
    x, r = f.input("x", shape), wb.reduce_axis((1, shape[1]), "r")
    return f, wb.update(x, lambda i, j: wb.store([i, r], x[i, r - 1] + x[i, r], over=r), name="y")


def refusal_of(call, *arguments):
    with pytest.raises(wb.Error) as refused:
        call(*arguments)
    return refused.value.diagnostic


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_update_reads_what_its_earlier_steps_stored(backend):
    f, y = running_total()
    f.output(y).split(1, 4).reorder({0: 2}).parallelize(2, "TIDx")
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x, backend=backend)[0], x.cumsum(1), rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_histogram_stores_where_its_data_says(backend):
    f = wb.Fusion()
    image, zeros = f.input("image", (6, 9), "uint8"), f.full((16,), 0, "int32")
    r, s = wb.reduce_axis(6), wb.reduce_axis(9)
    at = image[r, s] >> 4
    f.output(wb.update(zeros, lambda i: wb.store([at], zeros[at] + 1, over=[r, s], where=s > 0)))
    [pixels] = f.example_inputs()
    wanted = np.bincount(pixels[:, 1:].ravel() >> 4, minlength=16)
    np.testing.assert_array_equal(f.run(pixels, backend=backend)[0], wanted)


@pytest.mark.parametrize("backend", BACKENDS)
def test_several_tensors_are_updated_together_at_an_index_that_one_of_them_holds(backend):
    f = wb.Fusion()
    links, seen, r = f.input("links", (5,), "int32"), f.full((5,), 0.0), wb.reduce_axis(4)
    at = links[0]
    for result in wb.update([links, seen], lambda i: wb.store([at], [(at + 2) % 5, seen[at] + r], over=r)):
        f.output(result)
    given = np.array([0, 1, 1, 1, 1], np.int32)
    wanted = given.copy(), np.zeros(5)
    for step in range(4):
        place = wanted[0][0]
        wanted[0][place], wanted[1][place] = (place + 2) % 5, wanted[1][place] + step
    np.testing.assert_array_equal(f.run(given, backend=backend), wanted)


def test_the_steps_of_an_update_cannot_be_reordered_or_run_in_parallel():
    f, y = running_total()
    y.split(1, 3)
    for step, *arguments in [
        (y.reorder, {1: 2}),
        (y.parallelize, 2, "TIDx"),
        (y.parallelize, 1, "Vectorize"),
    ]:
        assert refusal_of(step, *arguments).kind == "ordered-axis"
    assert refusal_of(lambda: y.split(0, 2, tail="shift_inwards")).kind == "cannot-shift"
    assert refusal_of(y.rfactor, [1]).kind == "cannot-rfactor"
    f.output(y + 1)
    assert refusal_of(y.compute_inline).kind == "cannot-inline"


def test_an_update_that_is_attached_computes_whole_rows_of_its_region():
    f, y = running_total((8, 10))
    z = f.output(wb.compute((7,), lambda i: y[i, 9] - y[i + 1, 4])).split(0, 2)
    assert y.compute_at(z, 1).region().shape == (3, 10)
    [x] = f.example_inputs()
    np.testing.assert_allclose(f.run(x)[0], x.cumsum(1)[:-1, 9] - x.cumsum(1)[1:, 4], atol=1e-5)
    assert f.check().ok


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_a_store_out_of_bounds_fails_the_run_and_names_the_step(backend):
    f = wb.Fusion()
    f.output(wb.scatter(f.input("x", (4,)), 0, f.input("at", (3,), "int64"), 1.0, name="y"))
    with pytest.raises(wb.Error, match=r"y at step \[1\] writes y out of bounds: at index 4 along axis 0"):
        f.run(np.zeros(4, np.float32), np.array([0, 4, 1]), backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("combine", [None, "add", "mul", "min"])
def test_a_scatter_takes_its_indices_in_order(backend, combine):
    f = wb.Fusion()
    f.output(
        wb.scatter(f.input("x", (3, 4)), 1, f.input("at", (2, 6), "int64"), f.input("v", (3, 7)), combine)
    )
    x, _, v = f.example_inputs()
    at, wanted = RNG.integers(0, 4, (2, 6)), x.copy()
    join = {None: lambda a, b: b, "add": np.add, "mul": np.multiply, "min": min}[combine]
    for i, j in np.ndindex(2, 6):
        wanted[i, at[i, j]] = join(wanted[i, at[i, j]], v[i, j])
    np.testing.assert_allclose(f.run(x, at, v, backend=backend)[0], wanted, rtol=1e-5)


def test_a_parallel_scatter_needs_memory_that_all_see_and_races_on_equal_indices():
    f = wb.Fusion()
    y = wb.scatter(f.input("x", (8,)), 0, f.input("at", (4,), "int64"), f.input("v", (4,)), name="y")
    f.output(wb.set(y))
    y.parallelize(0, "TIDx")
    [problem] = f.check().problems
    assert problem.kind == "missing-sync"
    f.apply(problem.fixes[0])
    x, at, v = f.example_inputs()
    assert f.check(x, at, v).ok
    assert f.check(x, np.array([1, 5, 1, 0]), v).problems[0].kind == "race"


def on_threads(f, factor):
    for tensor in f.tensors[1:]:
        tensor.split(1, factor).parallelize(0, "BIDx").parallelize(1, "TIDx")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("is_parallel", [False, True])
def test_scans_and_sorts_agree_with_numpy(backend, is_parallel):
    f = wb.Fusion()
    x = wb.set(f.input("x", (2, 11)))
    results = [wb.cumsum(x, 1), wb.scan(x, 1, "max"), wb.argsort(x), wb.argsort(x, 1, True), *wb.topk(x, 3)]
    for result in results:
        f.output(result)
    if is_parallel:
        on_threads(f, 3)
    given = RNG.integers(0, 4, (2, 11)).astype(np.float32)
    given[1, [2, 7]] = np.nan
    falling = np.argsort(-np.nan_to_num(given, nan=9), stable=True)
    wanted = [given.cumsum(1), np.maximum.accumulate(given, 1), np.argsort(given, stable=True), falling]
    wanted += [np.take_along_axis(given, falling, 1)[:, :3], falling[:, :3]]
    for found, expected in zip(f.run(given, backend=backend), wanted, strict=True):
        np.testing.assert_array_equal(found, expected)


def test_an_index_of_an_update_that_comes_from_data_is_listed():
    f = wb.Fusion()
    at, x, r = f.input("at", (4,), "int64"), f.input("x", (8,)), wb.reduce_axis(4)
    f.output(wb.update(x, lambda i: wb.store([at[r]], x[at[r]] + 1, over=r)))
    assert "To bound it, clamp it to 0..7." in str(f.indirect_loads())


def test_a_long_scan_does_not_drift():
    f = wb.Fusion()
    f.output(wb.cumsum(f.input("x", (300_000,)), 0))
    x = np.full(300_000, 0.1, np.float32)
    np.testing.assert_allclose(f.run(x)[0], x.cumsum(dtype=np.float64), rtol=1e-6)


def test_a_row_of_a_scan_stays_in_one_block_and_is_not_inlined():
    f = wb.Fusion()
    y = wb.cumsum(f.input("x", (4, 8)), 1, name="y")
    f.output(-y)
    f.inline_most()
    assert (y.inline_position, f.why(y).rule) == (1, "constrained")
    y.parallelize(1, "BIDx")
    assert refusal_of(f.kernel).kind == "ordered-axis"
    y.uninline().parallelize(1, "Serial").merge(0)
    assert "Do not merge" in refusal_of(f.kernel).message


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda x, r: wb.update(x, lambda i, j: x[i, j]), "must return wb.store"),
        (lambda x, r: wb.update(x, lambda i, j: wb.store([i, r], x[i, j], over=r)), "uses its index 1"),
        (lambda x, r: wb.update(x, lambda i, j: wb.store([i, r], x[0, r], over=r)), "only at that index"),
        (lambda x, r: wb.update(x, lambda i, j: wb.store([i, r], 1)), "List it in over="),
        (lambda x, r: wb.update([x, -x], lambda i, j: wb.store([i, j], 1)), "a value for each"),
        (lambda x, r: wb.topk(x, 9), "axis 1 has 8 elements"),
        (lambda x, r: wb.scan(x, 1, "sub"), "Use one of add, mul, max, min"),
        (lambda x, r: wb.scatter(x, 1, x, 0), "must be integers"),
    ],
)
def test_a_mistake_in_the_definition_is_named(make, words):
    with pytest.raises(wb.Error, match=words):
        make(wb.Fusion().input("x", (4, 8)), wb.reduce_axis(8))


def test_an_update_is_saved_drawn_and_explained(tmp_path):
    f, y = running_total()
    f.output(y).split(1, 4)
    f.save(tmp_path / "f.fusion.json")
    assert wb.load(tmp_path / "f.fusion.json").kernel().loop_nest == f.kernel().loop_nest
    assert "in order" in f.dot()
    assert "i5 * 4 + i6 + 1" in repr(f.indices(y))


ROWS = np.arange(8, dtype=np.float32).reshape(2, 4)


def test_a_scan_keeps_its_axis_when_broadcasts_are_removed():
    f = wb.Fusion()
    f.output(-wb.cumsum(wb.broadcast(f.input("x", (2, 4)), [True, False, False]), 1))
    f.remove_broadcasts()
    np.testing.assert_array_equal(f.run(ROWS, backend="cpu")[0], -ROWS.cumsum(0)[None])


def test_the_autoscheduler_does_not_take_a_scan_for_a_copy():
    f = wb.Fusion()
    x = f.input("x", (2, 4))
    f.output(wb.cumsum(x, 1))
    f.output(-x.cache_after())
    f.auto_schedule("cpu")
    np.testing.assert_array_equal(f.run(ROWS, backend="reference")[1], -ROWS)


def test_the_loops_of_a_scatter_can_be_set_by_hand_but_not_committed():
    f = wb.Fusion()
    y = f.output(wb.scatter(f.input("x", (2, 4)), 1, f.input("index", (2, 2), "int64"), 9.0))
    y.set_loop_domain([*y.split_id(0, 2), 1])
    assert f.run(ROWS, [[0, 1], [3, 2]], backend="cpu")[0].tolist() == [[9, 9, 2, 3], [4, 5, 9, 9]]
    assert "randint(0, 4," in f.export("cpp")
    with pytest.raises(wb.Error, match="its scatter works along its current axes"):
        y.commit_leaf_to_logical()


def test_an_update_is_exported_as_its_call():
    f = wb.Fusion()
    x, scale = f.input("x", (2, "N")), f.scalar("scale", "float32")
    r = wb.reduce_axis((1, x.shape[1]))
    f.output(wb.update(x, lambda i, _: wb.store([i, r], wb.abs(x[i, r - 1]) * scale, over=r, where=r > i)))
    assert "f.apply" not in f.export()
    [result] = read_back(f, "python").run(ROWS + 1, 2.0, backend="reference")
    assert result.tolist() == [[1, 2, 4, 8], [5, 6, 12, 24]]
