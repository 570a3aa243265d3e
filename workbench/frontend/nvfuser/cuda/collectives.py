"""The helpers in which threads meet: barriers, reductions, Welford and broadcasts.

Each becomes one `Sync` of temporaries, between the reads and the writes that the runtime's version makes.
It spoils its workspace in shared memory. Work buffers and semaphores are not modelled.
Releases differ in whether they pass `threadIdx` and the
block's size, which are dropped, and in whether a template ends with `Aligned`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

from workbench.arith.dtypes import DType
from workbench.arith.expr import TRUE, Const, Expr, Var, all_of, call, cast, const, substitute, walk
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.nvfuser.cuda.expressions import Invocation, Scope
from workbench.frontend.nvfuser.cuda.values import Arena, declared_name, element_type, not_modelled
from workbench.lower import thread_ir as tir
from workbench.lower.kernel_ir import WARP, Cell
from workbench.lower.thread_ir import NO_AXES, Axes

_LAUNCH_ARGUMENT = re.compile(r"threadIdx|blockDim|DefaultBlockDim\(\)|dim3\(.*", re.DOTALL)
_MOST_GROUPED = 256
_SPOILED = 113  # a value that a buffer is unlikely to hold, since storing the same bits is no race
_X: Axes = (True, False, False)
_Y: Axes = (False, True, False)
_REDUCED, _PREDICATED = 0, 2  # the states of an axis of a `ParallelReduce`
Combine = Callable[[Sequence[Expr], Sequence[Expr]], list[Expr]]


def _welford(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
    """Merge two means, sums of squared deviations and counts."""
    (mean, squares, count), dtype = a, a[0].dtype
    other_mean, other_squares, other_count = (cast(y, x.dtype) for x, y in zip(a, b, strict=True))
    share, delta = cast(other_count, dtype) / cast(count + other_count, dtype), other_mean - mean
    spread = other_squares + delta * delta * cast(count, dtype) * share
    merged = mean + delta * share, squares + spread, count + other_count
    return [call("where", call("eq", other_count, 0), old, new) for old, new in zip(a, merged, strict=True)]


def _first_given(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
    return [call("where", a[0], x, y) for x, y in zip(a, b, strict=True)]


@dataclass(frozen=True)
class _Helper:
    """One call. `sync` says which threads meet."""

    scope: Scope
    called: Invocation
    sync: tir.Sync

    @property
    def arguments(self) -> list[Syntax]:
        return [x for x in self.called.arguments if not _LAUNCH_ARGUMENT.fullmatch(x.text)]

    def flag(self, place: int) -> bool:
        """False if this release's template has no flag there."""
        return [x.text for x in self.called.template[place : place + 1]] == ["true"]

    def axes(self, first: int) -> Axes:
        x, y, z = (bool(self.scope.constant(flag)) for flag in self.called.template[first : first + 3])
        return x, y, z

    def over(self, threads: Axes, blocks: Axes = NO_AXES, aligned_at: int = 99, **how: bool) -> _Helper:
        sync = replace(self.sync, threads=threads, blocks=blocks, is_aligned=self.flag(aligned_at), **how)  # type: ignore[arg-type]
        return replace(self, sync=sync)

    def leader(self, threads: Axes, blocks: Axes = NO_AXES) -> Expr:
        """Whether this is the first thread along `threads`, in the last block along `blocks`."""
        first = (call("eq", x, 0) for x in compress(self.scope.launch.thread_vars, threads))
        last = (call("eq", x, x.extent - 1) for x in compress(self.scope.launch.block_vars, blocks))
        return all_of([*first, *last])

    def assign(self, cells: list[Cell], values: Sequence[Expr], condition: Expr = TRUE) -> None:
        self.scope.assign(self.sync.line, cells, list(values), condition)

    def group(self, node: Syntax, size: int) -> list[Cell]:
        start = self.scope.pointer(node)
        if not 0 < size <= _MOST_GROUPED:
            raise self.called.unknown
        return [start.moved(Const(lane)).cell for lane in range(size)]

    def spoil(self, workspace: Syntax, dtype: DType, sharing: int = 1) -> None:
        """Overwrite a cell for each `sharing` threads, which is the least that the runtime's version uses."""
        scope = self.scope
        if isinstance(place := scope.value(workspace), Arena):
            x, y, z = scope.launch.thread_vars
            start = scope.retyped(workspace, place, dtype, f"the workspace of {self.sync.name}")
            cell = start.moved((x + x.extent * (y + y.extent * z)) // sharing).cell
            self.assign([cell], [Const(_SPOILED)])

    def operator(self, node: Syntax, dtype: DType) -> Combine:
        """What `[](float &a, float b) { a = a + b; }` does."""
        scope = self.scope
        parameters = node["declarator"]["parameters"].children
        names = [declared_name(x["declarator"]) for x in parameters]
        [statement] = node["body"].children
        [update] = statement.children
        is_update = [update["left"].text, update["operator"].text] == [names[0], "="]
        if not is_update or any(element_type(x["type"].text) != dtype for x in parameters):
            raise not_modelled(node)
        symbols = [tir.operands(side, [const(0, dtype)])[0] for side in "xy"]
        with scope.block():
            scope.names.update(zip(names, symbols, strict=True))
            formula = cast(scope.number(update["right"]), dtype)
        if any(isinstance(x, Cell | Var) for x in walk(formula)):
            raise not_modelled(node, "A reduction operator that uses values other than its two operands")
        left, right = symbols
        return lambda a, b: [substitute(formula, {left: x, right: y}) for x, y in zip(a, b, strict=True)]

    def meet(
        self, values: Sequence[Expr], initial: Sequence[Expr], reads: Expr, combine: Combine
    ) -> list[Cell]:
        """Temporaries with the combination of the `values` of the threads that read, or else of `initial`."""
        scope, line = self.scope, self.sync.line
        cells = [scope.local(line, f"the result of {self.sync.name}", value.dtype) for value in initial]
        own = (call("where", reads, cast(x, y.dtype), y) for x, y in zip(values, initial, strict=True))
        self.assign(cells, list(own))
        formulas = combine(tir.operands("a", cells), tir.operands("b", cells))
        scope.body.append(replace(self.sync, cells=tuple(cells), combine=tuple(formulas)))
        return cells

    def reduce(
        self, output: Syntax, value: Syntax, op: Syntax, rest: Sequence[Syntax], size: int | None = None
    ) -> None:
        """`rest` has one predicate or two, and the initial value. The leader adds the total to its output.

        A grouped reduction has `size` outputs. Within one warp there is no barrier, and all get the total.
        """
        scope, to_all = self.scope, not self.sync.is_barrier
        outputs = [scope.cell(output)] if size is None else self.group(output, size)
        values = [scope.number(value)] if size is None else self.group(value, size)
        dtype = outputs[0].dtype
        reads, writes = scope.condition(rest[0]), scope.condition(rest[-2])
        combine, initial = self.operator(op, dtype), cast(scope.number(rest[-1]), dtype)
        totals = self.meet(values, [initial] * len(outputs), reads, combine)
        writes = TRUE if self.called.name.startswith("warp") else writes
        leads = TRUE if to_all else self.leader(self.sync.threads, self.sync.blocks)
        self.assign(outputs, combine(outputs, totals), all_of([leads, writes]))

    def welford(self, reads: Expr, writes: Expr) -> None:
        outputs = list(map(self.scope.cell, self.arguments[:3]))
        values = list(map(self.scope.number, self.arguments[3:6]))
        totals = self.meet(values, [const(0, x.dtype) for x in outputs], reads, _welford)
        self.assign(outputs, _welford(outputs, totals), writes)


def _barrier(helper: _Helper) -> None:
    if helper.called.namespace == "grid_sync":
        met = helper.over(NO_AXES, helper.axes(0), 4, all_wait=helper.flag(3))
        blocks = math.prod(compress(helper.scope.launch.grid, met.sync.blocks))
        if (count := helper.scope.constant(helper.arguments[1])) != blocks:
            message = (
                f"This grid sync waits for {count:,} blocks, "
                f"but the launch has {blocks:,} along the synchronized axes."
            )
            raise refusal(Kind.DIVERGENT_BARRIER, message)
        return helper.scope.body.append(met.sync)
    if [x.text for x in helper.arguments] not in ([], ["0"]):
        raise helper.called.unknown
    is_aligned = helper.called.name == "__syncthreads" or helper.flag(0)
    return helper.scope.body.append(replace(helper.sync, is_aligned=is_aligned))


def _block_reduce(helper: _Helper) -> None:
    output, value, op, workspace, *rest = helper.arguments
    helper.spoil(workspace, helper.scope.cell(output).dtype)
    helper.over(helper.axes(0), aligned_at=3).reduce(output, value, op, rest)


def _grouped_block_reduce(helper: _Helper) -> None:
    output, value, op, workspace, *rest = helper.arguments
    helper.spoil(workspace, helper.scope.pointer(output).buffer.dtype)
    template = helper.called.template
    size, threads = helper.scope.constant(template[-1]), helper.axes(0) if len(template) > 2 else _Y
    helper.over(threads, aligned_at=len(template) - 2).reduce(output, value, op, rest, size)


def _warp_reduce(helper: _Helper) -> None:
    output, value, op, workspace, *rest = helper.arguments
    scope, is_flat = helper.scope, helper.called.name == "warpReduceTIDX"
    is_single = is_flat and helper.flag(0)
    x, y, _z = scope.launch.block
    count = x if is_flat else x * y
    if count % WARP or (is_single and count != WARP):
        needs = f"{WARP} threads" if is_single else f"a multiple of {WARP} threads"
        message = f"{helper.called.name} needs {needs}, but the launch gives it {count}."
        raise refusal(Kind.DIVERGENT_BARRIER, message, line=helper.sync.line)
    is_single = is_single or (not is_flat and count == WARP)
    if not is_single:
        helper.spoil(workspace, scope.cell(output).dtype, WARP)
    met = helper.over(_X if is_flat else (True, True, False), is_barrier=not is_single)
    met.reduce(output, value, op, rest)


def _grid_reduce(helper: _Helper) -> None:
    output, value, op, _, _, workspace, *rest = helper.arguments
    scope, met = helper.scope, helper.over(helper.axes(3), helper.axes(0), 7, all_wait=helper.flag(6))
    size = None if helper.called.name == "gridReduce" else scope.constant(helper.called.template[-1])
    if size is None and any(met.sync.threads):
        met.spoil(workspace, scope.cell(output).dtype)
    met.reduce(output, value, op, rest[:3], size)


def _grid_reduce_pair(helper: _Helper) -> None:
    arguments = helper.arguments
    met = helper.over(helper.axes(3), helper.axes(0), 7, all_wait=helper.flag(6))
    for output, value, initial, op, _ in (arguments[:5], arguments[5:10]):
        met.reduce(output, value, op, [*arguments[12:14], initial])


def _broadcast(helper: _Helper) -> None:
    scope, is_grid = helper.scope, helper.called.name == "broadcast"
    first = helper.axes(0)
    met = helper.over(helper.axes(3), first, 6) if is_grid else helper.over(first, aligned_at=3)
    output, value = scope.cell(helper.arguments[0]), scope.number(helper.arguments[1])
    takes_part = scope.condition(helper.arguments[-1])
    nothing = scope.local(met.sync.line, f"the value that {met.sync.name} sends", output.dtype)
    gives = all_of([met.leader(met.sync.threads, met.sync.blocks), takes_part])
    _, sent = met.meet([TRUE, value], [const(False), nothing], gives, _first_given)
    met.assign([output], [sent], takes_part)


def _welford_combine(helper: _Helper) -> None:
    cells = list(map(helper.scope.cell, helper.arguments[:3]))
    helper.assign(cells, _welford(cells, list(map(helper.scope.number, helper.arguments[3:]))))


def _welford_step(helper: _Helper) -> None:
    """The caller has worked out the new count and its reciprocal."""
    scope = helper.scope
    mean, squares, _ = cells = list(map(scope.cell, helper.arguments[:3]))
    value, share, new_count, *guard = map(scope.number, helper.arguments[3:])
    holds, value = cast(guard[0], DType.BOOL) if guard else TRUE, cast(value, mean.dtype)
    value = call("where", holds, value, mean) if guard else value
    new_mean = mean + (value - mean) * cast(share, mean.dtype)
    writes = holds if helper.flag(1) else TRUE
    helper.assign(cells, [new_mean, squares + (value - mean) * (value - new_mean), new_count], writes)


def _block_welford(helper: _Helper) -> None:
    met, rest = helper.over(helper.axes(0), aligned_at=3), helper.arguments[9:]
    writes = all_of([met.leader(met.sync.threads), helper.scope.condition(rest[-2])])
    met.welford(helper.scope.condition(rest[0]), writes)


def _grid_welford(helper: _Helper) -> None:
    """Its thread flags mark the axes that are kept. Along the others, only the first thread has a value."""
    x, y, z = helper.axes(3)
    met = helper.over(NO_AXES, helper.axes(0), 7, all_wait=helper.flag(6))
    reads, writes = map(helper.scope.condition, helper.arguments[13:15])
    has_value = met.leader((not x, not y, not z))
    met.welford(all_of([has_value, reads]), all_of([has_value, met.leader(NO_AXES, met.sync.blocks), writes]))


def _parallel_reduce(helper: _Helper) -> None:
    """A method of `ParallelReduce`, whose template gives the state of each block and thread axis."""
    scope, called, arguments = helper.scope, helper.called, helper.arguments
    if not called.receiver or not isinstance(type_ := scope.value(called.receiver), Syntax):
        raise called.unknown
    bx, by, bz, tx, ty, tz, is_persistent, to_all = map(scope.constant, type_["arguments"].children)

    def having(state: int) -> tuple[Axes, Axes]:
        return (tx == state, ty == state, tz == state), (bx == state, by == state, bz == state)

    met = helper.over(*having(_REDUCED), 0, all_wait=bool(is_persistent or to_all))
    threads, blocks = having(_PREDICATED)
    first_blocks = (call("eq", x, 0) for x in compress(scope.launch.block_vars, blocks))
    takes_part = all_of([met.leader(threads), *first_blocks])
    receives = all_of([takes_part, TRUE if to_all else met.leader(*having(_REDUCED))])

    def each(node: Syntax, translate: Callable[[Syntax], Expr] = scope.number) -> list[Expr]:
        is_tuple = node.kind == "call_expression" and Invocation.of(node).name.endswith("Tuple")
        return list(map(translate, Invocation.of(node).arguments if is_tuple else [node]))

    def run(parts: Sequence[Expr], reads: Expr, writes: Expr, op: Syntax | None = None) -> None:
        """`parts` has the outputs, the values and the initial values: one of each, or Welford's three."""
        count = 1 if op else 3
        cells, values = [x for x in parts[:count] if isinstance(x, Cell)], parts[count : 2 * count]
        initial = [cast(x, cell.dtype) for x, cell in zip(parts[2 * count :], cells, strict=True)]
        combine = helper.operator(op, cells[0].dtype) if op else _welford
        totals = met.meet(values, initial, all_of([takes_part, reads]), combine)
        met.assign(cells, totals, all_of([receives, writes]))

    if called.name == "welfordGroupOuter":
        size = scope.constant(called.template[-4])
        groups = [helper.group(node, size) for node in arguments[:5]]
        for lane in zip(*groups, strict=True):
            run([*lane, scope.number(arguments[5]), *[Const(0)] * 3], TRUE, TRUE)
    elif called.name == "welfordGroup":
        predicates = [each(node, scope.condition) for node in arguments[14:16]]
        for *parts, reads, writes in zip(*map(each, arguments[:9]), *predicates, strict=True):
            run(parts, reads, writes)
    elif called.name == "reduceGroup":
        predicates = [each(node, scope.condition) for node in arguments[6:8]]
        columns = zip(*(each(arguments[at]) for at in (0, 1, 3)), *predicates, strict=True)
        for (*parts, reads, writes), op in zip(columns, arguments[8:], strict=True):
            run(parts, reads, writes, op)
    else:
        parts = [part for at in (0, 1, 7) for part in each(arguments[at])]
        reads, writes = map(scope.condition, arguments[5:7])
        run(parts, reads, writes, None if len(parts) == 9 else arguments[8])


def _translate(meaning: Callable[[_Helper], None], scope: Scope, called: Invocation) -> None:
    name = f"{called.namespace}::{called.name}" if called.name in ("sync", "broadcast") else called.name
    meaning(_Helper(scope, called, tir.Sync(called.node.line, name)))


_MEANINGS: Mapping[str, Callable[[_Helper], None]] = {
    **dict.fromkeys(("__syncthreads", "__barrier_sync", "sync"), _barrier),
    "blockReduce": _block_reduce,
    **dict.fromkeys(("blockIterGroupedReduce", "blockIterGroupedYdimReduce"), _grouped_block_reduce),
    **dict.fromkeys(("warpReduceTIDX", "warpReduceTIDXY"), _warp_reduce),
    **dict.fromkeys(("gridReduce", "iterGroupedGridReduce"), _grid_reduce),
    "gridReduceGroup": _grid_reduce_pair,
    **dict.fromkeys(("blockBroadcast", "broadcast"), _broadcast),
    "welfordCombine": _welford_combine,
    "welfordVectorized": _welford_step,
    "blockWelford": _block_welford,
    "gridWelford": _grid_welford,
    **dict.fromkeys(("reduce", "reduceGroup", "welfordGroup", "welfordGroupOuter"), _parallel_reduce),
}
COLLECTIVES = {name: partial(_translate, meaning) for name, meaning in _MEANINGS.items()}
