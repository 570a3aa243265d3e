"""Kernels with no fusion: each helper's meaning in its spellings, and each kind of fault."""

import numpy as np
import pytest

import workbench as wb
from support.cuda import normal

X = normal(2, 4, 32)  # a block, y and x
ADD = "[](float &a, float b) { a = a + b; }"
FIRST = 10  # the line of the body
HEAD = """__global__ void k(Tensor<float, 3, 3> T0, Tensor<float, 3, 3> T1, Tensor<float, 1, 1> W) {
  alignas(16) extern __shared__ char array[];
  void* shared_mem = array;
  float* S = reinterpret_cast<float*>(array + 0);
  nvfuser_index_t t = threadIdx.x + 32 * threadIdx.y;
  nvfuser_index_t i = t + 128 * blockIdx.x;
  Array<float, 4, 4> R;
  float x = T0[i], y = 0.0f, v = 0.0f;
  nvfuser_index_t n = 0;
"""
COPY = 'asm volatile("cp.async.ca.shared.global [%0], [%1], %2;\\n" : :'
COPY += '"r"((uint32_t)(toSmem(S) + {})), "l"(T0.data + i), "n"(4));'
COMMIT = 'asm volatile("cp.async.commit_group;\\n");'
TWO_GROUPS = f"{COPY.format('4 * t')} {COMMIT} {COPY.format('512 + 4 * t')} {COMMIT}"
TWO_GROUPS += 'asm volatile("cp.async.wait_group %0;\\n"::"n"(1LL));'
STATES = "fused_reduction::ParallelReduce<0, 3, 3, 1, 0, 3, true, true> r;"
ONE = "LocalTuple<bool>(true), LocalTuple<bool>(true)"
REDUCE = "blockReduce<true, false, false>(y, x, {}, shared_mem, true, 0.0f);"


def checked(body):
    return wb.check_cuda(f"{HEAD}{body}\nT1[i] = y;\n}}", grid=2, block=(32, 4), T0=X, T1=X.shape)


def test_the_functions_of_the_op_table_are_known():
    results = (checked(body).outputs[0] for body in ("y = nextafter(x, 9.0f);", "y = gcd(t, -12LL);"))
    np.testing.assert_array_equal(next(results), np.nextafter(X, np.float32(9)))
    np.testing.assert_array_equal(next(results).reshape(2, -1), [np.gcd(np.arange(128), 12)] * 2)
    with pytest.raises(wb.Error, match="gcd needs integers"):
        checked("y = gcd(x, x);")


