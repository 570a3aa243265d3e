"""The `Fusion`s of one program. Each is a branch of the history, and a copy forks from its original.

A handle such as a `TensorRef` holds only an id, and a copy has the same ids as its original. So each handle
is remembered with the fusion that gave it out, and a call goes to the fusion of its arguments.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.interp.binder import Library, Mismatch
from workbench.frontend.interp.cpp import standard
from workbench.frontend.interp.cpp.values import Function, OfFusion, contents
from workbench.frontend.interp.values import too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.inputs import Inputs
from workbench.frontend.nvfuser.cpp.names import canonical
from workbench.frontend.nvfuser.cpp.values import Executor, TheFusion
from workbench.frontend.recording import Branch
from workbench.frontend.text.sentences import excerpt
from workbench.ir.python_syntax import TensorRef


@dataclass(eq=False)
class Fusion:
    branch: Branch
    inputs: Inputs
    line: int = 0  # of the statement that made it; 0 while the text has not declared it
    text: str = ""
    inherited: int = 0  # how many of its steps it has from its original

    def swap(self, other: Fusion) -> None:
        self.__dict__, other.__dict__ = other.__dict__, self.__dict__


class Fusions:
    def __init__(self, c: Context) -> None:
        self.c = c
        self.all = [Fusion(c.recording.branch, c.inputs)]
        self.guarded = self.all[0]  # the one that new inputs and scalars go to
        self._active = self.all[0]  # the one that the context stands for
        self._outer_guards: list[Fusion] = []
        self._compiled: list[Fusion] = []
        self._owners: dict[int, tuple[Any, Fusion]] = {}  # by identity; the first fusion's are left out

    def owner(self, handle: Any) -> Fusion:
        return self._owners.get(id(handle), (handle, self.all[0]))[1]

    def handle(self, fusion: Fusion, *, is_new: bool = False, moved: TheFusion | None = None) -> TheFusion:
        self.own(made := TheFusion(is_new, moved), fusion)
        return made

    def own(self, value: Any, fusion: Fusion) -> None:
        self._owners.update((id(handle), (handle, fusion)) for handle in _handles(value))

    def activate(self, fusion: Fusion) -> None:
        c = self.c
        if c.is_compiled and self._active not in self._compiled:
            self._compiled.append(self._active)
        self._active, c.is_compiled = fusion, fusion in self._compiled
        c.recording.branch, c.inputs = fusion.branch, fusion.inputs

    def are_apart(self, first: Any, second: Any) -> bool:
        """Whether these are handles of different fusions, and so unequal even if their ids agree."""
        return len({self.owner(x) for x in (first, second) if isinstance(x, OfFusion | TensorRef)}) > 1

    def call(self, library: Library, name: str, arguments: Sequence[Any], template: str) -> Any:
        """Make a call on the fusion of its arguments, or with none on the one that is guarded."""
        if len(self.all) == 1:
            return standard.call(library, self.c, name, arguments, template)
        handles = _handles(arguments)
        self.c.spend(len(handles))
        # An executor can be given any fusion to compile, and then stands for that one.
        owners = {self.owner(x) for x in [x for x in handles if not isinstance(x, Executor)] or handles}
        if len(owners) > 1:
            message = (
                "This call mixes values from two different Fusions. Use only values of one Fusion in a call."
            )
            raise refusal(Kind.SECOND_FUSION, message)
        self.activate(fusion := owners.pop() if owners else self.guarded)
        result = standard.call(library, self.c, name, arguments, template)
        self.own([result, arguments], fusion)
        return result

    def add(self, original: Fusion | None = None) -> Fusion:
        """A new fusion, or a copy. The first that the text declares is the one there at the start."""
        c, first = self.c, self.all[0]
        if original or first.line or first.branch.builder.transitions:
            if len(self.all) == LIMITS.cpp_fusions:
                raise too_large(f"The text builds over {LIMITS.cpp_fusions} Fusions. Paste fewer of them.")
            branch = c.recording.fork(original.branch if original else None)
            inputs = original.inputs.copy() if original else Inputs(c.recording, c.take)
            self.all.append(Fusion(branch, inputs, inherited=len(branch.builder.transitions)))
        made = self.all[-1]
        made.line, made.text = c.recording.line, excerpt(c.text)
        self.activate(made)
        return made

    def clear(self, fusion: Fusion) -> None:
        """What it held stays a branch of the history."""
        self.c.require_certain()
        if not fusion.branch.builder.transitions:
            return
        other = self.add()
        other.swap(fusion)  # so that the text's handles of `fusion` now mean the empty one
        self._compiled = [other if each is fusion else each for each in self._compiled]
        self.activate(fusion)

    def guard(self, fusion: Fusion) -> None:
        self._outer_guards.append(self.guarded)
        self.guarded = fusion

    @property
    def is_guarded(self) -> bool:
        return bool(self._outer_guards)

    @contextmanager
    def block(self) -> Iterator[None]:
        """A `FusionGuard` lasts until the end of its block."""
        depth = len(self._outer_guards)
        yield
        if ended := self._outer_guards[depth:]:
            self.guarded, self._outer_guards[depth:] = ended[0], []

    def finish(self, stop: Diagnostic | None) -> None:
        """End the history at the first fusion that is compiled, or else at the last that was worked on."""
        recording, last = self.c.recording, self._active
        self.activate(last)
        with_steps = [each for each in self.all if len(each.branch.builder.transitions) > each.inherited]
        shown = next(iter(self._compiled), last if last in with_steps else [self.all[0], *with_steps][-1])
        if stop and self._compiled and last is not shown:
            reason = f"The text builds a second fusion, and reading that one stopped here. {stop.message}"
            recording.skip(last.text, reason, stop.line)
        elif stop:
            recording.stop(stop)
        for each in (each for each in with_steps if each is not shown):
            if each.inherited or not shown.inherited:
                reason = (
                    "This line builds a different fusion. Its steps are on another branch of f.history()."
                )
                recording.skip(each.text, reason, each.line or each.branch.builder.transitions[0].line)
            with suppress(Error):  # a size that was given need not suit it
                self._finish(each)
        self._finish(shown)

    def _finish(self, fusion: Fusion) -> None:
        self.activate(fusion)
        fusion.inputs.finish()


def _handles(value: Any) -> list[Any]:
    kinds = OfFusion | TensorRef | Executor
    return [each for each in contents(value) if isinstance(each, kinds) and not isinstance(each, Function)]


def _convert(fusions: Fusions, value: Any, wanted: Any) -> Any:
    if wanted is Fusion and isinstance(value, TheFusion):
        return fusions.owner(value)
    return standard.implicit(_convert, fusions, value, wanted)


FUNCTIONS, METHODS = Library(_convert), Library(_convert)


@FUNCTIONS.entry("Fusion", "std::make_unique", "std::make_shared", "IrBuilder::create")
def construct(fusions: Fusions, source: TheFusion | None = None, *, name: str, template: str) -> TheFusion:
    if name != "Fusion" and canonical(template)[0] != "Fusion":
        raise Mismatch
    original = fusions.owner(source) if source else None
    made = original if original and source and source.is_new else fusions.add(original)
    if source and source.moved:
        fusions.own(source.moved, fusions.add())
    if not source and not fusions.is_guarded:  # as in an excerpt that leaves its FusionGuard out
        fusions.guarded = made
    return fusions.handle(made, is_new=name == "Fusion")


@FUNCTIONS.entry("std::move")
def moved(fusions: Fusions, held: TheFusion) -> TheFusion:
    return fusions.handle(fusions.owner(held), is_new=True, moved=held)


@FUNCTIONS.entry("FusionGuard")
def guard(fusions: Fusions, fusion: Fusion) -> TheFusion:
    fusions.guard(fusion)
    return fusions.handle(fusion)


@FUNCTIONS.entry("FusionGuard::setCurFusion")
def set_current(fusions: Fusions, fusion: Fusion) -> None:
    fusions.c.require_certain()
    fusions.guarded = fusion


METHODS.table(Fusion, {"clear": lambda fusions, fusion: fusions.clear(fusion)})
