"""A TVM program as a stage schedule: its tensors and arguments, and what its stages are to the text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from workbench.arith.expr import Expr, Symbol, rewrite, substitute
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.frontend.interp.binder import Library
from workbench.frontend.interp.values import Reachability, not_understood
from workbench.frontend.stage_schedule import Directive, Stage, StageSchedule
from workbench.frontend.tvm.context import Context
from workbench.frontend.tvm.tensors import Loop, Stepwise, Tensor, needed, new_loop
from workbench.frontend.tvm.values import Modelled, Read, Value, mistaken
from workbench.ids import TensorId, unused_name
from workbench.ir import tensor as ir
from workbench.ir.op import Load
from workbench.ir.python_syntax import TensorRef
from workbench.ir.step import Step
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.primitives.define import AddInput, AddOutput, AddScalar, Define, with_name

_STEP_WORK = 30


@dataclass(eq=False)
class Block(Stage[Loop]):
    """A `te` stage, or a TensorIR block. One that only starts a reduction or holds others has no tensor."""

    axis: list[Loop] = field(default_factory=list)
    reduce_axis: list[Loop] = field(default_factory=list)
    block_order: tuple[int, ...] = ()  # of the root axes, if a block lists them otherwise
    reads_itself: bool = False  # as the first of its block's reads
    lost_loops: str | None = None  # why its loops are not those of the text
    twins: tuple[int, ...] = ()  # the other stages of its block
    aliases: tuple[str, ...] = ()
    layout: tuple[Expr, ...] = ()  # the indices of its buffer, if an index map has changed them
    variables: tuple[tuple[Expr, Loop], ...] = ()  # the same for the block's variables, each with its range
    inner: int | None = None  # the one stage in a block that `blockize` made

    def add_unit_loop(self, at: int, loop: Loop | None = None) -> Loop:
        """A loop of one iteration, for which the tensor needs no axis."""
        self.loops.insert(at, loop := loop or new_loop("unit"))
        self.absent |= {loop}
        return loop


@dataclass(frozen=True, slots=True)
class BlockRV:
    """How a text holds the block of this number, or with None the root block."""

    number: int | None


@dataclass(eq=False, kw_only=True)
class TvmSchedule(StageSchedule[Block], Reachability):
    """Its steps are taken as the text is read. `emit` takes them again once the arguments are known."""

    context: Context
    title: str
    site: tuple[int, ...]
    is_excerpt: bool = False
    roots: list[Tensor] = field(default_factory=list)
    arguments: list[Tensor | Value] | None = None  # of `build`, `lower` or the function
    numbers: dict[Tensor, int] = field(default_factory=dict)  # of each tensor's stage
    symbols: dict[Expr, Symbol] = field(default_factory=dict)  # the fusion's, for each of the text's
    definitions: list[tuple[Step, Tensor]] = field(default_factory=list)
    made: dict[TensorId, Tensor] = field(default_factory=dict)  # by steps, such as caches
    across_cores: dict[Loop, Directive] = field(default_factory=dict)
    walls: dict[Loop, int] = field(default_factory=dict)  # hidden loops, at which these blocks begin
    changes: list[tuple[int, int]] = field(default_factory=list)  # each one's line, and outermost statement
    built: int | None = None  # the passage of the last build
    unquoted: TvmSchedule | None = None  # as it was, before a later passage went on with it
    unread: Diagnostic | None = None  # an unknown call that was given it after a build
    scheduled_at: tuple[int, ...] = ()  # the site of its `tir.Schedule`
    supersedes: TvmSchedule | None = None  # the one that it continues
    starts_at: int = 0  # how many changes it took over from that one

    def define(self, roots: Sequence[Tensor], others: Iterable[Tensor] = ()) -> None:
        self.roots = list(roots)
        try:
            for tensor in needed([*roots, *others]):
                self.line, shape = tensor.line, tuple(map(self.cleaned, tensor.sizes))
                step: Step = AddInput(None, shape, tensor.dtype)
                if tensor.formula is not None:
                    step = _definition(shape, self.cleaned(tensor.formula))
                for scalar in self.symbols.values():
                    if not scalar.dtype.is_integer and scalar not in self.state.inputs:
                        self.do(declaration := AddScalar(scalar.name, scalar.dtype))
                        self.definitions.append((declaration, tensor))
                self.make(step, tensor)
                self.definitions.append((step, tensor))
        except Error as error:
            self.stop(error.diagnostic)
        self.builder = ScheduleBuilder(self.state)
        for root in (root for root in roots if root in self.numbers and root.formula is not None):
            self.builder.state = AddOutput(self.id_of(self.stage(root))).apply(self.state)

    def cleaned(self, expr: Expr) -> Expr:
        """In the fusion's terms: tensors by id, and each size by a name that no other has."""

        def clean(part: Expr) -> Expr:
            if isinstance(part, Read):
                return Load(self.id_of(self.stage(part.source)), part.indices, part.dtype)
            if not isinstance(part, Symbol) or part in self.symbols.values():
                return part
            if part not in self.symbols:
                name = unused_name(part.name.partition("#")[0], {x.name for x in self.symbols.values()})
                self.symbols[part] = Symbol(name, part.dtype)
            return self.symbols[part]

        return rewrite(expr, clean)

    def make(self, step: Step, made: Tensor) -> Block:
        """Take a step that adds a stage. Its name is for messages, as the text may yet give it another."""
        self.do(step)
        [tensor] = self.builder.results
        if not self.state.named(made.label):
            self.builder.state = with_name(self.state, tensor, made.label)
        self.made[tensor], self.numbers[made] = made, len(self.stages)
        loops = [*made.axis, *made.reduce_axis] or self.new_loops(tensor)
        return self.add(Block(made.name, tensor, loops, axis=made.axis, reduce_axis=made.reduce_axis))

    def derive(self, step: Step, name: str, like: Block) -> tuple[Block, Tensor]:
        """A cache or an rfactor stage, with the tensor by which the text holds it."""
        made = Tensor(name.replace(".", "_"), (), self.tensor(like).dtype, self.line)
        return self.make(step, made), made

    def add_empty_block(self, name: str, loops: Iterable[tuple[str, Expr]]) -> Block:
        made = [new_loop(*loop) for loop in loops]
        return self.add(Block(name, None, made, frozenset(made)))

    def stage(self, tensor: Tensor) -> Block:
        if tensor not in self.numbers:
            raise not_understood(
                f"{tensor.label} is not in this schedule, "
                "because none of the schedule's outputs depends on it."
            )
        return self.stages[self.numbers[tensor]]

    def block(self, given: Any) -> Block:
        """The block that a text gives, by a handle or by its name."""
        given = self.block_named(given) if isinstance(given, str) else given
        if not isinstance(given, BlockRV) or given.number is None or given.number >= len(self.stages):
            raise mistaken(None if isinstance(given, BlockRV) else given, "the block", is_object=True)
        if (block := self.stages[given.number]).tensor is not None and not self.is_computed(block):
            raise not_understood(f"The block {block.name} no longer exists, because it has been inlined.")
        return block

    def block_named(self, name: str) -> BlockRV:
        blocks = self.blocks
        found = [x for x in blocks if x.name == name] or [x for x in blocks if name in x.aliases]
        if found or name == "root":
            return BlockRV(found[0].number if found else None)
        names = ", ".join(block.name for block in blocks[:12])
        raise refusal(Kind.NO_SUCH_TENSOR, f"There is no block named {name[:80]!r}. The blocks are {names}.")

    @property
    def blocks(self) -> list[Block]:
        return [*self.in_order, *(block for block in self.stages if block.tensor is None)]

    def content(self, block: Block) -> Block:
        """The stage that does a block's work."""
        return block if block.inner is None else self.stages[block.inner]

    def id_of(self, stage: Block) -> TensorId:
        if stage.tensor is None:
            why = "it is a reduction's init block, only contains other blocks, or is unused"
            raise not_understood(
                f"The workbench cannot apply this to {stage.name}, "
                f"because that block has no tensor of its own: {why}."
            )
        return stage.tensor

    def tensor(self, stage: Block) -> ir.Tensor:
        return self.state[self.id_of(stage)]

    def holders(self, tensors: Iterable[TensorId]) -> list[Block]:
        return [next(stage for stage in self.stages if stage.tensor == tensor) for tensor in tensors]

    def new_loops(self, tensor: TensorId, first: int = 0) -> list[Loop]:
        """New handles for a tensor's loops, from position `first` on."""
        made, raw = self.state[tensor], {clean: symbol for symbol, clean in self.symbols.items()}
        axes = enumerate(made.domain(made.loop[first:]))
        return [new_loop(f"ax{at}", substitute(axis.extent, raw), axis.is_reduction) for at, axis in axes]

    def require(self, stage: Block, *loops: Loop) -> None:
        for loop in (loop for loop in loops if loop not in stage.loops):
            message = (
                f"{loop.name} is not one of the current loops of {stage.name}. "
                "Either it belongs to another stage"
            )
            raise not_understood(f"{message}, or a split, a fuse or a cache has replaced it.")

    def outer_loops(self, stage: Block) -> list[Loop]:
        """Those of other stages that it is placed in, outermost first."""
        found: list[Loop] = []
        while (placement := stage.placement) and placement.host is not None:
            stage = self.stages[placement.host]
            found[:0] = stage.through(placement.loop)
        return found

    def begin_call(self) -> None:
        """The text calls a method of this schedule."""
        self.line, self.unknown_condition = self.context.line, self.context.py.unknown_condition
        if self.built is not None and self.context.passage > self.built:
            self.unquoted = self.unquoted or self.fork()

    def note_change(self) -> None:
        self.require_certain()
        self.changes.append((self.line, self.context.site[0]))

    def do(self, step: Step, reason: str | None = None) -> None:
        self.context.py.spend(_STEP_WORK)
        self.require_certain()
        super().do(step)
        self.note_change()

    def place(self, stage: Block, placement: Directive | None) -> None:
        self.note_change()
        super().place(stage, placement)

    def placed(self) -> StageSchedule[Block]:
        """A fork in which the placements so far are taken, and `stopped` is the first that is refused."""
        trial = StageSchedule(self.builder.fork(), stages=self.stages)
        for refused in trial.take_directives()[:1]:
            trial.stopped, trial.refused = refused.why, refused.step
        return trial

    def require_placed(self) -> None:
        """TensorIR checks a placement at once."""
        if why := (trial := self.placed()).stopped:
            self.refused = trial.refused
            raise Error(replace(why, line=self.line))

    def pass_to_unknown(self, why: Diagnostic) -> None:
        """After a build such a call may only run the schedule. It stops the paste if the text builds on."""
        if self.built is None:
            self.stop(why)
        self.unread = self.unread or why

    def mark_built(self) -> None:
        if self.unread:
            self.stop(self.unread)
        self.built, self.unquoted = self.context.passage, None


def _definition(shape: tuple[Expr, ...], formula: Expr) -> Define:
    match formula:
        case Stepwise(Load(start, indices), value, condition, over):
            return Define("update", ((TensorRef(start),), over, indices, (value,), condition))
    return Define("compute", (shape, formula))


class Scheduling(Modelled):
    """An object through which a text changes a schedule. A method that it lacks stops the schedule."""

    METHODS: ClassVar[Library]
    sch: TvmSchedule
