"""What a load does where its index is out of bounds, on each back end, against NumPy."""

import re

import numpy as np
import pytest

import workbench as wb
from support.kernels import assert_computes, flat_threads
from support.round_trips import saved_and_exported

TABLE = np.arange(10, 16, dtype=np.float32)
WILD = np.array([[0, 5, -1], [6, 2, -(2**63)], [2**63 - 1, 2**32, 3]])
TAME = np.array([[0, 5, 1], [4, 2, 0], [1, 1, 3]])
LOOKUPS = {
    "compute": lambda table, index: wb.compute(index.shape, lambda i, j: table[index[i, j]], name="out"),
    "gather": lambda table, index: wb.gather(rows(table), 1, index, name="out"),
    "take_along_axis": lambda table, index: wb.take_along_axis(rows(table), index, 1, name="out"),
}


def rows(table):
    return wb.expand(wb.broadcast(table, [True, False]), [3, 6])


def lookup(how="compute"):
    f = wb.Fusion()
    return f, f.output(LOOKUPS[how](f.input("table", [6]), f.input("index", [3, 3], "int64")))


def filled(table, index, value):
    return np.where((index >= 0) & (index < len(table)), table[np.clip(index, 0, len(table) - 1)], value)


@pytest.fixture(params=["kernel", "reference"])
def any_backend(request, backend):
    if request.param == "reference" and backend != "cpu":
        pytest.skip("the reference is the same for every back end")
    return backend if request.param == "kernel" else "reference"


@pytest.mark.parametrize("bad", [-1, 6, 2**32 + 1, -(2**63)])
def test_the_default_is_an_error_that_names_the_tensor_the_index_and_the_element(bad, any_backend):
    f, _ = lookup()
    flat_threads(f, 4)
    index = TAME.copy()
    index[2, 1] = bad
    with pytest.raises(
        wb.Error, match=rf"out\[2, 1\] reads table out of bounds: at index {bad} along axis 0"
    ):
        f.run(TABLE, index, backend=any_backend)
    np.testing.assert_array_equal(f.run(TABLE, TAME, backend=any_backend)[0], TABLE[TAME])


def test_the_witness_is_one_threads_when_many_fail(backend):
    f = wb.Fusion()
    table, index = f.input("table", [6]), f.input("index", [300], "int32")
    f.output(wb.compute([300], lambda i: table[index[i]], name="out"))
    flat_threads(f, 64)
    with pytest.raises(wb.Error) as error:
        f.run(TABLE, np.arange(1000, 1300, dtype=np.int32), backend=backend)
    element, value = map(int, re.search(r"out\[(\d+)\].* index (\d+)", str(error.value)).groups())
    assert value == 1000 + element


def test_each_fix_of_the_error_makes_it_run():
    f, _ = lookup()
    [problem] = f.check(TABLE, WILD).problems
    assert (problem.kind, len(problem.fixes)) == ("out-of-bounds", 2)
    for fix in problem.fixes:
        f.apply(fix)
        assert f.check(TABLE, WILD).ok
        f.undo()


@pytest.mark.parametrize("how", LOOKUPS)
def test_clamp_and_fill_equal_numpy(how, any_backend):
    f, out = lookup(how)
    out.out_of_bounds("clamp")
    assert_computes(f, lambda table, index: table.take(index, mode="clip"), any_backend, [TABLE, WILD])
    out.out_of_bounds("fill", value=float("nan"))
    np.testing.assert_array_equal(f.run(TABLE, WILD, backend=any_backend)[0], filled(TABLE, WILD, np.nan))


def test_a_promise_costs_nothing_and_the_checker_holds_it(backend):
    f, out = lookup()
    out.out_of_bounds("promise")
    assert_computes(f, lambda table, index: table[index], backend, [TABLE, TAME])
    assert not re.search(r"failure|\bmin\(|\bif\b", f.kernel().source)
    problem = f.check(TABLE, np.where(TAME == 4, 2**40, TAME)).problems[0]
    assert problem.kind == "broken-promise"
    assert f"out[1, 0] reads table out of bounds: at index {2**40} " in problem.message


