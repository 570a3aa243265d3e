"""Ops that work on whole axes, in order: updates, scatters, scans and sorts.

A histogram starts from zeros, and each of its steps adds 1 at an index that comes from data. So its loop runs
over the steps, and its own axis has none:

>>> f = wb.Fusion()
>>> x, r = f.input("x", (100,), "uint8"), wb.reduce_axis(100)
>>> zeros = f.full((256,), 0, "int32")
>>> counts = wb.update(zeros, lambda i: wb.store([x[r]], zeros[x[r]] + 1, over=r))
>>> counts.shape, [axis.extent for axis in counts.loop_domain]
((256,), [100])
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import fold
from workbench.arith.expr import TRUE, ZERO, Const, Expr, all_of, as_expr, cast, find, rewrite, substitute
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, one_of, plural, refusal
from workbench.ids import TensorId
from workbench.ir import op as ir
from workbench.ir.domain import AxisKind, IterDomain
from workbench.ir.tensor import Tensor
from workbench.ops.arguments import extent, flag, mismatch, sequence, with_shape
from workbench.ops.builder import Builder, aligned, array_domain, new_axis, operator
from workbench.ops.compute import array_axis, element, index_values, reduction_axes, with_mapped

_COMBINERS = {"add": ir.Reducer.SUM, "mul": ir.Reducer.PROD, "max": ir.Reducer.MAX, "min": ir.Reducer.MIN}


def _combiner(name: Any) -> ir.Reducer:
    return _COMBINERS[one_of(name, _COMBINERS, "combining function", Kind.BAD_ARGUMENT)]


def _next_ids(b: Builder, count: int) -> tuple[TensorId, ...]:
    return tuple(TensorId(b.state.next_tensor + place) for place in range(count))


@operator
def update(
    b: Builder, starts: Any, over: Any, indices: Any, values: Any, condition: Any = TRUE, ordered: bool = True
) -> list[Tensor]:
    """Stages that begin as `starts`. In the formulas, a load of one of those reads the current contents."""
    tensors = [b.tensor(start) for start in sequence(starts, "The tensors of update")]
    steps, places = sequence(over, "The axes of update"), {x.id: k for k, x in enumerate(tensors)}
    if not tensors or len(places) < len(tensors) or len(sequence(values, "The values")) != len(tensors):
        raise refusal(Kind.BAD_ARGUMENT, "update needs one or more distinct tensors, and a value for each.")
    if len(set(steps)) < len(steps) or not all(isinstance(index, ir.ReduceIndex) for index in steps):
        raise refusal(Kind.BAD_ARGUMENT, "An update runs over axes from wb.reduce_axis, each named once.")
    first, rank = tensors[0], len(tensors[0].visible)
    at = element(first, [b.checked(as_expr(index)) for index in sequence(indices, "The indices")]).indices
    pure = [axis for axis, index in enumerate(at) if index == ir.Position(axis)]

    def own(expr: Expr) -> Expr:
        if isinstance(expr, ir.Load):
            element(b.state[expr.tensor], expr.indices)
        if not isinstance(expr, ir.Load) or expr.tensor not in places:
            return expr
        if expr.policy is not ir.OutOfBoundsMode.ERROR or any(expr.indices[k] != at[k] for k in pure):
            message = (
                f"An update can read {b.state[expr.tensor].name} only without an out-of-bounds policy. "
                f"Along axes {pure}, where it stores at its own index, it can also read only at that index. "
                "Use a reduce axis to read other positions."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, tensors=[expr.tensor])
        return ir.Current(places[expr.tensor], expr.indices, expr.dtype)

    stored = (_stored(b, x, b.checked(as_expr(value))) for x, value in zip(tensors, values, strict=True))
    given = ir.Update(ir.Current(0, at, first.dtype), tuple(stored), b.checked(as_expr(condition)))
    _check_formulas(given, pure, steps)
    positions = {k: fold("add", ir.Position(axis), k.start) for axis, k in enumerate(steps, rank)}
    made = given.changed(lambda formula: substitute(rewrite(formula, own), positions))
    editor = b.editor(())
    root = [*(new_axis(size) for size in first.shape), *map(editor.axes.get, reduction_axes(editor, steps))]
    results = _add_update(b, tensors, replace(made, is_ordered=flag(ordered, "ordered")), filter(None, root))
    b.state = b.state.with_tensors(*(replace(result, is_stage=True) for result in results))
    return [b.state[result.id] for result in results]


def _stored(b: Builder, x: Tensor, value: Expr) -> Expr:
    if isinstance(value, Const):
        return b.stored(value, x.dtype)
    if value.dtype.is_float and not x.dtype.is_float:
        message = f"Cannot store a {value.dtype} in {x.name}, which is {x.dtype}. Cast one of them."
        raise refusal(Kind.BAD_DTYPE, message, tensors=[x.id])
    return cast(value, x.dtype)


def _check_formulas(made: ir.Update, pure: Sequence[int], steps: Sequence[Expr]) -> None:
    if made.condition.dtype is not DType.BOOL:
        raise refusal(Kind.BAD_DTYPE, f"where= must be bool, not {made.condition.dtype}. Compare it with 0.")
    if find(ir.Reduce, *made.expressions):
        message = "An update cannot contain a sum, prod, max or min. Compute that in a separate stage."
        raise refusal(Kind.SEVERAL_REDUCTIONS, message)
    if stray := [index for index in find(ir.ReduceIndex, *made.expressions) if index not in steps]:
        raise refusal(
            Kind.BAD_ARGUMENT, f"This update uses the reduce axis {stray[0].name}. List it in over=."
        )
    if loose := [at.axis for at in find(ir.Position, *made.expressions) if at.axis not in pure]:
        message = (
            f"This update uses its index {loose[0]}, so along axis {loose[0]} it must store at exactly that "
            "index."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)


def _add_update(
    b: Builder, starts: Sequence[Tensor], made: ir.Update, axes: Iterable[IterDomain], **attributes: Any
) -> list[Tensor]:
    """`axes` are the root: those of the array, and among or after them the reduction axes of the steps."""
    root, first = list(axes), starts[0]
    places = [place for place, axis in enumerate(root) if not axis.is_reduction]
    whole = [at for at, index in zip(places, made.target.indices, strict=True) if index != ir.Position(at)]
    indices = tuple(ir.Position(at) if at in whole else ir.Mapped(at) for at in places)
    sizes = [(a, z) for x in starts[1:] for a, z in zip(first.shape, x.shape, strict=False) if a != z]
    if any(len(x.visible) != len(places) for x in starts) or any(
        isinstance(a, Const) and isinstance(z, Const) for a, z in sizes
    ):
        raise mismatch("update", first, f" together with {with_shape(starts[-1])}: they need the same shape")
    loads = tuple(ir.Load(x.id, indices, x.dtype) for x in starts)
    op = ir.Op(ir.OpKind.ORDERED, b.calling, _next_ids(b, len(starts)), loads, None, None, attributes, made)
    if b.calling == "update":
        op = with_mapped(b.state, op, [None if at in whole else x.extent for at, x in enumerate(root)])
    agreements = tuple((a, z, "the shapes of tensors that are updated together") for a, z in sizes)
    for _ in starts:
        result = b.add(op, root)
        result = result.with_domains(unlooped=tuple(result.root[at] for at in whole))
        result = replace(result, domains=result.domains.unscheduled()).with_provenance(agreements=agreements)
        b.state = b.state.with_tensors(result)
    return [b.state[id_] for id_ in op.outputs]


@operator
def scatter(b: Builder, x: Tensor, axis: int, index: Tensor, source: Any, combine: Any = None) -> Tensor:
    """As PyTorch's. As in nvFuser, its loop along `axis` runs over the elements of `index`."""
    along = array_axis(b, x, axis)
    index_values(b, x, index)
    root, loops, tests = list[IterDomain](), list[int](), dict[int, Expr]()
    for place, (size, count) in enumerate(zip(x.shape, index.shape, strict=True)):
        if place != along and _is_longer(count, size):
            raise mismatch("scatter into", x, f" by {with_shape(index)}, which is longer along axis {place}")
        if place != along and _is_longer(size, count):  # the rows that `index` lacks take no steps
            tests[len(root)] = ir.Position(len(root)) < count
        is_pure = place != along and (size == count or len(root) in tests)
        root += [new_axis(size)] if is_pure else [new_axis(size), new_axis(count, AxisKind.REDUCTION)]
        loops.append(len(root) - 1)
    reads = tuple(ir.Position(loop) if loop in tests else ir.Mapped(loop) for loop in loops)
    chosen = ir.as_index(ir.Load(index.id, reads, index.dtype))
    at = tuple(chosen if place == along else ir.Position(loop) for place, loop in enumerate(loops))
    target, value = ir.Current(0, at, x.dtype), _source(b, x, index, source, reads)
    if combine is not None:
        wide = x.dtype.arithmetic
        value = cast(_combiner(combine).combine([cast(target, wide)], [cast(value, wide)])[0], x.dtype)
    made = ir.Update(target, (value,), all_of(tests.values()), is_ordered=combine is not None)
    return _add_update(b, [x], made, root, axis=along, combine=combine)[0]


