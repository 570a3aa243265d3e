"""What nvFuser is asked: a fusion's calls, and the inputs to compile it for."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from workbench.analysis.sharding import is_distributed
from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType
from workbench.arith.expr import Number, Symbol, const
from workbench.backends.runtime.arrays import Array, GpuArray
from workbench.backends.runtime.call import make_call
from workbench.backends.runtime.examples import example_layouts
from workbench.diagnostics import Error, Kind, refusal
from workbench.export import export
from workbench.frontend import transcribe
from workbench.frontend.nvfuser.python.transcript import FusionCall, Transcript, Value
from workbench.ir.history import History, Source
from workbench.ir.log import Log
from workbench.ir.state import State
from workbench.ir.strides import ArrayLayout
from workbench.schedule.encoding import encode
from workbench.schedule.primitives.define import Rename, SetSizes

_LEGACY_IMPORT = re.compile(r"\b(?:from|import) nvfuser\b")
_VECTOR_BYTES = 16  # nvFuser chooses the width of its vectors by an array's address, modulo this


@dataclass(frozen=True, slots=True)
class ExampleArray:
    layout: ArrayLayout
    dtype: DType


Argument = ExampleArray | Number


@dataclass(frozen=True, slots=True)
class Question:
    """`state` is the reader's model of the calls, at the sizes of `inputs`: it has each tensor's shape."""

    calls: Sequence[FusionCall]
    inputs: Mapping[Value, Argument]
    state: State
    options: Mapping[str, list[str]] = field(default_factory=dict)
    is_legacy: bool = False  # the script was written for the module `nvfuser`
    # For a script, the same fusion in the export's plainer calls, for a release that lacks one of its own.
    as_export: Callable[[], Question] | None = None

    @property
    def arguments(self) -> list[Argument]:
        return [self.inputs[call.results[0]] for call in self.calls if call.is_input]


def arguments_of(state: State, inputs: Sequence[Any]) -> tuple[list[Argument], dict[str, Number]]:
    """The layouts and scalars of a call, or of the example inputs, and the sizes that they give.

    No array is allocated, and none is read.
    """
    if inputs:
        call = make_call(state, inputs)
        sizes = {**call.binding.sizes, **{symbol.name: number for symbol, number in call.scalars.items()}}
        layouts = {id_: _layout(array) for id_, array in call.arrays.items()}
    else:
        sizes, layouts = dict(example_sizes(state)), example_layouts(state)
    arguments: list[Argument] = [
        const(sizes.get(given.name, 1), given.dtype).value
        if isinstance(given, Symbol)
        else ExampleArray(layouts[given], state[given].dtype)
        for given in state.inputs
    ]
    return arguments, sizes


def _layout(array: Array | GpuArray) -> ArrayLayout:
    address = array.address if isinstance(array, GpuArray) else array.ctypes.data
    itemsize = array.dtype.itemsize
    if 0 in array.shape:  # whose strides NumPy leaves at 0
        return ArrayLayout.dense(array.shape)
    strides = tuple(max(stride, 0) // itemsize for stride in array.strides)
    return ArrayLayout(array.shape, strides, address % _VECTOR_BYTES // itemsize)


def question_of(history: History, inputs: Sequence[Any]) -> Question:
    """The calls of the pasted script if the present state is still what they give, and else the export's.

    The text is read again, so this holds for a fusion that was saved and loaded too.
    """
    source = history.source
    if source and source.log and _is_as_pasted(history):
        return _of_log(history, source, source.log, inputs)
    _require_whole(history)
    if source and source.dialect == "fd" and not source.left_out:
        scripts = [choice.is_picked for choice in source.programs if choice.dialect == "fd"]
        found = transcribe(source.text, scripts.index(True) if any(scripts) else 0, dict(source.sizes))
        if found and (calls := _calls_so_far(history, *found)):
            return _of_script(calls, found[1], history, inputs)
    return _as_exported(history, inputs)


def _require_whole(history: History) -> None:
    """The answer is a new fusion, which would not say that it is only a part."""
    if history.source and (stop := history.source.stopped):
        message = (
            f"The paste stopped at line {stop.line}, so nvFuser would get only a part of the program. "
            f"Change or remove the line, and paste again. The reason: {stop.message}"
        )
        raise refusal(Kind.PASTE_STOPPED, message, line=stop.line)
    if not history.state.outputs:
        message = "This fusion has no output, so nvFuser has nothing to compile. Mark one with f.output."
        raise refusal(Kind.NO_OUTPUTS, message)


def _is_as_pasted(history: History) -> bool:
    pasted = set(history.pasted())
    return all(node in pasted or isinstance(node.step, SetSizes | Rename) for node in history.path())


def _of_log(history: History, source: Source, log: Log, inputs: Sequence[Any]) -> Question:
    """What nvFuser was asked then: the script before the log, or else the fusion as the log defines it."""
    # A script that is no program of its own has been found to be the log's.
    found = transcribe(source.text, 0, {}) if len(source.programs) == 1 else None
    if found and found[1].is_whole:
        script, transcript = found
        question = _of_script(transcript.calls, transcript, script, inputs)
        if inputs or set(history.path()) <= set(history.pasted()):
            return question
        resized = arguments_of(history.state, ())[0]  # as sizes have been set since
        return replace(question, inputs=dict(zip(question.inputs, resized, strict=True)))
    defined = history.copy()
    if not log.segments or any(segment.scheduler for segment in log.segments):  # so it is no hand schedule
        defined.goto(history.stage_ends().get(0, history.current))
        defined.apply(SetSizes(tuple(history.state.sizes.items())))
    if len(history.stage_ends()) > 1 and defined.current not in history.path():
        defined.source = replace(source, stopped=None)  # as the definition was read whole
    _require_whole(defined)
    return _as_exported(defined, inputs)


def _of_script(
    calls: list[FusionCall], transcript: Transcript, history: History, inputs: Sequence[Any]
) -> Question:
    return replace(
        _question(calls, history.state, inputs),
        options=transcript.options,
        is_legacy=bool(history.source and _LEGACY_IMPORT.search(history.source.text)),
        as_export=partial(_as_exported, history, inputs),
    )


def _calls_so_far(history: History, pasted: History, transcript: Transcript) -> list[FusionCall] | None:
    """All the calls, or after an undo those up to the present step. None if any step differs."""
    steps = _program(history)
    calls = [call for call in transcript.calls if call.steps <= len(steps)]
    is_same = calls and calls[-1].steps == len(steps) and _program(pasted)[: len(steps)] == steps
    return calls if is_same and transcript.is_whole else None


def _program(history: History) -> list[Any]:
    """The steps in their saved form, in which a NaN equals itself."""
    return [encode(node.step) for node in history.path() if not isinstance(node.step, SetSizes | Rename)]


def _as_exported(history: History, inputs: Sequence[Any]) -> Question:
    """The export is written as a script, and its calls are those that the reader finds in that."""
    if is_distributed(history.state):
        message = (
            "ask_nvfuser compiles for a single GPU, but this fusion is on a device mesh. Remove the mesh, "
            "or export the fusion and run it on several GPUs yourself."
        )
        raise refusal(Kind.CANNOT_EXPORT, message)
    arguments, sizes = arguments_of(history.state, inputs)
    if inputs:  # the export writes some sizes as numbers
        history = history.copy()
        history.apply(SetSizes(tuple(sizes.items())))
    try:
        script = export(history, "nvfuser_direct")
    except Error as error:
        message = (
            "The fusion must be exported before nvFuser can compile it, and the export failed. "
            f"{error.diagnostic.message}{_without_schedule(history)}"
        )
        raise Error(replace(error.diagnostic, message=message)) from None
    question = from_script(script)
    return replace(question, inputs=dict(zip(question.inputs, arguments, strict=True)))


def _without_schedule(history: History) -> str:
    """Advice, if the fusion can be exported as it was before its schedule."""
    for first in [node for node in history.path() if node.step and not node.step.defines][:1]:
        assert first.parent
        earlier = history.copy()
        earlier.goto(first.parent)
        with suppress(Error):
            if earlier.state.outputs and export(earlier, "nvfuser_direct"):
                return (
                    f" To see nvFuser's own schedule instead, call f.goto({first.parent.id}) and ask again."
                )
    return ""


def from_script(script: str) -> Question:
    """The calls of a script that the workbench wrote, with its own inputs."""
    found = transcribe(script, 0, {})
    stop = found[0].source.stopped if found and found[0].source else None
    if not found or stop or not found[1].is_whole:
        why = stop.message if stop else "it uses a tensor that no call in the script creates."
        raise refusal(Kind.CANNOT_EXPORT, f"Cannot translate this fusion into nvFuser calls: {why}")
    return _question(found[1].calls, found[0].state, ())


def _question(calls: list[FusionCall], state: State, inputs: Sequence[Any]) -> Question:
    arguments, sizes = arguments_of(state, inputs)
    values = (call.results[0] for call in calls if call.is_input)
    sized = replace(state, sizes={**state.sizes, **sizes})
    return Question(calls, dict(zip(values, arguments, strict=True)), sized)
