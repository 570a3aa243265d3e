"""The programs that a Halide text offers, one for each pipeline, and the reading of the chosen one."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from workbench.arith.dtypes import DType
from workbench.arith.expr import find
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.frontend.halide.language import Access, Pipeline
from workbench.frontend.halide.model import Enough, Model, Settings
from workbench.frontend.halide.steps.schedule import Scheduler
from workbench.frontend.halide.steps.tensors import Emission
from workbench.frontend.interp.values import located
from workbench.frontend.recording import Recording
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program

Interpret = Callable[[Model], None]

_MOST_OUTPUTS = 16
_FOR_GPU = re.compile(r"\bhost-(?:\w+-){0,8}(?:cuda|opencl|metal|vulkan)")
_TYPED = re.compile(r"\b(\w++)\.type=(\w+)")
_AUTOSCHEDULED = re.compile(r"\bassert[ (]+(?:\w+\.)?using_autoscheduler|\bautoscheduler=")


def settings_of(regions: Sequence[Region]) -> Settings:
    gpu, autoscheduler = (any(sign.search(r.text) for r in regions) for sign in (_FOR_GPU, _AUTOSCHEDULED))
    named = (found for region in regions for found in _TYPED.findall(region.text))
    return Settings(
        gpu, autoscheduler, types=tuple((name, DType(t)) for name, t in named if t in list(DType))
    )


def offers(
    dialect: str,
    title: str | None,
    line: int,
    interpret: Interpret,
    settings: Settings,
    is_excerpt: bool = False,
) -> Iterator[Program]:
    """A text that does nothing without a GPU, or without some other feature, is read as with one."""
    tries = dict.fromkeys(
        [settings, settings._replace(gpu=True), settings._replace(gpu=True, any_feature=True)]
    )
    surveys = ((_survey(interpret, each), each) for each in tries)
    found, settings = next((each for each in surveys if each[0]), ([], settings))
    for number, pipeline in enumerate(found or [Pipeline(())]):
        names = ", ".join(func.name for func in pipeline.outputs[:3])
        label = title or f"the Halide pipeline {names}".rstrip()
        own_line = pipeline.outputs[0].origin.line if found[1:] and pipeline.outputs else line
        line = max(line, own_line)
        read = partial(_read, interpret, settings, number)
        yield Program(dialect, label, line, read, is_excerpt or not found)


def _survey(interpret: Interpret, settings: Settings) -> list[Pipeline]:
    m = Model(Recording("classic", {}, {}), settings)
    return _pipelines(m, _followed(interpret, m))


def _followed(interpret: Interpret, m: Model) -> Diagnostic | None:
    """Why the text could not be read to its end, if so."""
    try:
        interpret(m)
    except Enough:
        m.skip("The text builds more pipelines than the workbench reads, so reading stops here.")
    except (Error, RecursionError) as error:
        return located(error, m.origin.line)
    return None


def _pipelines(m: Model, stop: Diagnostic | None) -> list[Pipeline]:
    """Those that the text uses. If it uses none, or stops in a later one, the Funcs that nothing reads."""
    used = list(m.pipelines.values())
    since = max((pipeline.funcs_before for pipeline in used), default=0)
    if used and (not stop or any(map(m.is_last, used))):
        return used
    read = {each.source for stage in m.definitions for each in find(Access, stage.formula)}
    unread = [x for x in m.funcs[since:] if x.definitions and not (x in read or x.is_helper)]
    outputs = tuple(unread[-_MOST_OUTPUTS:])
    return [*used, Pipeline(outputs, inputs=m.declared, funcs_before=len(m.funcs))] if outputs or stop else []


def _read(interpret: Interpret, settings: Settings, number: int, recording: Recording) -> None:
    m = Model(recording, settings)
    stop = _followed(interpret, m)
    pipelines = _pipelines(m, stop)
    if number >= len(pipelines):
        message = (
            "This text does not define the Func that is to be computed. Paste the pipeline's definitions too."
        )
        recording.stop(stop or Diagnostic(Kind.NO_PROGRAM, message, line=m.origin.line))
        return
    pipeline = pipelines[number]
    if stop and not m.is_last(pipeline):
        m.skip(f"Reading stopped here, but the selected pipeline was already complete. {stop.message}")
        stop = None
    if not m.pipelines and pipeline.outputs and not stop:
        names = ", ".join(func.name for func in pipeline.outputs)
        reason = (
            "The text never calls realize, so the outputs are assumed to be the Funcs "
            f"with no consumers: {names}."
        )
        m.assume(reason, pipeline.outputs[0].definitions[-1].origin)
    failure = _emitted(m, pipeline)
    if stop and failure:  # a schedule that was cut short may not make sense as it stands
        recording.skip("", failure.message, failure.line)
    if why := stop or failure:
        recording.stop(why)


def _emitted(m: Model, pipeline: Pipeline) -> Diagnostic | None:
    try:
        (emission := Emission(m, pipeline)).define()
        return Scheduler(emission).schedule()
    except (Error, RecursionError) as error:
        return located(error, m.recording.line)