def _is_longer(a: Expr, z: Expr) -> bool:
    return isinstance(a, Const) and isinstance(z, Const) and a.value > z.value


def _source(
    b: Builder, x: Tensor, index: Tensor, source: Any, reads: Sequence[ir.Position | ir.Mapped]
) -> Expr:
    """What a scatter stores. A tensor may be longer than `index`, if both sizes are constants."""
    if not isinstance(source, Tensor):
        return b.stored(source, x.dtype)
    if source.dtype is not x.dtype:
        message = (
            f"Cannot scatter {source.name} ({source.dtype}) into {x.name} ({x.dtype}). Cast one of them."
        )
        raise refusal(Kind.BAD_DTYPE, message, tensors=[source.id, x.id])
    pairs = list(zip(source.shape, index.shape, strict=False))
    if len(source.visible) != len(reads) or any(_is_longer(count, size) for size, count in pairs):
        raise mismatch("scatter", source, f" by {with_shape(index)}: it needs an element for each index")
    indices = (ir.Position(x.axis) if _is_longer(*pair) else x for x, pair in zip(reads, pairs, strict=True))
    return ir.Load(source.id, tuple(indices), source.dtype)


def _rows(x: Tensor, along: int) -> list[IterDomain]:
    """The axes of `x`, with a real one along the rows that are scanned or sorted."""
    return [new_axis(axis.size) if at == along else axis for at, axis in enumerate(array_domain(x))]


