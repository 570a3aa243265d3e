"""The tree of states that steps have led to, and the text that they were pasted from."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from workbench.arith.expr import Number
from workbench.diagnostics import Diagnostic, listed
from workbench.ids import TensorId
from workbench.ir.failure import Failure
from workbench.ir.log import Log
from workbench.ir.loop_names import LoopName
from workbench.ir.state import State
from workbench.ir.step import Step, Transition, take_step

PRINTED_DIALECTS = ("log", "dump")


@dataclass(frozen=True, eq=False)
class Node:
    """A state, with the step that made it from its parent's. The root has neither.

    A node never changes, so copies of a history share their nodes. The history keeps their children.
    """

    id: int
    state: State
    parent: Node | None = field(default=None, repr=False)
    step: Step | None = None
    primitives: tuple[Step, ...] = ()
    results: tuple[TensorId, ...] = ()  # the tensors that the step returned
    line: int | None = None  # of the pasted text, from 1
    reason: str | None = None  # why an autoscheduler took the step
    # On the last step of a change that took several, such as an automatic schedule: where undo goes.
    replaces: int | None = None
    report: str | None = None  # on the last step of an automatic schedule, which scheduler took each kernel
    # For a definition taken again on a new branch: (tensor, the node that first made it, its id there).
    twins: tuple[tuple[TensorId, int, TensorId], ...] = ()
    paste: int = 0  # the place in `History.sources` of the text that its branch started from
    target: str | None = None  # beside a `report`, what the schedule is for: "cuda" or "cpu"
    stage: int | None = None  # for a step that a log gave, the place of its stage in `Source.log.stages`

    @property
    def transition(self) -> Transition:
        """The step that leads here. The root has none."""
        assert self.step
        assert self.parent
        before, notes = self.parent.state, (self.line, self.reason, self.twins, self.stage)
        return Transition(self.step, self.primitives, before, self.state, self.results, *notes)

    @property
    def summary(self) -> str:
        return self.step.summary(self.parent.state) if self.step and self.parent else "f = wb.Fusion()"


@dataclass(frozen=True, slots=True)
class Skipped:
    """A pasted statement that was left out.

    Attributes:
        line: Its line in the text.
        text: Its source.
        reason: Why it was left out.
        is_chosen: Whether you asked for that with `skip`.
    """

    line: int
    text: str
    reason: str
    is_chosen: bool = False


@dataclass(frozen=True, slots=True)
class Assertion:
    """An assertion in a pasted text, such as an `EXPECT_EQ`.

    Attributes:
        line: Its line in the text.
        text: Its source.
        holds: Whether it is true, or None if it could not be evaluated.
    """

    line: int
    text: str
    holds: bool | None
    # How many of the paste's steps had been taken when it was last evaluated; None stands for all of them.
    after: int | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Assumption:
    """An assumption that was made because a pasted text leaves something unspecified.

    Attributes:
        line: The line that it concerns.
        text: What was unspecified.
        reason: What was assumed.
    """

    line: int
    text: str
    reason: str


@dataclass(frozen=True, slots=True)
class Choice:
    """One of the programs in a pasted text.

    Attributes:
        pick: The value of `pick` that makes `wb.paste` read it.
        dialect: Its language or format.
        title: A short description, which names its test or function.
        line: Its line in the text.
        is_picked: Whether this is the program that was read.
    """

    pick: int
    dialect: str
    title: str
    line: int
    is_picked: bool


@dataclass(frozen=True, slots=True)
class Source:
    """A pasted text, and what reading it left out."""

    text: str
    dialect: str
    stopped: Diagnostic | None = None
    skipped: tuple[Skipped, ...] = ()
    assertions: tuple[Assertion, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    programs: tuple[Choice, ...] = ()
    log: Log | None = None  # if the text is a log of nvFuser's
    sizes: tuple[tuple[str, Number | str], ...] = ()  # what `paste` was given: numbers, and names of types
    failures: tuple[Failure, ...] = ()
    loop_names: tuple[LoopName, ...] = ()
    inlining: str = "classic"  # as `paste` was given it

    @property
    def left_out(self) -> tuple[Skipped, ...]:
        """The statements that the user chose to skip."""
        return tuple(each for each in self.skipped if each.is_chosen)

    @property
    def skip_note(self) -> str:
        """A sentence on those, or "" if there are none."""
        if not (chosen := self.left_out):
            return ""
        lines = listed((str(each.line) for each in chosen), most=12)
        which = (
            f"Lines {lines} of the pasted text were" if chosen[1:] else f"Line {lines} of the pasted text was"
        )
        return f"{which} skipped, so the fusion may differ from the text."

    @property
    def warnings(self) -> list[str]:
        """What keeps the fusion from being the text's program."""
        return [
            said for said in (self.stopped and f"The paste stopped. {self.stopped}", self.skip_note) if said
        ]

    def detached(self) -> Source:
        """For a history that was made from the pasted one: its failures are about none of its steps."""
        return replace(self, failures=tuple(failure.detached() for failure in self.failures))

    @property
    def is_printed(self) -> bool:
        """Whether nvFuser printed the text, so that its names and its schedule are nvFuser's own."""
        return self.dialect in PRINTED_DIALECTS

    @property
    def is_nvfusers(self) -> bool:
        """Whether it is a program for nvFuser, and not for TVM or Halide."""
        return self.is_printed or self.dialect in ("cpp", "fd")


