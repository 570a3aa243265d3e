"""Where a reader of any dialect puts its steps, and its notes on the text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number, as_int
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.ids import AxisId, TensorId
from workbench.ir.history import Assertion, Assumption, Choice, History, Skipped, Source
from workbench.ir.log import Log
from workbench.ir.loop_names import LoopName, lineages
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, take_step
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import AddInput, contiguity_field, with_name
from workbench.schedule.replay import Edit, Replay, replay, with_result_names

STANDS_APART = (
    "This code is quoted separately from the program, so it is not applied. "
    "If it belongs to the program, move it there."
)


@dataclass(eq=False)
class Branch:
    """The steps of one fusion. A text that builds several has a branch for each."""

    builder: ScheduleBuilder = field(default_factory=ScheduleBuilder)
    births: dict[TensorId, int] = field(default_factory=dict)  # the place of the step that made each tensor
    amended: list[int] = field(default_factory=list)  # the places of steps replaced after others had followed
    namesakes: Counter[str] = field(default_factory=Counter)

    def transitions(self) -> list[Transition]:
        """The steps, with the states that follow an amended one made again."""
        steps = self.builder.transitions
        settled = steps[: min(self.amended, default=len(steps))]
        for old in steps[len(settled) :]:
            taken = take_step(old.step, settled[-1].after if settled else State(), old.line, old.primitives)
            settled.append(replace(taken, reason=old.reason, stage=old.stage))
        return settled


class Recording:
    def __init__(self, inlining: str, sizes: Mapping[str, Number | DType], ranks: Mapping[str, int]) -> None:
        self.inlining = inlining
        self.ranks = dict(ranks)  # of the shapes that the text leaves undefined
        self.stopped: Diagnostic | None = None
        self.log: Log | None = None
        self.line = 1
        self.assertions_met = 0
        self._sizes = sizes
        self._unused_sizes = set(sizes)
        self.branch = Branch()  # the one that steps go to. The history ends at the last to be put here
        self._branches = [self.branch]
        self._skipped: dict[int, Skipped] = {}
        self._assumptions: dict[tuple[str, str], Assumption] = {}
        self._assertions: dict[tuple[int, str], Assertion] = {}
        self._asserted_on: dict[tuple[int, str], Branch] = {}
        self._loop_names: dict[tuple[TensorId, str], tuple[str, str]] = {}

    @property
    def state(self) -> State:
        return self.branch.builder.state

    @property
    def step_count(self) -> int:
        return len(self._steps)

    @property
    def _steps(self) -> list[Transition]:
        return self.branch.builder.transitions

    def take(self, step: Step) -> tuple[TensorId, ...]:
        """Apply a step at the present line. If it is one that returns tensors, these are they."""
        raise_if_cancelled()
        known, place = self.state.next_tensor, len(self._steps)
        self.branch.builder.append(take_step(step, self.state, self.line))
        self.branch.births.update(
            (tensor, place) for tensor in self.branch.builder.results if tensor >= known
        )
        return self.branch.builder.results

    def extend(self, transitions: Iterable[Transition]) -> None:
        """Keep steps that were taken aside from the present state, each with its own line."""
        raise_if_cancelled()
        self.branch.builder.append(*transitions)

    def fork(self, original: Branch | None) -> Branch:
        """A branch for another fusion, which is empty or a copy."""
        old = original or Branch()
        self._branches.append(Branch(old.builder.fork(), dict(old.births), list(old.amended), +old.namesakes))
        return self._branches[-1]

    def replay(self, edit: Edit) -> Replay:
        """Take the steps of the present branch again, with changes."""
        counts = [0]  # how many new steps stand for each number of old ones

        def counted(new: Replay, old: Transition) -> None:
            edit(new, old)
            counts.append(len(new.transitions))

        new = replay(self.branch.transitions(), counted)
        self.branch.builder, self.branch.births, self.branch.amended = new, {}, []
        for key, each in self._assertions.items():
            if self._asserted_on[key] is self.branch:
                self._assertions[key] = replace(each, after=counts[each.after or 0])
        return new

    def name(self, tensor: TensorId, variable: str) -> None:
        """Name a tensor in the step that made it, unless it has a name. A second `tv` is `tv_1`."""
        birth = self.branch.births.pop(tensor, None)
        if birth is None:
            return
        name = variable
        while self._is_taken(name, birth):
            self.branch.namesakes[variable] += 1
            name = f"{variable}_{self.branch.namesakes[variable]}"
        step, results = self._steps[birth].step, self._steps[birth].results
        names = dict(enumerate(step.fields.get("names", ()))) | {results.index(tensor): name}
        named = with_result_names(step, [names.get(place) for place in range(len(results))])
        self._amend(birth, named, with_name(self.state, tensor, name))

    def name_loops(self, tensor: Tensor, names: Mapping[AxisId, str], starts: Mapping[AxisId, str]) -> None:
        """Note the text's names for some axes of a tensor, and its index at 0 for those that were shifted."""
        for axis, lineage in lineages(tensor).items():
            if axis in names:
                _, start = self._loop_names.get((tensor.id, lineage), ("", ""))
                self._loop_names[tensor.id, lineage] = names[axis], starts.get(axis, start)

    def _named_loops(self) -> Iterator[LoopName]:
        state = self.state
        for (id_, lineage), (name, start) in self._loop_names.items():
            if id_ in state or id_ in state.gone:
                yield LoopName((state.gone.get(id_) or state[id_]).name, lineage, name, start)

    def _is_taken(self, name: str, birth: int) -> bool:
        """Whether a tensor has the name, or one that was inlined after the step at `birth` had it."""
        if (holder := self.state.named(name)) and holder.is_named:
            return True
        earlier = self._steps[birth].after.gone
        return any(gone.name == name and id_ not in earlier for id_, gone in self.state.gone.items())

    def _amend(self, place: int, step: Step, present: State) -> None:
        """Replace a step, given the present state with its effect. `finish` makes the states in between."""
        self._steps[place] = replace(self._steps[place], step=step, primitives=(step,))
        self._steps[-1] = replace(self._steps[-1], after=present)
        self.branch.builder.state = present
        if place < len(self._steps) - 1:
            self.branch.amended.append(place)

    def set_contiguity(self, tensor: TensorId, contiguity: Sequence[bool | None]) -> None:
        """Declare an input again, with a flag for each axis in its present memory order."""
        flags = dict(zip(self.state[tensor].memory_order, contiguity, strict=True))
        birth, step = self._declaration(tensor)
        declared = contiguity_field([flags[axis] for axis in step.order or sorted(flags)])
        self._redeclare(birth, replace(step, contiguity=declared))

    def set_layout(self, tensor: TensorId, layout: ArrayLayout) -> None:
        """Give an input the layout of the array that the text passes for it, once it is fully declared."""
        given, (birth, step) = self.state[tensor], self._declaration(tensor)
        if any(as_int(size) not in (None, n) for size, n in zip(given.shape, layout.shape, strict=True)):
            return
        if contradiction := given.contradiction(layout):
            reason = f"{contradiction} nvFuser rejects such an argument."
            self.assume(given.name, reason, self._steps[birth].line)
        layout = layout.with_expanded(given.expanded)  # a kernel here reads one element of such an axis
        if not layout.lies_as(given.example_layout(layout.shape)):
            strided = replace(step, strides=layout.strides, strides_at=layout.shape, offset=layout.offset)
            self._redeclare(birth, strided)

    def _declaration(self, tensor: TensorId) -> tuple[int, AddInput]:
        birth, step = next((at, x.step) for at, x in enumerate(self._steps) if tensor in x.after.inputs)
        assert isinstance(step, AddInput)
        return birth, step

    def _redeclare(self, birth: int, step: AddInput) -> None:
        if step != self._steps[birth].step:
            [tensor] = self._steps[birth].results
            self._amend(birth, step, step.with_layout(self.state, tensor))

    def given(self, name: str) -> Number | None:
        """The number that the user gave for a name that the text leaves open."""
        value = None if isinstance(self._sizes.get(name), DType) else self.given_value(name)
        return None if isinstance(value, DType) else value

    def given_value(self, name: str) -> Number | DType | None:
        """The same for a variable, which may also hold a type."""
        self._unused_sizes.discard(name)
        return self._sizes.get(name)

    def assumed_rank(self, shape: str) -> int:
        return self.ranks.setdefault(shape, 2)

    def skip(self, text: str, reason: str, line: int | None = None) -> None:
        line = line or self.line
        self._skipped.setdefault(line, Skipped(line, text, reason))

    def assume(self, text: str, reason: str, line: int | None = None) -> None:
        """Say what was taken for something that the text leaves open."""
        self._assumptions.setdefault((text, reason), Assumption(line or self.line, text, reason))

    def assertion(self, text: str, holds: bool | None) -> None:
        """One that is reached many times counts once, by its worst outcome."""
        self.assertions_met += 1
        earlier = self._assertions.get((self.line, text))
        worst = min(holds, earlier.holds if earlier else True, key=[False, None, True].index)
        self._assertions[self.line, text] = Assertion(self.line, text, worst, len(self._steps))
        self._asserted_on[self.line, text] = self.branch

    def stop(self, why: Diagnostic) -> None:
        wanted = None if why.wanted in self._sizes else why.wanted  # it was given, and did not help
        self.stopped = replace(why, line=why.line or self.line, wanted=wanted)

    def finish(
        self, text: str, dialect: str, programs: tuple[Choice, ...], optional: Collection[str] = ()
    ) -> History:
        """A value that was given and never used is refused, unless its name is `optional`."""
        raise_if_cancelled()  # a reader takes that refusal for a stop, like any other
        self._report_unused(self._unused_sizes.difference(optional), programs)
        skipped = tuple(self._skipped[line] for line in sorted(self._skipped))
        assumptions = tuple(sorted(self._assumptions.values(), key=lambda assumption: assumption.line))
        history = History(self.branch.transitions())
        shared = {each: _graft(history, each) for each in self._branches if each is not self.branch}
        assertions = tuple(
            replace(each, after=min(each.after or 0, shared.get(self._asserted_on[key], self.step_count)))
            for key, each in self._assertions.items()
        )
        notes = (skipped, assertions, assumptions, programs, self.log)
        source = Source(text, dialect, self.stopped, *notes, self._kept_sizes(), inlining=self.inlining)
        history.source = replace(source, loop_names=tuple(self._named_loops()))
        return history

    def _report_unused(self, unused: Collection[str], programs: Sequence[Choice]) -> None:
        names = ", ".join(sorted(unused))
        if names and self.stopped:
            message = (
                f"{self.stopped.message} You passed {names}, which the text does not use before this line."
            )
            self.stopped = replace(self.stopped, message=message)
        elif names:
            what = "size or type" if any(isinstance(self._sizes[x], DType) for x in unused) else "size"
            message = f"You passed {names}, but the text has no undefined {what} with that name."
            message += " To change a value that the text defines, edit the text."
            if programs[1:]:
                picked = next(program for program in programs if program.is_picked)
                message += (
                    f" Only program {picked.pick} was read: {picked.title}. To read another, pass pick=."
                )
            raise refusal(Kind.NO_SUCH_SIZE, message)

    def _kept_sizes(self) -> tuple[tuple[str, Number | str], ...]:
        """The lines after a stop may yet use what those before it have not."""
        kept = (x for x in self._sizes.items() if self.stopped or x[0] not in self._unused_sizes)
        return tuple((name, value.value if isinstance(value, DType) else value) for name, value in kept)


def _graft(history: History, branch: Branch) -> int:
    """Add a branch beside the present one, and say how many steps the two share."""
    end, path, shared = history.current, history.path(), 0
    history.goto(history.nodes[0])
    for taken in branch.transitions():
        children = history.children(history.current)
        if twin := next((x for x in children if (x.line, x.step) == (taken.line, taken.step)), None):
            shared += shared < len(path) and twin is path[shared]
            history.current = twin
        else:
            history.append(taken)
    history.end_at(end)
    return shared