def test_a_broken_promise_never_ends_the_process():
    f, out = lookup()
    out.out_of_bounds("promise")
    far = np.where(TAME == 4, 2**40, TAME)
    for _ in range(2):  # a repeated call takes a shorter way
        np.testing.assert_array_equal(f.run(TABLE, TAME, backend="cpu")[0], TABLE[TAME])
        with pytest.raises(wb.Error, match="policy assumes that this never happens"):
            f.run(TABLE, far, backend="cpu")
    assert "policy assumes that this never happens" in f.time(TABLE, far, backend="cpu").problem[0]


def test_the_checker_sees_a_broken_promise_that_lands_in_the_next_row():
    f = wb.Fusion()
    x, index = f.input("x", [3, 4]), f.input("index", [3, 1], "int64")
    f.output(wb.gather(x, 1, index)).out_of_bounds("promise")
    report = f.check(np.zeros((3, 4), np.float32), np.array([[4], [0], [0]]))
    assert [problem.kind for problem in report.problems] == ["broken-promise"]


def test_a_static_index_takes_a_policy_as_a_boundary_condition(any_backend):
    f = wb.Fusion()
    x = wb.neg(f.input("x", [5, 7]))
    f.output(
        wb.compute(
            [5, 7], lambda i, j: x.load([i - 1, j + 2], "fill", value=9) + x.load([i + 1, j - 2], "clamp")
        )
    )

    def expected(x):
        return np.pad(-x, 2, constant_values=9)[1:6, 4:] + np.pad(-x, 2, "edge")[3:8, :7]

    assert_computes(f, expected, any_backend)


def test_a_static_index_that_is_surely_out_of_bounds_is_refused_even_if_promised():
    f = wb.Fusion()
    x = f.input("x", [5])
    f.output(wb.compute([5], lambda i: x.load(i + 1, "promise")))
    with pytest.raises(wb.Error, match=r"\[4\] reads x out of bounds: at index 5"):
        f.run()


@pytest.mark.parametrize("policy", ["error", "promise"])
def test_a_mask_from_data_guards_a_static_index(policy, any_backend):
    f = wb.Fusion()
    x, mask = wb.neg(f.input("x", [2])), f.input("mask", [18], "bool")
    f.output(wb.compute([18], lambda i: wb.where(mask[i], x.load(i, policy), 7.0), name="out"))
    inputs = [TABLE[:2], np.arange(18) < 2]
    assert_computes(f, lambda x, mask: np.pad(-x, (0, 16), constant_values=7), any_backend, inputs)
    assert "out[2] reads" in f.check(TABLE[:2], np.arange(18) < 3).summary


def test_an_empty_table_can_only_be_filled(any_backend):
    f = wb.Fusion()
    table, index = f.input("table", ["N"]), f.input("index", [2], "int64")
    out, inputs = f.output(wb.compute([2], lambda i: table[index[i]])), [TABLE[:0], np.array([0, 1])]
    out.out_of_bounds("fill", value=3)
    assert f.run(*inputs, backend=any_backend)[0].tolist() == [3, 3]
    out.out_of_bounds("clamp")
    with pytest.raises(wb.Error, match="which has 0 elements"):
        f.run(*inputs, backend=any_backend)


def test_each_load_has_its_own_policy_even_inside_another(any_backend):
    f = wb.Fusion()
    hops = f.input("hops", [4], "int32")
    out = f.output(wb.compute([4], lambda i: hops[hops[hops[i]]]))
    out.out_of_bounds("fill", of=hops, value=-5, load=0).out_of_bounds("clamp", of=hops, load=1)
    values = np.array([9, -3, 0, 2], np.int32)
    assert_computes(f, lambda h: filled(h, h.take(h, mode="clip"), -5), any_backend, [values])