class History:
    """A tree of nodes, and a place in it. Nothing is ever dropped: a step after an undo starts a branch.

    >>> from workbench.schedule.primitives.define import AddScalar
    >>> history = History()
    >>> root, first = history.current, history.apply(AddScalar("a"))
    >>> history.goto(root)
    >>> second = history.apply(AddScalar("b"))
    >>> history.children(root) == (first, second), history.next(root) is second
    (True, True)
    """

    def __init__(self, transitions: Iterable[Transition] = (), start: State | None = None) -> None:
        self.nodes = [Node(0, start or State())]
        self.current = self.nodes[0]
        # The widget can paste several texts into one history. None is for branches that were not pasted.
        self.sources: list[Source | None] = [None]
        self.paste = 0  # that of the present branch
        self.undone: list[Node] = []  # where each undo started, so that redo brings a whole change back
        self._children: dict[Node, tuple[Node, ...]] = {}
        self._next: dict[Node, Node] = {}
        self.extend(transitions)

    @property
    def state(self) -> State:
        return self.current.state

    @property
    def source(self) -> Source | None:
        """The text that the present branch was pasted from."""
        return self.sources[self.paste]

    @source.setter
    def source(self, source: Source | None) -> None:
        self.sources[self.paste] = source

    def apply(self, step: Step, line: int | None = None) -> Node:
        """Take a step. A refusal changes nothing."""
        return self.append(take_step(step, self.state, line))

    def extend(self, transitions: Iterable[Transition]) -> None:
        """Record steps that were taken aside, starting from the present state."""
        for taken in transitions:
            self.append(taken)

    def append(
        self,
        taken: Transition,
        replaces: int | None = None,
        report: str | None = None,
        target: str | None = None,
    ) -> Node:
        """Record a step that was taken from the present state. See `Node` for the other arguments."""
        parent = self.current
        notes = taken.line, taken.reason, replaces, report, taken.twins, self.paste, target, taken.stage
        node = Node(len(self.nodes), taken.after, parent, taken.step, taken.primitives, taken.results, *notes)
        self.nodes.append(node)
        self._children[parent] = (*self.children(parent), node)
        self._next[parent] = self.current = node
        self.undone.clear()
        return node

    def children(self, node: Node) -> tuple[Node, ...]:
        """The steps that have been taken from a node, oldest first."""
        return self._children.get(node, ())

    def next(self, node: Node) -> Node | None:
        """The child that redo goes to."""
        return self._next.get(node)

    def goto(self, node: Node) -> None:
        self.current = node
        if node.parent:
            self.paste = node.paste
        while node.parent:
            self._next[node.parent] = node
            node = node.parent

    def end_at(self, node: Node) -> None:
        """Go to a node and make it the end of the present branch, as when the step after it is deleted."""
        self.goto(node)
        self._next.pop(node, None)

    def branch(self, start: Node | None = None) -> list[Node]:
        """The nodes from `start` to where redo ends. From the root, they include the current one."""
        nodes = [start or self.nodes[0]]
        while following := self._next.get(nodes[-1]):
            nodes.append(following)
        return nodes

    def path(self) -> list[Node]:
        """The steps that led to the present state."""
        branch = self.branch()
        return branch[1 : branch.index(self.current) + 1]

    def transitions(self) -> list[Transition]:
        return [node.transition for node in self.path()]

    def stage_ends(self) -> dict[int, Node]:
        """For each stage of a pasted log, its last step on the present branch."""
        return {node.stage: node for node in self.branch() if node.stage is not None}

    def assertions(self) -> list[Assertion]:
        """The pasted text's assertions. A verdict stands only while the steps that it was reached by do.

        If the step `inlineMost()` is undone, edited or deleted, an assertion after it has `holds` None.
        """
        pasted = self.pasted()
        standing = sum(own is node for own, node in zip(pasted, self.path(), strict=False))
        return [
            assertion
            if standing >= (len(pasted) if assertion.after is None else assertion.after)
            else replace(assertion, holds=None)
            for assertion in (self.source.assertions if self.source else ())
        ]

    @property
    def is_as_pasted(self) -> bool:
        """Whether the present state is the one that reading the pasted text ended at."""
        return self.source is not None and self.path() == self.pasted()

    def pasted(self) -> list[Node]:
        """The steps that the paste itself took, as opposed to later replays of them."""
        chain = [self.nodes[0]]
        for node in self.nodes:
            if node.line is not None and node.paste == self.paste and node.parent is chain[-1]:
                chain.append(node)
            elif len(chain) > 1:
                break
        return chain[1:]

    def origin(self, node: Node, tensor: TensorId) -> tuple[int, TensorId] | None:
        """The step that first made a tensor of `node`, and its id there. Branches reuse each other's ids."""
        if tensor >= len(node.state.tensors):
            return None
        while node.parent and tensor < len(node.parent.state.tensors):
            node = node.parent
        return next(((first, id_) for own, first, id_ in node.twins if own == tensor), (node.id, tensor))

    def find(self, origin: tuple[int, TensorId]) -> TensorId | None:
        """The id that the tensor of this origin has at the current node."""
        node = self.current
        while node.parent:
            if node.id == origin[0]:
                return origin[1]
            for own, first, id_ in node.twins:
                if (first, id_) == origin:
                    return own
            node = node.parent
        return None

    def copy(self) -> History:
        """A history that has the same nodes, and goes on by itself."""
        twin = History()
        vars(twin).update({name: copy.copy(held) for name, held in vars(self).items()}, current=self.current)
        return twin