def at(where, values):
    """`values` in the threads `where`, and 0 in the others."""
    result = np.zeros_like(X)
    result[where] = values
    return result


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            f"blockReduce<true, false, false>(y, x, {ADD}, threadIdx, blockDim, shared_mem, true, 0.0f);",
            at(np.s_[:, :, 0], X.sum(2)),
        ),
        (
            f"blockReduce<false, true, false, true>(y, x, {ADD}, shared_mem, t < 64, true, "
            "float(0), DefaultBlockDim());",
            at(np.s_[:, 0], X[:, :2].sum(1)),
        ),
        (
            f"warp::warpReduceTIDX<true>(y, x, {ADD}, threadIdx, blockDim, shared_mem, true, 0.0f);",
            X.sum(2, keepdims=True),
        ),
        (
            f"reduction::gridReduce<true, false, false, true, false, false, false>(y, x, {ADD}, "
            "&W[0], &W[0], "
            "shared_mem, true, true, 0.0f, 0, 1);",
            at(np.s_[1, :, 0], X.sum((0, 2))),
        ),
        ("broadcast::blockBroadcast<false, true, false>(y, x, shared_mem, true);", X[:, :1]),
        (
            "grid_broadcast::broadcast<true, false, false, true, false, false, true>(y, x, &W[0], W, true);",
            X[1:, :, :1],
        ),
        (
            "blockWelford<true, false, false>(v, y, n, x, 0.0f, 1, threadIdx, blockDim, a, b, c, "
            "true, float(0));",
            at(np.s_[:, :, 0], X.var(2) * 32),
        ),
        (
            f"{STATES} r.reduce<true>(RefTuple<float>(y), ConstRefTuple<float>(x), "
            "VolatilePtrTuple<float>(&W[0]), "
            f"&W[0], shared_mem, true, true, LocalTuple<float>(0), {ADD});",
            X.sum((0, 1), keepdims=True),
        ),
        (
            f"{STATES} r.reduceGroup<true>(RefTuple<float>(y), ConstRefTuple<float>(x), w, "
            "LocalTuple<float>(0), "
            f"DefaultBlockDim(), &W[0], shared_mem, {ONE}, {ADD});",
            X.sum((0, 1), keepdims=True),
        ),
        (
            f"{STATES} r.welfordGroup<1, float, nvfuser_index_t>(RefTuple<float>(v), RefTuple<float>(y), "
            "RefTuple<int>(n), ConstRefTuple<float>(x), ConstRefTuple<float>(0), ConstRefTuple<int>(1), "
            "LocalTuple<float>(0), LocalTuple<float>(0), LocalTuple<int>(0), a, b, c, &W[0], "
            f"shared_mem, {ONE});",
            X.var((0, 1), keepdims=True) * 8,
        ),
        (f"{TWO_GROUPS} y = S[t];", X),
        (
            "Ampere::cpAsyncCa<float, 1>(toSmem(S) + 4 * t, &T0[i], "
            "true); Ampere::cpAsyncBarrier(); y = S[t];",
            X,
        ),
        (
            "S[t] = x; if (t < 5) { __barrier_sync(0); } else { __barrier_sync(0); } y = S[127 - t];",
            X[:, ::-1, ::-1],
        ),
        (
            "W[i] = x; grid_sync::sync<true, false, false, true>(W[0], 2); y = W[255 - i];",
            X[::-1, ::-1, ::-1],
        ),
        ("S[0] = 2.0f; y = S[0];", 2),
        (
            "reduction::gridReduceGroup<true, false, false, true, false, false, false, true>("
            f"v, x, 0.0f, {ADD}, "
            "&W[0], y, x, NEG_INFINITY, [](float &a, float b) { a = fmax(a, b); }, &W[0], &W[0], shared_mem, "
            "true, true, 0, 1, DefaultBlockDim()); y += v;",
            at(np.s_[1, :, 0], X.sum((0, 2)) + np.maximum(X.max((0, 2)), 0)),
        ),
        (
            "Array<float, 2, 2> Q; arraySet<float, 2>(&Q[0], (float)1); R[0] = x; R[1] = x * x; "
            f"blockIterGroupedReduce<false, true, false, true, 2>(Q, R, {ADD}, "
            "static_cast<float*>(shared_mem), true, true, float(0)); y = Q[0] * Q[1];",
            1 + at(np.s_[:, 0], (1 + X.sum(1)) * (1 + (X * X).sum(1)) - 1),
        ),
        ("y = (threadIdx.x - 1 < 5) + 2 * ((nvfuser_index_t)threadIdx.x - 1 < 0);", [2] + [1] * 5 + [0] * 26),
        (
            "y = (-1 < 1U) + ((0U - 1) >> 31) + (0xFFFFFFFF + 3) + (4294967295 + 1 > 1) + ((1 << 31LL) < 0);",
            5,
        ),
        ("y = fmaxf(NAN, x) + fminf(x, NAN);", 2 * X),
        (
            "for (int k = threadIdx.x; k <= 40; k += 16) { y += k; }",
            [sum(range(k, 41, 16)) for k in range(32)],
        ),
        ("v = R[0] + 1.0f; y = (t < 200) ? x : v;", X),
        (
            "y = (t - 70) / 4 + (t - 70) % 4 + T0.size[1];",
            (np.fix((T := np.arange(128) - 70) / 4) + np.fmod(T, 4) + 4).reshape(4, 32),
        ),
        (
            "y = fmaxf(erff(0.0f), relu(x)) + pow(-2LL, 3LL) + __half2float(__float2half(2049.0f));",
            np.maximum(X, 0) + 2040,
        ),
    ],
)
def test_each_helper_computes_what_it_means(body, expected):
    report = checked(body)
    assert report.ok, report
    assert "values were not compared" in report.summary
    np.testing.assert_allclose(report.outputs[0], np.broadcast_to(expected, X.shape), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (
            "if (t < 5) { __barrier_sync(0); }",
            "divergent-barrier",
            "thread (5, 0) of block 0 never reaches it",
        ),
        ("if (t < 5) { __syncthreads(); } else { __syncthreads(); }", "divergent-barrier", "another branch"),
        ("R[t % 5] = x;", "out-of-bounds", "Thread (4, 0) of block 0 wrote R[4], but it has 4 elements"),
        ("y = T0[i - 1];", "out-of-bounds", "read T0[-1]"),
        ("loadGlobalToLocal<float, 4, false>(&R[0], &T0[2]);", "misaligned", "not a multiple of 4"),
        ("S[t / 2] = x;", "race", "wrote that cell"),
        ("S[t] = x; __syncthreads(); y = S[127 - t]; S[t] = y;", "race", "read that cell"),
        (
            "S[t] = x; __syncthreads(); y = S[1]; if (t == 1) { v = S[1]; S[1] = 0; }",
            "race",
            "read that cell",
        ),
        (
            f"S[t] = x; warp::warpReduceTIDX<true>(y, x, {ADD}, s, true, 0.0f); y = S[127 - t];",
            "race",
            "no barrier",
        ),
        ("W[i] = x; __syncthreads(); y = W[255 - i];", "race", "no grid sync"),
        (
            "W[i] = x; grid_sync::sync<false, true, false, true>(W[0], 1); y = W[255 - i];",
            "race",
            "no grid sync",
        ),
        (
            "W[i] = x; grid_sync::sync<true, false, false, false>(W[0], 2); y = W[255 - i];",
            "race",
            "no grid sync",
        ),
        (f"{TWO_GROUPS} y = S[128 + t];", "race", "before the wait for the cp.async of line 10"),
        (
            f"{COPY.format('4 * t')} __syncthreads(); Ampere::cpAsyncBarrier(); y = S[127 - t];",
            "race",
            "no barrier",
        ),
        (
            "float* U = reinterpret_cast<float*>(array + 256); S[t] = x; __syncthreads(); U[t] = v; "
            "__syncthreads(); y = S[t];",
            "wrong-element",
            "has put U in that memory",
        ),
        (
            "if (t > 0) { R[1] = x; } y = R[1] * 2;",
            "uninitialised-read",
            "On line 11 that value is stored in T1",
        ),
        ("y = S[t];", "uninitialised-read", "read S[0], but nothing has been stored there"),
        ("atomicAdd(&W[0], x);", "not-modelled", "`atomicAdd`"),
        ('asm volatile("wgmma.fence.sync.aligned;");', "not-modelled", "wgmma"),
        ("blockReduce<true>(y);", "not-modelled", "with these arguments"),
        (
            f"S[t] = x; __syncthreads(); blockReduce<true, false, false>(v, x, {ADD}, shared_mem, "
            "true, 0.0f); y = S[t];",
            "wrong-element",
            "has put the workspace of blockReduce in that memory",
        ),
        ("float* U = reinterpret_cast<float*>(array + 2); U[t] = x;", "misaligned", "at byte 2"),
        ("float* U = reinterpret_cast<float*>(array - 4096); U[t] = x;", "out-of-bounds", "before its start"),
        ("float* U = reinterpret_cast<float*>(array + 4 * t); U[0] = 1;", "not-modelled", "in each thread"),
        ("__shared__ float U[4]; U[0] = x; y = U[0];", "not-modelled", "The storage of U"),
        ("for (int k = 0; true; ++k) { y = x; }", "not-modelled", "whose test"),
        ("n = 1; for (int k = 0; k < n; ++k) { n += 1; }", "not-modelled", "its own bound"),
        ("Array<float, 4000000000, 1> U;", "not-modelled", "4000000000"),
        ("y = 010;", "not-modelled", "010"),
        ("y = 99999999999999999999;", "not-modelled", "99999"),
        ("loadGlobalToLocal<float, 3, false>(&R[0], &T0[0]);", "not-modelled", "12 bytes"),
        ("loadGlobalToLocal<double, 2, false>(&R[0], &T0[0]);", "not-modelled", "as `double`"),
        ("grid_sync::sync<true, false, false, true>(W[0], 3);", "divergent-barrier", "the launch has 2"),
        (REDUCE.format("[](float &a, float b) { b = a + b; }"), "not-modelled", "b = a + b"),
        (REDUCE.format("[](int &a, int b) { a = a + b; }"), "not-modelled", "int &a"),
        (REDUCE.format("[](float &a, float b) { a = a + b + t; }"), "not-modelled", "its two operands"),
        ('asm volatile("cp.async.wait_group %0;");', "not-modelled", "wait_group"),
        ("/* } */ y = T0[999];", "out-of-bounds", "T0[999]"),
        ("  ...", "syntax-error", "Replace the `...`"),
        ("y = z;", "undefined-name", "`z`"),
        ("y = (x +;", "syntax-error", "not complete"),
    ],
)
def test_each_fault_is_found_at_its_line(body, kind, words):
    problem = checked(body).problems[0]
    assert (problem.kind, problem.line) == (kind, FIRST)
    assert words in problem.message


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"T0": X, "T1": X.shape}, "Pass the launch dimensions"),
        ({"grid": 2, "block": (32, 4), "T0": X}, "not give the shape of T1"),
        ({"grid": 2, "block": (32, 4), "T0": (2, 4), "T1": X.shape}, "a shape of rank 3"),
        ({"grid": 2, "block": (32, 4), "T7": X}, "no parameter 'T7'"),
        ({"grid": 0, "block": (32, 4)}, "positive integers"),
        ({"pick": 1}, "has 1 kernel"),
    ],
)
def test_what_is_missing_is_asked_for(how, message):
    with pytest.raises(wb.Error, match=message):
        wb.check_cuda(f"{HEAD}T1[i] = x; }}", **how)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for (int k = 0; k < 4; k += 0) { y = x; }", "never ends"),
        ("for (int k = 0; k < 9000000000; ++k) { y = x; }", "runs 9,000,000,000 times"),
        ("for (int k = 0; k < 9000; ++k) for (int j = 0; j < 9000; ++j) y = x;", "runs 81,000,000 times"),
        ("W[200000000] = x; y = W[0];", "give the buffer's shape"),
    ],
)
def test_an_endless_loop_or_a_huge_buffer_is_refused_before_it_runs(body, message):
    with pytest.raises(wb.Error, match=message) as caught:
        checked(body)
    assert caught.value.diagnostic.line == FIRST


def test_the_notes_name_the_code_that_was_not_run():
    assert checked("if (t < 5) {\ny = x;\n}").notes == []
    unreached, elided = checked("if (t > 500) {\ny = T0[-1];\nv = y;\n}\n// ...").notes
    assert unreached.endswith("not checked: 11 to 12.")
    assert "`...` on line 14" in elided


def test_the_summary_names_a_tensor_that_was_taken_for_a_work_buffer():
    assert "both writes and reads T1" in checked("T1[i] = R[0]; y = T1[i];").summary


def test_a_paste_of_a_kernel_alone_names_the_call_for_it():
    with pytest.raises(wb.Error, match="check_cuda"):
        wb.paste(f"{HEAD}T1[i] = x;\n}}")
    assert wb.check_cuda(HEAD, grid=1, block=1).problems[0].kind == "syntax-error"
