"""What the writers for Halide and TVM share: a program as lines, each with the step that is behind it."""

from __future__ import annotations

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

from workbench.arith.expr import Number, Symbol, const
from workbench.export.staged.formulas import number
from workbench.export.staged.loops import Schedule
from workbench.export.staged.origins import Origins
from workbench.export.staged.pipeline import Array, Pipeline
from workbench.ir.limits import refusing_deep_recursion
from workbench.ir.step import Transition


class Line(NamedTuple):
    """One statement. `step` is the place of the transition that asks for it, if any one does."""

    text: str
    step: int | None = None


class Writer(ABC):
    """Every name in its code is one that `Names` made, and all else is written from numbers and types."""

    TITLE: ClassVar[str]
    IMPORTS: ClassVar[tuple[str, ...]]
    HAS_UPDATES: ClassVar[bool]

    @refusing_deep_recursion()
    def __init__(
        self, transitions: Sequence[Transition], sizes: Mapping[str, Number], is_for_cpu: bool = False
    ) -> None:
        self._is_for_cpu = is_for_cpu
        self.has_undefined_values = False  # the compiler leaves a buffer unwritten, and a note says which
        self.origins = Origins(transitions, self.TITLE)
        self.pipeline = Pipeline(self.origins, sizes, self.HAS_UPDATES)
        self.state, self.names, self.notes = self.pipeline.state, self.pipeline.names, self.pipeline.notes
        self.algorithm = list(self._algorithm())

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.pipeline, self._is_for_cpu)

    @cached_property
    def directives(self) -> list[Line]:
        return list(self._directives())

    @property
    def outputs(self) -> list[Array]:
        return [self.pipeline.arrays[id_] for id_ in self.pipeline.outputs]

    @property
    def arguments(self) -> list[str]:
        """The variables of the inputs, in the order of a call."""
        scalars, arrays = self.pipeline.scalars, self.pipeline.arrays
        return [scalars[x] if isinstance(x, Symbol) else arrays[x].name for x in self.state.inputs]

    def code(self, notes: Sequence[str] = ()) -> str:
        """A script that compiles the program, and runs it on made-up inputs."""
        parts = [[line.text for line in lines] for lines in (self.algorithm, self.directives)]
        fixed = ", ".join(f"{name} = {self.pipeline.sizes[name]}" for name in self.pipeline.fixed)
        remarks = [*notes, *([f"The sizes are fixed at {fixed}."] if fixed else []), *self.notes]
        return paragraphs(comments(remarks), self.IMPORTS, *parts, self._running())

    def _example(self, scalar: Symbol) -> str:
        return number(const(self.pipeline.sizes.get(scalar.name, 1), scalar.dtype))

    def _example_arguments(self) -> Iterator[tuple[str, bool]]:
        """Python for each input and then each output, with whether it is an array."""
        for given in self.state.inputs:
            if isinstance(given, Symbol):
                yield self._example(given), False
            else:
                array = self.pipeline.arrays[given]
                if array.dtype.is_float:
                    yield f'np.random.random({array.shape}).astype("{array.dtype}")', True
                else:  # it may be an index, and 0 is always in bounds
                    yield f'np.zeros({array.shape}, "{array.dtype}")', True
        for array in self.outputs:
            yield f'np.empty({array.shape}, "{array.dtype}")', True

    @abstractmethod
    def _algorithm(self) -> Iterator[Line]: ...

    @abstractmethod
    def _directives(self) -> Iterator[Line]: ...

    @abstractmethod
    def _running(self) -> Iterator[str]: ...


def comments(notes: Iterable[str]) -> Iterator[str]:
    """A note may hold a user's name for a tensor, none of which may end the comment.

    Nor may it declare the file's encoding: in UTF-7, plain letters can stand for a new line.
    """
    for note in dict.fromkeys(notes):
        text = "".join(char if char.isprintable() else " " for char in note)
        text = re.sub(r"coding(?=[:=])", "coding ", text)
        yield from (f"# {line}" for line in textwrap.wrap(text, 100))


def paragraphs(*parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, map("\n".join, parts))) + "\n"
