"""Finds the exceptions in a text, as Python, GoogleTest and an aborted C++ program print them.

nvFuser's own has up to four parts, and people often cut the last ones off:

    RuntimeError:  INTERNAL ASSERT FAILED at csrc/x.cpp:46, please report a bug with repro script to ...
    Expected !pt_map.get(ptype) . Multiple use of threadIdx.x in tensor t2: ...
    Exception raised from validateParallelization at csrc/x.cpp:46 (most recent call first):
    frame #0: nvfuser::nvfCheckFail(...)
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath

from workbench.diagnostics import Kind
from workbench.frontend.text.markup import Region
from workbench.ir.failure import Failure, Phase

_LONGEST_MESSAGE = 4000  # characters
_MOST_UNENDED_LINES = 12  # of a message that no "Exception raised from" ends

_HEAD = re.compile(
    r"\s*+(?:(?://|#)\s*+)?(?:"
    r"(?:[\w.]+\.)?(?P<type>\w*Error): +(?:Error from segmentation group (?P<own_group>\d{1,9}):)?"
    r"|Error from segmentation group (?P<group>\d{1,9}):"
    r'|(?P<cpp>C\+\+ exception with description "|what\(\): )'
    r"|(?=CUDA NVRTC compile error|Expected .{1,2000}? \. +[A-Z]))"
)
_ASSERT = re.compile(
    r'INTERNAL ASSERT FAILED at\s+\\?"?(?P<path>[^\s":]{1,300})\\?"?:(?P<row>\d{1,9})[.,]?'
    r"(?:\s+please\s+report\s+a\s+bug\s.{0,200}?(?:issues|PyTorch)\.)?",
    re.DOTALL,
)
_RAISED = re.compile(r"\W*+Exception raised from .{1,300}? at (?P<path>[^\s:]{1,300}):(?P<row>\d{1,9})")
_TRACE = re.compile(
    rf'{_RAISED.pattern}|\W*+(?:frame #\d|omitting python frames)|\s*+(?:" thrown in |Use NVFUSER_DISABLE=)'
)
_ANOTHER_TEXT = re.compile(
    r"\s*+(?:$|Inputs:|%kernel|Fusion IR|Segmented_Fusion|===|Traceback|\[ +[A-Z]+ +\]|Aborted"
    r"|import |from |def |with |class |TEST|#include|(?:auto|Fusion|TensorView\*?) \w+ ?[=;])"
)
_CONDITION = re.compile(r"Expected .{1,2000}? \. +(?=\S)")
_NVRTC = "CUDA NVRTC compile error"
_TRACEBACK_ROW = re.compile(r'\s*+(?:File "(.{1,300})", line \d|File (\S{1,300}):\d)')
_CALLS_NVFUSER = re.compile(r"nvfuser|\bfd\.|execute\(")
_PYTORCH_PATH = re.compile(r"(?:^|/)(?:aten|c10|torch/csrc(?!/jit/codegen/cuda))/")
_PYTORCH_ERRORS = ("CUDA error: ", "CUDA out of memory", "The following operation failed in the TorchScript")
# With no GPU, a kernel that compiles ends in one of the first two. The last only introduces other errors.
_NO_FAULT = re.compile(
    r"stopped before compiling|.{0,40}libcuda\.so\.1: cannot open"
    r"|Detected exception while compiling fusion segments.{0,100}below\.$"
)
# The function of a stack frame, outermost phase first, and then the file that raised the error.
_CALLERS = {
    Phase.LOWERING: "GpuLower::",
    Phase.PASS: "preseg_passes::",
    Phase.SEGMENTER: "SegmentCandidateFinder::",
}
_FILES = {
    Phase.VALIDATION: r"validator",
    Phase.LOWERING: r"device_lower/|lower_\w+\.|lower2device|index_compute|predicate_compute|id_model/index",
    Phase.PASS: r"preseg_passes/|optimization/|dynamic_transform",
    Phase.SEGMENTER: r"fusion_segmenter|scheduler/registry",
    Phase.SCHEDULER: r"scheduler/",
    Phase.CUDA: r"codegen\.cpp",
    Phase.LAUNCH: r"executor_(?:params|utils|kernel_arg)|runtime/allocations|tensor_metadata",
    Phase.DEFINITION: r"/ops/|fusion_state",
}
_TOPICS = {
    Kind.MISSING_SYNC: r"Inconsistent parallelization found",
    Kind.REPEATED_PARALLEL_TYPE: r"Multiple use of (?:thread|block)Idx",
    Kind.INCONSISTENT_PARALLELIZATION: r"validating parallel type",
    Kind.SELF_MAPPING: r"are mapped with each other",
    Kind.ILLEGAL_VECTORIZE: r"[Vv]ectoriz|\bvec ID",
    Kind.LAUNCH_TOO_LARGE: r"invalid number of (?:threads|blocks)",
    Kind.TOO_MUCH_SHARED_MEMORY: r"shared memory allocation is larger",
}


@dataclass(frozen=True, slots=True)
class PrintedError:
    """An exception, on these `lines` of the pasted text. One that tells of no fault has no `failure`."""

    lines: range
    failure: Failure | None
    has_trace: bool
    is_unattributed: bool = False  # nothing says whose it is, so it is nvFuser's only if it ends its log


def printed_errors(region: Region) -> Iterator[PrintedError]:
    """
    >>> text = 'RuntimeError: x INTERNAL ASSERT FAILED at "csrc/scheduler/a.cpp":7. No reference.'
    >>> [(x.failure.message, x.failure.raised_at, x.failure.phase) for x in printed_errors(Region(1, text))]
    [('No reference.', 'a.cpp:7', 'scheduler')]
    """
    lines, at, free = region.lines, 0, 0
    while at < len(lines):
        if _starts_error(lines[at]):
            start, end = at, _end_of_message(lines, at)
        elif _RAISED.match(lines[at]) and at > free and lines[at - 1].strip():  # its head was cut off
            start, end = at - 1, at
        else:
            at += 1
            continue
        at = end
        # An error that wraps others has its own trace after theirs, and empty lines between.
        while _TRACE.match(next(filter(str.strip, lines[at : at + 4]), "")):
            at += 1
        span = range(region.line + start, region.line + at)
        yield _read(span, lines[start:end], lines[end:at], lines[max(free, start - 6) : start])
        free = at


def error_lines(region: Region) -> set[int]:
    """The numbers of the lines that exceptions take. The IR that they quote is no part of a log."""
    return {line for error in printed_errors(region) for line in error.lines}


def without_errors(region: Region) -> Region:
    """The region with empty lines for each error that has a trace, and so an end that is beyond doubt."""
    return region.without({line for x in printed_errors(region) if x.has_trace for line in x.lines})


def _starts_error(line: str) -> bool:
    return bool(_HEAD.match(line) or ("INTERNAL ASSERT" in line and _ASSERT.search(line)))


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith(("#", "//"))


def _continues(line: str, distance: int, has_nvrtc: bool) -> bool:
    """Whether a line that could start an error is a part of the one that started `distance` lines before."""
    line = line.lstrip()
    if line.startswith(_NVRTC):
        return not has_nvrtc
    return line.startswith(("Expected ", "NvFuser error message")) and distance <= 3


def _end_of_message(lines: Sequence[str], start: int) -> int:
    """A message may have empty lines and quote whole kernels, so only its trace says where it ends."""
    unended, has_nvrtc = None, _NVRTC in lines[start]
    if '" thrown in ' in lines[start]:
        return start + 1
    is_comment = _is_comment(lines[start])
    for at in range(start + 1, len(lines)):
        line = lines[at]
        if _TRACE.match(line):
            return at
        if is_comment and not _is_comment(line):
            break
        if '" thrown in ' in line:
            return at + 1
        if _starts_error(line) and not _continues(line, at - start, has_nvrtc):
            break
        if _NVRTC in line and not has_nvrtc:  # it follows the kernel's whole source
            unended, has_nvrtc, start = None, True, at
        elif unended is None and (_ANOTHER_TEXT.match(line) or at - start >= _MOST_UNENDED_LINES):
            unended = at
    else:
        at = len(lines)
    return at if unended is None else unended


def _read(span: range, said: Sequence[str], trace: Sequence[str], before: Sequence[str]) -> PrintedError:
    head = _HEAD.match(said[0])
    text = "\n".join([said[0][head.end() if head else 0 :], textwrap.dedent("\n".join(said[1:]))])
    place = next(filter(None, map(_RAISED.match, trace)), None) or _ASSERT.search(text)
    message, path = _without_boilerplate(text), place["path"] if place else ""
    if _NO_FAULT.match(message):
        return PrintedError(span, None, bool(trace))
    type_, group = (head["type"], head["group"] or head["own_group"]) if head else (None, None)
    is_nvfusers = _is_nvfusers(type_, message, path, trace, before)
    failure = Failure(
        span.start,
        (message if is_nvfusers or not type_ else f"{type_}: {message}")[:_LONGEST_MESSAGE],
        bool(is_nvfusers),
        f"{PureWindowsPath(path).name}:{place['row']}" if place else "",
        _phase(message, path, "\n".join(trace)),
        next((kind for kind, words in _TOPICS.items() if re.search(words, message)), None),
        int(group) if group else None,
    )
    return PrintedError(span, failure, bool(trace), is_unattributed=is_nvfusers is None)


def _without_boilerplate(text: str) -> str:
    """The C++ condition is kept only if nothing else is said."""
    text = text.partition('" thrown in ')[0]
    if _NVRTC in text:
        return text[text.index(_NVRTC) :].strip()
    if found := _ASSERT.search(text):
        text = _ASSERT.sub("", text[found.end() :]).strip() or text[: found.start()].strip() or found[0]
    text = text.strip()
    return text[condition.end() :] if (condition := _CONDITION.match(text)) else text


def _is_nvfusers(
    type_: str | None, message: str, path: str, trace: Sequence[str], before: Sequence[str]
) -> bool | None:
    """None if nothing tells. PyTorch raises errors of the same form, and nvFuser used its macros at first."""
    if any("nvfuser::" in line for line in trace) or _NVRTC in message:
        return True
    if _PYTORCH_PATH.search(path) or message.startswith(_PYTORCH_ERRORS) or type_ == "AssertionError":
        return False
    if path or type_ is None:
        return True
    rows = [at for at, line in enumerate(before) if _TRACEBACK_ROW.match(line)]
    if rows:
        return bool(_CALLS_NVFUSER.search("\n".join(before[rows[-1] :])))
    return True if type_ == "RuntimeError" else None


def _phase(message: str, path: str, trace: str) -> Phase | None:
    if message.startswith(_NVRTC):
        return Phase.CUDA
    if message.startswith("Detected exception while building Fusion Ir"):
        return Phase.DEFINITION
    by_caller = (phase for phase, caller in _CALLERS.items() if caller in trace)
    by_file = (phase for phase, pattern in _FILES.items() if re.search(pattern, path))
    return next(by_caller, None) or next(by_file, None)
