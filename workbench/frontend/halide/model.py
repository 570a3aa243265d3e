"""What a Halide text has made so far, and where its reading is."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from workbench.arith.dtypes import DType
from workbench.frontend.halide.language import (
    Buffered,
    Definition,
    Directive,
    Func,
    Image,
    Origin,
    Param,
    Pipeline,
    RDom,
    RVar,
    Var,
    checked_rank,
    invalid,
)
from workbench.frontend.interp.values import Reachability, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.recording import Recording


class Settings(NamedTuple):
    """What the text's questions about its build are told, unless the user says otherwise."""

    gpu: bool = False
    autoscheduler: bool = False
    any_feature: bool = False  # whether the target has each feature that the text asks for
    types: tuple[tuple[str, DType], ...] = ()  # as in `input.type=uint8`


class Enough(Exception):
    """The text has more pipelines than are offered."""


class Model:
    def __init__(self, recording: Recording, settings: Settings) -> None:
        self.recording = recording
        self.settings = settings
        self.origin = Origin(1, "")
        self.funcs: list[Func] = []
        self.definitions: list[Definition] = []
        self.directives: list[Directive] = []  # in the text's order
        self.inputs: list[Image | Param] = []
        self.declared: list[Image | Param] = []  # a generator's inputs
        self.pipelines: dict[tuple[Func, ...], Pipeline] = {}
        self.labels: dict[str, str] = {}  # the variable that holds each unnamed Var and RDom
        self.undeclared: dict[str, Any] = {}  # what was taken for the names that the text does not define
        self.reader = Reachability()
        self.changes = self.runs = 0
        self.draws = 0  # the calls of `random_float` and its kin so far
        self.numbers: Iterator[int] = count()

    def change(self) -> None:
        """Each statement that bears on a pipeline says so first."""
        self.reader.require_certain()
        self.changes += 1

    def fresh(self, stem: str) -> str:
        return f"{stem}${next(self.numbers)}"

    def label(self, loop: str) -> str:
        """A loop's name as the text has it."""
        name, dot, letter = loop.partition(".")
        return self.labels.get(name, name.partition("$")[0]) + dot + letter

    def func(self, name: str, **fields: Any) -> Func:
        if len(self.funcs) >= LIMITS.halide_funcs:
            raise too_large(f"The text creates over {LIMITS.halide_funcs:,} Funcs. Paste a smaller program.")
        self.funcs.append(made := Func(next(self.numbers), self.origin, name, **fields))
        return made

    def image(self, name: str, dtype: DType | None, rank: int | None, *, is_buffer: bool = False) -> Image:
        made = Image(next(self.numbers), self.origin, name, dtype, checked_rank(rank), is_buffer=is_buffer)
        self.inputs.append(made)
        return made

    def param(self, dtype: DType, name: str = "p") -> Param:
        self.inputs.append(made := Param(dtype, next(self.numbers), self.origin, name))
        return made

    def use(self, outputs: tuple[Func, ...]) -> Pipeline:
        """The text realizes, compiles or prints these Funcs."""
        if undefined := [func.name for func in outputs if not func.definitions]:
            raise invalid(f"The output {undefined[0]} has no definition. Define it first.")
        if outputs not in self.pipelines and len(self.pipelines) >= LIMITS.halide_pipelines:
            raise Enough
        pipeline = self.pipelines.setdefault(outputs, Pipeline(outputs))
        pipeline.origin, pipeline.funcs_before = pipeline.origin or self.origin, len(self.funcs)
        return pipeline

    def is_last(self, pipeline: Pipeline) -> bool:
        """Whether the text has started on no other since."""
        return all(func.is_helper for func in self.funcs[pipeline.funcs_before :])

    def christen(self, value: Any, variable: str) -> None:
        """Things are named after the first variable that holds them."""
        if isinstance(value, Buffered | Param) and not value.is_named:
            value.name, value.is_named = variable, True
        elif isinstance(value, Var | RVar | RDom) and "$" in value.name:
            self.labels.setdefault(value.name, variable)

    def skip(self, reason: str, origin: Origin | None = None) -> None:
        line, text = origin or self.origin
        self.recording.skip(text, reason, line)

    def assume(self, reason: str, origin: Origin | None = None) -> None:
        line, text = origin or self.origin
        self.recording.assume(text, reason, line)
