"""`tir.Schedule`, as people call it and as its traces are printed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from typing import Any

from workbench.arith.evaluate import fold
from workbench.arith.expr import Expr, as_int
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.python.values import Instance
from workbench.frontend.interp.values import not_understood
from workbench.frontend.tvm import blocks, loops
from workbench.frontend.tvm.blocks import changing, nest, owners
from workbench.frontend.tvm.loops import loop_of
from workbench.frontend.tvm.modules import Module, continuing
from workbench.frontend.tvm.plan import Plan, Stage
from workbench.frontend.tvm.schedules import Scheduling, inline
from workbench.frontend.tvm.tensors import Loop, listed
from workbench.frontend.tvm.values import index_of, mistaken, number_of, plain

_AT_ROOT, _INLINED = -1, -2  # what `sample_compute_location` may decide


@dataclass(frozen=True, slots=True)
class Block:
    """The stage of this number, or with None the root block."""

    number: int | None


class TirSchedule(Scheduling):
    OFFERS = (
        *("mod", "copy", "work_on", "get", "get_block", "get_sblock", "get_loops", "get_child_blocks"),
        *("get_producers", "get_consumers", "get_output_blocks", "split", "fuse", "reorder", "add_unit_loop"),
        *("parallel", "vectorize", "unroll", "bind", "cache_read", "cache_write", "set_scope", "rfactor"),
        *("compute_at", "reverse_compute_at", "compute_inline", "reverse_compute_inline"),
        *("fuse_reduction_epilogue", "decompose_reduction"),
        *("sample_perfect_tile", "sample_categorical", "sample_compute_location"),
    )
    HINTS = (
        *("annotate", "unannotate", "storage_align", "enter_postproc", "seed"),
        *("set_axis_separator", "rolling_buffer"),
    )

    def __init__(self, module: Module) -> None:
        self._module, self._plans = module, dict[str, Plan]()
        self._function = module.chosen(None)

    @property
    def plan(self) -> Plan:  # type: ignore[override]
        """That of the function being worked on. One that the text never schedules gets none."""
        if self._function not in self._plans:
            self._plans[self._function] = self._module.functions[self._function]()
        return self._plans[self._function]

    def turn_to(self, function: Any) -> None:
        self._function = self._module.chosen(function)

    work_on = turn_to

    @property
    def mod(self) -> Module:
        for plan in self._plans.values():
            plan.mark_built()
        return Module(self._module.functions | {name: continuing(plan) for name, plan in self._plans.items()})

    def copy(self) -> TirSchedule:
        twin = TirSchedule(Module(self._module.functions | {self._function: continuing(self.plan)}))
        twin.turn_to(self._function)
        return twin

    def _stage(self, block: Any) -> Stage:
        block = self.get_block(block) if isinstance(block, str) else block
        if not isinstance(block, Block) or block.number is None or block.number >= len(self.plan.stages):
            raise mistaken(None if isinstance(block, Block) else block, "the block")
        stage = self.plan.stages[block.number]
        if stage.tensor is not None and stage.tensor not in self.plan.state:
            raise not_understood(f"The block {stage.name} is gone: it has been inlined.")
        return stage

    def get_block(self, name: Any, func_name: Any = None) -> Block:
        if not isinstance(name, str):
            raise mistaken(name, "the name of the block")
        stages = [*self.plan.present, *(stage for stage in self.plan.stages if stage.tensor is None)]
        found = [s for s in stages if s.name == name] or [s for s in stages if name in s.aliases]
        if found or name == "root":
            return Block(found[0].number if found else None)
        names = ", ".join(stage.name for stage in stages[:12])
        raise refusal(Kind.NO_SUCH_TENSOR, f"There is no block named {name[:80]!r}. There are {names}.")

    get_sblock = get_block

    def get_loops(self, block: Any) -> list[Loop]:
        if block == Block(None):
            return []
        if (stage := self._stage(block)).lost_loops:
            raise not_understood(
                f"The reader has not recovered the loops of {stage.name}: {stage.lost_loops}."
            )
        return nest(self.plan, stage)

    def get_child_blocks(self, block_or_loop: Any) -> list[Block]:
        stages = self.plan.present
        if isinstance(block_or_loop, Loop):
            return [Block(s.number) for s in stages if block_or_loop in nest(self.plan, s)]
        return [Block(s.number) for s in stages if block_or_loop == Block(None)]

    def get_producers(self, block: Any) -> list[Block]:
        sources = blocks.reads(self.plan, stage := self._stage(block))
        return [Block(s.number) for s in sources if s is not stage and s in self.plan.present]

    def get_consumers(self, block: Any) -> list[Block]:
        tensor = self.plan.state[self.plan.id_of(self._stage(block))]
        return [Block(self.plan.holder(id_).number) for id_ in tensor.consumers]

    def get_output_blocks(self, scope_block: Any) -> list[Block]:
        return [Block(self.plan.holder(id_).number) for id_ in self.plan.state.outputs]

    def get(self, rand_var_or_sref: Any) -> Any:
        if isinstance(rand_var_or_sref, Block):
            stage = self._stage(rand_var_or_sref)
            return Instance({"name_hint": stage.name, "iter_vars": blocks.variables(self.plan, stage)})
        return rand_var_or_sref if isinstance(rand_var_or_sref, Loop) else plain(rand_var_or_sref)

    def split(
        self, loop: Any, factors: Any, preserve_unit_iters: Any = True, disable_predication: Any = False
    ) -> Any:
        rest, stages = loop_of(loop), owners(self.plan, loop_of(loop))
        sizes, made = _factors(rest, factors), []
        if disable_predication:
            self.plan.remark("The split is guarded all the same.")
        with changing(self.plan, stages):
            for at, size in enumerate(sizes[:-1]):
                inner = sizes[at + 1 :]
                if size is not None and None in inner:
                    outer, rest = loops.split(self.plan, stages, rest, size, False)
                else:
                    product = reduce(lambda a, b: fold("mul", a, b), filter(None, inner))
                    outer, rest = loops.split(self.plan, stages, rest, product, True)
                made.append(outer)
        return [*made, rest]

    def fuse(self, *loops_: Any, preserve_unit_iters: Any = True) -> Loop:
        given = [loop_of(loop) for loop in loops_]
        if len(given) == 1:
            return given[0]
        stages = self._running(given)
        with changing(self.plan, stages):
            return loops.fuse(self.plan, stages, given)

    def _running(self, given: list[Loop]) -> list[Stage]:
        stages = owners(self.plan, given[0])
        if any(owners(self.plan, loop) != stages for loop in given):
            raise refusal(
                Kind.CANNOT_MERGE, "These loops are not nested one in another with nothing else between."
            )
        return stages

    def reorder(self, *ordered_loops: Any) -> None:
        given = [loop_of(loop) for loop in ordered_loops]
        if len(given) < 2:
            return
        stages = self._running(given)
        with changing(self.plan, stages):
            for stage in stages:
                loops.reorder(self.plan, stage, given, keeps_depths=True)

    def add_unit_loop(self, block_or_loop: Any) -> Loop:
        made = self.plan.idle_loop()
        if not isinstance(block_or_loop, Loop):
            self._stage(block_or_loop).loops.append(made)
            return made
        for stage in owners(self.plan, block_or_loop):
            stage.loops.insert(stage.loops.index(block_or_loop), made)
        return made

    def bind(self, loop: Any, thread_axis: Any) -> None:
        if not isinstance(thread_axis, str):
            raise mistaken(thread_axis, "the name of the thread")
        stages = owners(self.plan, loop_of(loop))
        if stages[0].tensor is None:
            self.plan.context.note(f"{stages[0].name} is no stage here, so it has no loops of its own.")
        loops.mark(self.plan, stages, loop, thread_axis)

    def parallel(self, loop: Any) -> None:
        self.bind(loop, "parallel")

    def vectorize(self, loop: Any) -> None:
        self.bind(loop, "vectorize")

    def unroll(self, loop: Any) -> None:
        self.bind(loop, "unroll")

    def cache_read(
        self, block: Any, read_buffer_index: Any, storage_scope: Any, consumer_blocks: Any = None
    ) -> Block:
        stage = self._stage(block)
        if isinstance(read_buffer_index, str):
            names = [self.plan.state[self.plan.id_of(s)].name for s in blocks.reads(self.plan, stage)]
            read_buffer_index = names.index(read_buffer_index)
        index, readers = number_of(read_buffer_index, "the buffer"), listed(consumer_blocks or [])
        return Block(
            blocks.cache_read(self.plan, stage, index, storage_scope, [*map(self._stage, readers)]).number
        )

    def cache_write(
        self, block: Any, write_buffer_index: Any, storage_scope: Any, consumer_blocks: Any = None
    ) -> Block:
        if consumer_blocks:
            raise not_understood("The reader cannot give a write cache to some consumers only.")
        return Block(
            blocks.cache_write(self.plan, self._writer(block, write_buffer_index), storage_scope).number
        )

    def _writer(self, block: Any, index: Any) -> Stage:
        """Each buffer that a block writes has a stage of the block's name."""
        stage = self._stage(block)
        writers = [other for other in self.plan.present if other.name == stage.name]
        at = 0 if isinstance(index, str) else number_of(index, "the buffer")
        if not 0 <= at < len(writers):
            raise refusal(Kind.BAD_ARGUMENT, f"{stage.name} writes no buffer number {at}.")
        return writers[at] if at else stage

    def set_scope(self, block: Any, buffer_index: Any, storage_scope: Any) -> None:
        loops.set_scope(self.plan, self._writer(block, buffer_index), storage_scope)

    def rfactor(self, loop: Any, factor_axis: Any) -> Block:
        return Block(blocks.rfactor(self.plan, loop_of(loop), number_of(factor_axis, "factor_axis")).number)

    def compute_at(self, block: Any, loop: Any, preserve_unit_loops: Any = False, index: Any = -1) -> None:
        if loop == _INLINED:
            self.compute_inline(block)
        elif loop != _AT_ROOT:
            stage = self._stage(block)
            for each in (stage, *filter(self.plan.is_there, (self.plan.stages[at] for at in stage.twins))):
                blocks.compute_at(self.plan, each, loop_of(loop), bool(preserve_unit_loops))

    def reverse_compute_at(
        self, block: Any, loop: Any, preserve_unit_loops: Any = False, index: Any = -1
    ) -> None:
        blocks.reverse_compute_at(self.plan, self._stage(block), loop_of(loop), bool(preserve_unit_loops))

    def compute_inline(self, block: Any) -> None:
        stage = self._stage(block)
        blocks.restart(self.plan, stage)
        inline(self.plan, stage)

    def reverse_compute_inline(self, block: Any) -> None:
        stage = self._stage(block)
        try:
            with self.plan.trial():
                blocks.reverse_compute_inline(self.plan, stage)
        except Error:
            blocks.absorb_producer(self.plan, stage)

    def fuse_reduction_epilogue(self, reduction_block: Any, epilogue_block: Any) -> None:
        self.reverse_compute_inline(epilogue_block)

    def decompose_reduction(self, block: Any, loop: Any) -> Block:
        return Block(blocks.decompose_reduction(self.plan, self._stage(block), loop_of(loop)).number)

    def _decided(self, decision: Any, otherwise: Any) -> Any:
        if decision is None:
            self.plan.remark("Nothing is drawn at random: the first choice is taken.")
        return otherwise if decision is None else decision

    def sample_perfect_tile(
        self, loop: Any, n: Any, max_innermost_factor: Any = 16, decision: Any = None
    ) -> Any:
        count = min(number_of(n, "the number of tiles"), loops.MOST_LOOPS)
        return self._decided(decision, [as_int(loop_of(loop).length), *[1] * (count - 1)])

    def sample_categorical(self, candidates: Any, probs: Any, decision: Any = None) -> Any:
        return candidates[self._decided(decision, 0)]

    def sample_compute_location(self, block: Any, decision: Any = None) -> Any:
        at = number_of(self._decided(decision, _AT_ROOT), "the decision")
        return at if at < 0 else self.get_loops(self.get_consumers(block)[0])[at]


def _factors(loop: Loop, factors: Any) -> list[Expr | None]:
    if not isinstance(factors, list | tuple) or not factors:
        raise mistaken(factors, "a list of factors")
    sizes = [
        None if factor is None or plain(factor) == -1 else index_of(factor, "the factor")
        for factor in factors
    ]
    numbers, length = [as_int(size) for size in sizes if size is not None], as_int(loop.length)
    if sizes.count(None) > 1 or any(number is not None and number < 1 for number in numbers):
        raise refusal(Kind.BAD_ARGUMENT, "Factors must be positive, and at most one may be None.")
    if (
        None not in sizes
        and None not in numbers
        and length
        and (product := math.prod(filter(None, numbers))) < length
    ):
        raise refusal(Kind.BAD_ARGUMENT, f"The factors come to {product}, but the loop has {length} trips.")
    return sizes