@pytest.mark.numba_cuda
@pytest.mark.parametrize("by", ["policy", "where"])
def test_a_masked_load_touches_no_memory_in_the_ptx(by):
    f = wb.Fusion()
    table, index = f.input("table", [100], "float64"), f.input("index", [256], "int32")

    def masked(i):
        return wb.where((index[i] >= 0) & (index[i] < 100), table[index[i]], 0.0)

    f.output(wb.compute([256], masked if by == "where" else lambda i: table.load(index[i], "fill")))
    flat_threads(f, 128)
    ptx = f.kernel().ptx
    [load] = re.finditer(r"ld\.global\S*\.[bf]64", ptx)
    skip = re.search(r"@!?%p\d+ bra\s+(\S+);", ptx)
    assert skip.end() < load.start() < ptx.index(f"{skip[1]}:") < ptx.index("st.global")
    assert not re.search(r"\b(selp|min|max|atom)\.", ptx)


def test_a_policy_is_a_step_like_any_other():
    f, out = lookup()
    out.out_of_bounds("fill", of="table", value=float("-inf"))
    out.cache_before()
    for each in (f, *saved_and_exported(f)):
        np.testing.assert_array_equal(each.run(TABLE, WILD)[0], filled(TABLE, WILD, -np.inf))
    f.undo()
    f.undo()
    assert not f.check(TABLE, WILD).ok


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda out, hops: out.out_of_bounds("wrap"), "no out-of-bounds policy 'wrap'"),
        (lambda out, hops: out.out_of_bounds("fill", value=256), "256 does not fit in uint8"),
        (lambda out, hops: out.out_of_bounds("fill", value=float("nan")), "nan does not fit in uint8"),
        (lambda out, hops: out.out_of_bounds("fill", value=hops), "must be a number"),
        (lambda out, hops: out.out_of_bounds("clamp", value=1), 'Only "fill" takes a value'),
        (lambda out, hops: out.out_of_bounds("clamp", load=1), "has no load 1"),
        (lambda out, hops: hops.out_of_bounds("clamp"), "Set the policy on out"),
    ],
)
def test_bad_policies_are_refused(attempt, message):
    f = wb.Fusion()
    hops = f.input("hops", [4], "uint8")
    out = f.output(wb.gather(wb.neg(hops), 0, hops, name="out"))
    before = f.step
    with pytest.raises(wb.Error, match=message):
        attempt(out, hops)
    assert f.step == before


def row_gather(policy, width=8):
    f = wb.Fusion()
    table, index = f.input("table", [5, width]), f.input("index", [6], "int64")
    out = f.output(wb.compute([6, width], lambda i, j: table.load([index[i], j], policy), name="out"))
    out.split(1, 4).parallelize(0, "BIDx").parallelize(1, "TIDx").parallelize(2, "Vectorize")
    return f


@pytest.mark.parametrize("width", [8, 6])
@pytest.mark.parametrize("policy", ["error", "clamp", "fill", "promise"])
def test_a_vectorized_row_gather_follows_its_policy(policy, width, backend):
    f, index = row_gather(policy, width), np.array([4, 0, 2, 9, -1, 3])
    inputs = [np.arange(5 * width, dtype=np.float32).reshape(5, width), index % 5]
    assert_computes(f, lambda table, index: table[index], backend, inputs)
    if policy in ("clamp", "fill"):
        kept = ((index == index % 5) | (policy == "clamp"))[:, None]
        assert_computes(f, lambda t, i: t.take(i, 0, mode="clip") * kept, backend, [inputs[0], index])
    elif policy == "error":
        with pytest.raises(wb.Error, match=r"out\[[34], \d\] reads table"):
            f.run(inputs[0], index, backend=backend)


@pytest.mark.numba_cuda
@pytest.mark.parametrize("policy", ["error", "clamp", "fill", "promise"])
def test_a_vectorized_row_gather_is_one_wide_load(policy):
    assert len(re.findall(r"ld\.global\.nc\.v4\.", row_gather(policy).kernel().ptx)) == 1