@operator
def scan(b: Builder, x: Tensor, axis: int, combine: Any = "add") -> Tensor:
    """The inclusive scan, in the type of `x`."""
    along, reducer = array_axis(b, x, axis), _combiner(combine)
    if (row := array_domain(x)[along]).is_broadcast and not row.expanded:
        return b.copy(x)
    op = b.op(ir.OpKind.ORDERED, "scan", aligned(x), axis=along, combine=combine)
    return b.add(replace(op, ordered=ir.Scan(along, reducer)), _rows(x, along))


@operator
def argsort(b: Builder, x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    sort = ir.Sort(array_axis(b, x, axis), flag(descending, "descending"))
    op = b.op(ir.OpKind.ORDERED, "argsort", aligned(x), axis=sort.axis, descending=sort.descending)
    return b.add(replace(op, ordered=sort), _rows(x, sort.axis))


@operator
def topk(b: Builder, x: Tensor, k: Any, axis: int = -1, largest: bool = True) -> list[Tensor]:
    """Two siblings, the values and their positions. As in nvFuser, a resize takes the axis down to `k`."""
    sort, count = ir.Sort(array_axis(b, x, axis), flag(largest, "largest")), extent(k, "The k of topk")
    size, outputs = x.shape[sort.axis], _next_ids(b, 2)
    if isinstance(count, Const) and _is_longer(count, size):
        found = plural(int(format_extent(size)), "element")
        raise mismatch(f"take the top {count.value} of", x, f": axis {sort.axis} has {found}")
    attributes = {"k": count, "axis": sort.axis, "largest": sort.descending}
    op = ir.Op(ir.OpKind.ORDERED, "topk", outputs, (aligned(x),), attributes=attributes, ordered=sort)
    enough = (fold("max", fold("sub", count, size), ZERO), ZERO, "the k of a topk and the size of its axis")
    for _ in outputs:
        editor = b.editor(_rows(x, sort.axis))
        logical = list(editor.axes)
        logical[sort.axis] = editor.resize(logical[sort.axis], ZERO, fold("sub", count, size))
        editor.update(logical[sort.axis], extent=count, kind=AxisKind.ITERATION)
        result = b.add_view(op, editor, logical)
        b.state = b.state.with_tensors(result.with_provenance(agreements=(enough,)))
    return [b.state[id_] for id_ in outputs]
