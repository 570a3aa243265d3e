"""nvFuser's errors are found in each form that they are printed in, wherever a thread puts them."""

import random

import pytest

import workbench as wb
from support.failures import SCRIPT, failed_log
from support.pasting import DEFINITION, REPRODUCER

PLEA = "please report a bug with repro script to NVFuser at https://github.com/NVIDIA/Fuser/issues."
TRACE = "Exception raised from f at /src/csrc/{} (most recent call first):\nframe #0: nvfuser::f()"
# Each printed form, with the line of it that is reported, the message, the place and the phase.
FORMS = {
    "2023": (
        'RuntimeError: !ids.empty() INTERNAL ASSERT FAILED at "third_party/nvfuser/csrc/lower_sync.cpp":9, '
        "please report a bug to PyTorch. No loop.",
        (0, "No loop.", "lower_sync.cpp:9", "lowering"),
    ),
    "no message": (
        f'RuntimeError: ok INTERNAL ASSERT FAILED at "csrc/scheduler/utils.cpp":3, {PLEA} ',
        (0, "ok", "utils.cpp:3", "scheduler"),
    ),
    "2026": (
        f"RuntimeError:  INTERNAL ASSERT FAILED at /src/csrc/preseg_passes/a.cpp:5, {PLEA} \n"
        f"Expected x != nullptr . No tensor.\n\nNone at all.\n{TRACE.format('preseg_passes/a.cpp:5')}",
        (0, "No tensor.\n\nNone at all.", "a.cpp:5", "pass"),
    ),
    "a check": (
        f"RuntimeError: Expected n > 0 . Bad axis.\n{TRACE.format('ops/arith.cpp:8')}",
        (0, "Bad axis.", "arith.cpp:8", "definition"),
    ),
    "no head": (
        f"Bad axis.\n{TRACE.format('ops/arith.cpp:8')}",
        (0, "Bad axis.", "arith.cpp:8", "definition"),
    ),
    "a test": (
        'unknown file: Failure\nC++ exception with description "No index." thrown in the test body.',
        (1, "No index.", "", None),
    ),
    "an abort": (
        "terminate called after throwing an instance of 'nvfuser::nvfError'\n"
        f"  what():  No index.\n{TRACE.format('index_compute.cpp:4')}\nAborted (core dumped)",
        (1, "No index.", "index_compute.cpp:4", "lowering"),
    ),
    "segments": (
        f'RuntimeError:  INTERNAL ASSERT FAILED at "csrc/runtime/r.cpp":4, {PLEA} Detected exception while '
        "compiling fusion segments in parallel. Error messages from all threads are printed below.\n\n"
        "Error from segmentation group 0: stopped before compiling\n\n"
        f"Error from segmentation group 3: No index.\n{TRACE.format('index_compute.cpp:4')}\n\n\n"
        f"Use NVFUSER_DISABLE=parallel_compile to simplify error message.\n{TRACE.format('runtime/r.cpp:4')}",
        (4, "No index.", "index_compute.cpp:4", "lowering"),
    ),
    "NVRTC": (
        f'RuntimeError:  INTERNAL ASSERT FAILED at "csrc/runtime/compiled_kernel.cpp":2, {PLEA} \n'
        "__global__ void nvfuser_pointwise() {\n\n  T2[0] = f(T1[0]);\n}\n\n"
        'CUDA NVRTC compile error: kernel.cu(9): error: identifier "f" is undefined\n'
        f"{TRACE.format('runtime/compiled_kernel.cpp:2')}",
        (
            0,
            'CUDA NVRTC compile error: kernel.cu(9): error: identifier "f" is undefined',
            "compiled_kernel.cpp:2",
            "cuda",
        ),
    ),
    "a traceback": (
        'Traceback (most recent call last):\n  File "nvfuser/__init__.py", line 2, in execute\n'
        "    results = self._execute(\nIndexError: map::at",
        (3, "map::at", "", None),
    ),
}
WRAPPINGS = {
    "bare": lambda text: text,
    "fenced": lambda text: f"```\n{text}\n```",
    "quoted": lambda text: "\n".join(f"> {line}" for line in text.split("\n")),
    "pytest": lambda text: "\n".join(f"E       {line}" for line in text.split("\n")),
    "ranks": lambda text: "\n".join(f"[rank0]: {line}" for line in text.split("\n")),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_error_reads_alike_wherever_it_stands(form):
    printed, (offset, *expected) = FORMS[form]
    rng = random.Random(form)
    for name, wrap in WRAPPINGS.items():
        program, is_first = rng.choice([SCRIPT, REPRODUCER]), rng.random() < 0.5
        before = "I get this:\n\n" if is_first else f"```\n{program}```\nIt gives:\n\n"
        text = before + wrap(printed) + (f"\n\n```\n{program}```\n" if is_first else "\n\nAny idea?")
        f = wb.paste(text.replace("\n", rng.choice(["\n", "\r\n"])))
        [failure] = f.failures
        assert failure.is_nvfusers, name
        assert [failure.message, failure.raised_at, failure.phase] == expected, name
        assert failure.line == before.count("\n") + 1 + (name == "fenced") + offset
        assert failure.group == (3 if form == "segments" else None)
        assert not f.stopped


@pytest.mark.parametrize(
    "said",
    [
        "The second row is wrong.",
        "This hangs on an H100.",
        "Why does this hang?",
        "Does anyone know why this hangs?",
        "With a second output we hit an assertion.",
        "Segmentation fault (core dumped)",
        "AssertionError: Tensor-likes are not close!",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        'RuntimeError: x INTERNAL ASSERT FAILED at "aten/src/a.cpp":3, please report a bug to PyTorch. No.',
        'Traceback (most recent call last):\n  File "a.py", line 3, in f\n    a + b\nRuntimeError: Sizes.',
    ],
)
def test_another_failure_is_not_taken_for_an_error_of_nvfusers(said):
    [failure] = wb.paste(f"{said}\n\n```\n{SCRIPT}```").failures
    assert (failure.is_nvfusers, failure.line) == (False, said.count("\n") + 1)


def test_the_sentence_that_reports_the_failure_is_the_one_that_is_quoted():
    [failure] = wb.paste(f"Is this an error? I ran it twice. The last row is wrong.\n\n{SCRIPT}").failures
    assert failure.message == "The last row is wrong."


@pytest.mark.parametrize(
    "text",
    [
        REPRODUCER,
        f"Is this an error, or only slow? Should it fail?\n\n{SCRIPT}",
        f"This runs with no error, and does not crash.\n\n{SCRIPT}",
        DEFINITION + 'NVF_ERROR(tv2->nDims() == 2, "wrong rank");\nauto error = 0.1;',
        SCRIPT + "\nRuntimeError: stopped before compiling",
    ],
)
def test_a_text_that_reports_nothing_has_no_failure(text):
    assert wb.paste(text).failures == []


def test_an_error_goes_with_the_test_that_printed_it():
    output = (
        '[ RUN      ] NVFuserTest.Other\nC++ exception with description "No index." thrown in the test body.'
    )
    text = f"```\n{REPRODUCER}{REPRODUCER.replace('ScaledRowSums', 'Other')}```\n```\n{output}\n```"
    assert [[x.is_nvfusers for x in wb.paste(text, pick=n).failures].count(True) for n in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    "ending",
    [
        "Segmentation fault (core dumped)",
        "IndexError: map::at",
        "RuntimeError: nvFuser did not finish in 120 seconds, and was stopped.",
    ],
)
def test_whatever_ends_a_log_is_nvfusers(ending):
    log = failed_log("cross_threads").partition("RuntimeError")[0]
    [failure] = wb.paste(log + ending).failures
    assert (failure.is_nvfusers, failure.is_logged, failure.line) == (True, True, log.count("\n") + 1)


def test_an_error_in_a_comment_takes_no_code_with_it():
    f = wb.paste(SCRIPT.replace("    T2 =", "    # RuntimeError: No index.\n    T2 ="))
    assert [(x.line, x.message) for x in f.failures] == [(4, "No index.")]
    assert f.outputs[0].shape == (4,)


def test_an_error_alone_asks_for_its_fusion():
    with pytest.raises(wb.Error, match="Line 1: This text has an error message, but not the fusion"):
        wb.paste(FORMS["a check"][0])


@pytest.mark.parametrize(("number", "is_same_tensor"), [(9, True), (2, False)])
def test_lowering_may_renumber_an_axis_of_symbolic_size(number, is_same_tensor):
    size = "( (( (( getMetaData(T0) )).logical_size ))[0] )"
    f = wb.paste(
        "%kernel {\nT1_g_float[ithreadIdx.x3{i0}, iS4{8}]\n   = -T0_g_float[iS0{i0}, iS1{8}];\n}\n"
        f"RuntimeError: Expected ok . No index for T0_g_float[iS{number}{{{size}}}, iS1{{8}}]\n"
        + TRACE.format("device_lower/a.cpp:5")
    )
    error = f.check().problems[-1]
    assert error.quote == f"No index for T0_g_float[iS{number}{{T0.logical_size[0]}}, iS1{{8}}]"
    assert ("finds this schedule correct" in error.verdict) == is_same_tensor


def test_a_quote_leaves_out_a_dump_of_the_whole_fusion():
    said = "Not mapped, ca_map:\nCompute at map {\nExact map:\n  {iS0{8}* }\n}"
    f = wb.paste(f"{REPRODUCER}\nRuntimeError: Expected ok . {said}\n{TRACE.format('scheduler/a.cpp:5')}")
    assert (f.failures[0].message, f.failures[0].quote) == (said, "Not mapped, ca_map: …")
