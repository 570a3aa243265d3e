"""Derive one access: the element at each point of the loops, its address, and the predicates around it.

>>> from workbench.arith.printer import format_expr
>>> f = wb.Fusion()
>>> y = f.output(wb.neg(f.input("x", ("N",)))).split(0, 4)
>>> found = derive(f._state, f._binding(()), y._ir)
>>> format_expr(found.address), [format_expr(each.condition) for each in found.predicates]
('i2 * 4 + i3', ['i2 * 4 + i3 < N'])
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import dropwhile

from workbench.arith.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Call,
    Const,
    Expr,
    IndexVar,
    Symbol,
    Var,
    all_of,
    call,
    conjuncts,
    find,
    rewrite,
    substitute,
    walk,
)
from workbench.arith.interval import can_prove
from workbench.arith.prover import is_static
from workbench.arith.simplify import simplify
from workbench.arith.worst_case import WorstCase, worst_case
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.ids import AxisId
from workbench.ir.addressing import Addressing
from workbench.ir.domain import IterDomain, ParallelType
from workbench.ir.op import BoundsCheck, Current, Load, OutOfBoundsMode, Update, clamped
from workbench.ir.python_syntax import handle
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.ir.transforms import Merge, Split
from workbench.lower.binding import Binding, offset
from workbench.lower.derivation.copies import copy_notes, iteration
from workbench.lower.derivation.distribution import device_notes, grouping_notes
from workbench.lower.derivation.model import AxisIndex, Derivation, Predicate, Tile
from workbench.lower.derivation.setting import NeedsSizesError, Setting, Window, setting_of
from workbench.lower.derivation.walk import Walk
from workbench.lower.derivation.windows import symbolic_setting
from workbench.lower.emit.dependence import Read
from workbench.lower.emit.sync_analysis import find_writer
from workbench.lower.plan.allocation import holds_whole_region, spanned_loops
from workbench.lower.plan.buffer_layout import buffer_layout, has_own_path, transposed_tile
from workbench.lower.plan.circular_buffer import pipeline_of
from workbench.lower.plan.indexing import KnownIndices
from workbench.ops.random import draws

_VERSIONED = ParallelType.UNSWITCH, ParallelType.UNROLL


def derive(
    state: State, binding: Binding, tensor: Tensor, consumer: Tensor | None = None, read: int = 0
) -> Derivation:
    """How a tensor is written, or one of a consumer's reads of it. Sizes are symbols where they can be."""
    _require_access(state, tensor, consumer, read)
    owner = consumer or tensor
    try:
        setting = symbolic_setting(state, binding, owner.id)
        return access(Walk(setting, setting.nest.stage_of[owner.id]), tensor, consumer, read)
    except NeedsSizesError as error:
        reason = str(error)
    except Error as error:
        reason = f"lowering fails at other sizes: {error.diagnostic.message.rstrip('.')}"
    setting = setting_of(state, binding, owner, is_symbolic=False)
    found = access(Walk(setting, setting.nest.stage_of[owner.id]), tensor, consumer, read)
    return replace(found, fixed_because=reason if binding.values else None)


def _require_access(state: State, tensor: Tensor, consumer: Tensor | None, read: int) -> None:
    owner, readers = consumer or tensor, ", ".join(state[id_].name for id_ in tensor.consumers) or "nothing"
    if consumer and not consumer.loads_of(tensor.id):
        message = f"{consumer.name} does not read {tensor.name}, which is read by {readers}."
        raise refusal(Kind.BAD_ARGUMENT, message, tensors=[tensor.id, consumer.id])
    if owner.is_input:
        message = (
            f"{tensor.name} is an input, so no loop writes it. To see how it is read, name a consumer: it "
            f"is read by {readers}."
        )
        raise refusal(Kind.NOT_COMPUTED, message, tensors=[tensor.id])
    if owner not in state.live:
        message = (
            f"{owner.name} has no indices, because no output needs it. Make it an output with "
            f"f.output({handle(owner.name)})."
        )
        raise refusal(Kind.NOT_COMPUTED, message, tensors=[owner.id])
    count = len(consumer.loads_of(tensor.id)) if consumer else 1
    if not 0 <= read < count:
        what = (
            f"{owner.name} has {plural(count, 'read')} of {tensor.name}"
            if consumer
            else "`read` applies only when a consumer is given"
        )
        raise refusal(Kind.BAD_ARGUMENT, f"There is no read {read}. {what}, and reads are numbered from 0.")


def access(path: Walk, tensor: Tensor, consumer: Tensor | None, read: int) -> Derivation:
    """The derivation along one walk, which is the consumer's if there is one."""
    setting = path.setting
    found = Derivation(tensor, consumer, path.loops, list(path.rows()), path.element, sizes=setting.sizes)
    found.predicates, found.dropped = list(path.kept), list(path.dropped)
    found.repeats = path.repeats
    if consumer:
        _add_read(found, path, consumer.loads_of(tensor.id)[read])
    elif update := path.stage.op.update:
        _add_store(found, path, update)
    if setting.state.memory(tensor) is Memory.GLOBAL and setting.binding.packing(tensor):
        found.address = Addressing(tensor, setting.value).address(found.element)
    elif setting.state.memory(tensor) is Memory.GLOBAL:
        found.address = offset(found.element, setting.strides(tensor))
    elif setting.plan:
        writer = _proven_writer(found, path) if consumer else None
        found.address = setting.plan.storage[tensor.id].cell(found.element, writer).index
    elif has_own_path(tensor, spanned_loops(setting.state, tensor, setting.nest)) or (
        tensor.placement and tensor.domains.is_allocation_transformed
    ):
        raise NeedsSizesError(f"the sizes decide which part of its allocation domain {tensor.name} holds")
    elif tensor.placement and tensor.circular_buffer:
        raise NeedsSizesError(f"the sizes decide how large each slot of {tensor.name} is")
    elif tensor.domains.unlooped:
        raise NeedsSizesError(f"the sizes decide how long the rows in the buffer of {tensor.name} are")
    elif tensor.placement and holds_whole_region(setting.state, setting.nest.stage_of[tensor.id]):
        found.address = _in_window(setting.window(setting.nest.stage_of[tensor.id]), tensor, found.element)
    else:
        found.address = _written(setting, tensor)
        if consumer:
            found.address = simplify(substitute(found.address, _solved_writer(found, path)))
    found.axes += _allocation_rows(found, Addressing(tensor, setting.value))
    found.tile = _tile(found)
    found.notes += [*_notes(found, path), *copy_notes(setting, tensor, consumer)]
    found.notes += device_notes(setting, tensor, consumer)
    found.notes += () if consumer else grouping_notes(setting, tensor)
    return found


def _allocation_rows(found: Derivation, addressing: Addressing) -> list[AxisIndex]:
    """The way from the element to the allocation axes, as far as the loops' own way does not have it."""
    tensor, listed = found.tensor, {row.axis.id for row in found.axes}
    path = addressing.path(dict(zip(tensor.visible, found.element, strict=True)))
    return [
        AxisIndex(tensor.axes[axis], addressing.extent(axis), transform, sources, raw, value)
        for axis, transform, sources, raw, value in path
        if axis not in listed
    ]


def _add_read(found: Derivation, path: Walk, load: Load) -> None:
    """Cross from the consumer's root axes to the producer's logical ones."""
    tensor, setting, element = found.tensor, path.setting, []
    _add_guards(found, path, load)
    for place, axis in enumerate(tensor.domain(tensor.visible)):
        index, size = load.indices[place], setting.value(axis.size)
        raw, is_in_step = path.in_loop_indices(index), load.is_in_step(place, axis.is_broadcast)
        value = simplify(raw)
        if not is_in_step:
            value = _bounded(found, value, axis, size, load.policy)
        element.append(ZERO if axis.is_broadcast else value)
        via = "broadcast" if axis.is_broadcast else "mapped" if is_in_step else "computed"
        found.axes.append(AxisIndex(axis, size, via, _sources(path, index), raw, element[-1]))
    found.element = tuple(element)
    # An epilogue runs after the reduction's loops, and an update reads what it starts from before them.
    if (load in find(Load, *path.stage.op.values)) == bool(path.stage.op.update):
        _leave_out(found, {path.setting.variable(loop) for loop in path.stage.reduction_loops})
    else:
        _leave_out(found, {loop.index for loop in path.copying.values()})


def _leave_out(found: Derivation, over: set[Expr]) -> None:
    """Drop the loops with these indices, which do not enclose the access, and all that depends on them."""
    found.loops = [loop for loop in found.loops if loop.index not in over]
    found.axes = [row for row in found.axes if over.isdisjoint(walk(row.raw))]
    for tests in (found.predicates, found.dropped):
        tests[:] = [each for each in tests if over.isdisjoint(walk(each.condition))]


def _add_store(found: Derivation, path: Walk, update: Update) -> None:
    """The element that one step of an update stores."""
    tensor, outputs, element = found.tensor, path.stage.op.outputs, list(found.element)
    _leave_out(found, {loop.index for loop in path.copying.values()})

    def as_load(part: Expr) -> Expr:
        return Load(outputs[part.output], part.indices, part.dtype) if isinstance(part, Current) else part

    for place, axis in enumerate(tensor.domain(tensor.visible)):
        if axis.id in tensor.domains.unlooped:
            index, size = rewrite(update.target.indices[place], as_load), path.setting.value(axis.size)
            raw = path.in_loop_indices(index)
            element[place] = _bounded(found, simplify(raw), axis, size, OutOfBoundsMode.ERROR)
            found.axes.append(AxisIndex(axis, size, "computed", _sources(path, index), raw, element[place]))
    found.element = tuple(element)


def _sources(path: Walk, index: Expr) -> tuple[AxisId, ...]:
    """The root axes that an index is computed from."""
    places = (getattr(part, "axis", None) for part in walk(index) if not part.children)
    return tuple(path.stage.tensor.root[at] for at in places if at is not None)


def _add_guards(found: Derivation, path: Walk, load: Load) -> None:
    """The conditions of each `where` that the load stands under. A pad's are those of its resizes."""
    sides = [
        [path.in_loop_indices(test) for test in side] for side in _guards(path.stage.op.expressions, load)
    ]
    if any(not _is_index(test) for side in sides for test in side):
        found.notes.append(
            "The read is also skipped where a data-dependent condition selects the other branch of a where."
        )
    either = [all_of(filter(_is_index, side)) for side in sides]
    guard = TRUE if TRUE in either else reduce(lambda a, b: call("or", a, b), dict.fromkeys(either))
    tests = {simplify(test): test for test in conjuncts(guard)}
    for each in path.resize_tests():
        if (key := simplify(each.condition)) != TRUE and key in tests:
            del tests[key]
            found.predicates.append(each)
        else:
            found.dropped.append(replace(each, reason="the resize adds no padding on this side"))
    reason = "the formula reads it only where this condition holds"
    found.predicates += [Predicate(test, None, None, reason) for key, test in tests.items() if key != TRUE]


def _guards(formulas: Sequence[Expr], load: Load) -> Iterator[tuple[Expr, ...]]:
    """The conditions around each use of a load."""
    pending: list[tuple[Expr, tuple[Expr, ...]]] = [(formula, ()) for formula in formulas]
    seen = set(pending)
    for expr, guard in pending:  # which grows
        guards = [guard] * len(expr.children)
        if expr == load:
            yield guard
        elif isinstance(expr, Call) and expr.function == "where":
            guards[1:] = (*guard, *conjuncts(expr.args[0])), (*guard, call("not", expr.args[0]))
        elif isinstance(expr, BoundsCheck) and expr.fill is not None:
            guards[0] = *guard, *conjuncts(expr.is_inside)
        inner = [pair for pair in zip(expr.children, guards, strict=True) if pair not in seen]
        seen.update(inner)
        pending += inner


def _is_index(expr: Expr) -> bool:
    """Whether it is integer arithmetic on loop variables and sizes, with no data."""
    kinds = Call | Const | Var | IndexVar | Symbol
    return all(isinstance(part, kinds) and not part.dtype.is_float for part in walk(expr))


def _bounded(found: Derivation, index: Expr, axis: IterDomain, size: Expr, policy: OutOfBoundsMode) -> Expr:
    """Add the tests of a computed index, and return the index that is read."""
    is_inside = True
    for test in (index >= 0, index < size):
        tests, is_proved = found.dropped, _is_index(index) and can_prove(test)
        if is_proved:
            reason = "the computed index is never out of bounds on this side"
        elif policy is OutOfBoundsMode.CLAMP:
            reason, is_inside = "the index is clamped instead", False
        elif policy is OutOfBoundsMode.FILL:
            tests, reason = (
                found.predicates,
                "the index is computed, and an out-of-bounds read returns the fill value",
            )
        elif _is_index(index):
            reason = "lowering proves this at the sizes of each call, and refuses the call otherwise"
        elif policy is OutOfBoundsMode.PROMISE:
            reason = 'the "promise" policy assumes this, and only the checker verifies it'
        else:
            tests, reason = (
                found.predicates,
                "the index comes from data, and the run fails if it is out of bounds",
            )
        tests.append(Predicate(test, axis, None, reason))
    return index if is_inside else simplify(clamped(index, size))


def _in_window(window: Window, tensor: Tensor, element: Sequence[Expr]) -> Expr:
    """The cell of an element in a buffer that holds one region."""
    address: Expr = ZERO
    for axis in (axis for axis in tensor.in_memory if axis in tensor.visible):
        place = element[tensor.visible.index(axis)] - window.starts[axis]
        address = address * window.extents.extent(axis) + place
    return simplify(address)


def _written(setting: Setting, tensor: Tensor) -> Expr:
    """The cell of a buffer on chip that an iteration writes, as `allocate` lays the buffer out."""
    state, stage = setting.state, setting.nest.stage_of[tensor.id]
    variables = {loop.var: setting.variable(loop) for loop in stage.loops}
    kept, sizes = spanned_loops(state, tensor, setting.nest), setting.window(stage).extents
    tile = transposed_tile(state, tensor) if state.memory(tensor) is Memory.SHARED else None
    if tile or tensor.domains.is_allocation_chosen:
        history = tensor.history(kept, since=(*tensor.logical, *(tile.inputs if tile else ())))
        measured = (*kept, *(t.inner for t in history if isinstance(t, Split | Merge)))
        measured += tuple(t.merged for t in history if isinstance(t, Merge))
        extents = (sizes.extent(setting.space.promotion.promoted(x) if x in kept else x) for x in measured)
        if any(isinstance(t, Merge) for t in history) and find(Symbol, *extents):
            raise NeedsSizesError(
                f"the sizes decide where the merged loops of {tensor.name} are in its allocation order"
            )
    pipeline = pipeline_of(state, stage, setting.nest)
    address = iteration(setting, pipeline) % pipeline.options.stages if pipeline else ZERO
    for dimension in buffer_layout(tensor, kept, sizes, tile)[0]:
        index = substitute(dimension.index, variables)
        address = address * (index.extent if isinstance(index, IndexVar) else dimension.extent) + index
    return simplify(address)


def _solved_writer(found: Derivation, path: Walk) -> Mapping[Expr, Expr]:
    """The producer's iteration that wrote the element. The way to it is added to the derivation's axes."""
    setting, tensor = path.setting, found.tensor
    producer = Walk(setting, stage := setting.nest.stage_of[tensor.id])
    wanted = dict.fromkeys(stage.tensor.logical, ZERO + 0)
    for axis, index in zip(stage.tensor.visible, found.element, strict=True):
        wanted[axis] = simplify(index - producer.window.starts.get(axis, ZERO))
    shared = setting.nest.loops_around(stage)[: setting.nest.shared_depth(stage, path.stage)]
    known = KnownIndices(setting.space, {} if stage.attach_loops or path.stage.attach_loops else path.indices)
    for prefer_known in (True, False):  # the consumer's own indices are plainer, if they give the element
        derived = stage.index_map.retrace(wanted, producer.window.extents, known, prefer_known)
        writer = {
            setting.variable(loop): derived[node].value
            for loop, node in zip(stage.loops, stage.index_map.loops, strict=True)
            if loop.parallel.is_launch or loop not in shared
        }
        if tuple(simplify(substitute(index, writer)) for index in producer.element) == found.element:
            break
    on_way = (node for node, index in derived.items() if index.step and True not in stage.is_reduced(node))
    found.axes += [producer.row(node, derived[node], producer.window.extents) for node in on_way]
    return writer


def _proven_writer(found: Derivation, path: Walk) -> Mapping[Var, Expr]:
    plan, stage = path.setting.plan, path.stage
    assert plan
    known = KnownIndices(plan.space, {} if stage.attach_loops else path.indices)
    premise = all_of(filter(is_static, (each.condition for each in found.predicates)))
    read = Read(plan, stage, known, found.tensor, found.element, premise)
    return find_writer(read)[0] if all(map(is_static, found.element)) else read.guess(())


def _tile(found: Derivation) -> Tile | None:
    serial = (loop for loop in found.loops if not loop.parallel.is_launch)
    if not (loops := tuple(dropwhile(lambda loop: loop.parallel not in _VERSIONED, serial))):
        return None
    over = [loop.index for loop in loops]
    return Tile(loops, tuple((each, _hoisted(each.condition, over)) for each in found.predicates))


def _hoisted(test: Expr, over: Sequence[Expr]) -> WorstCase | None:
    if not _is_index(test):
        return None
    return WorstCase(test, {}, {}) if set(over).isdisjoint(walk(test)) else worst_case(test, over)


def _notes(found: Derivation, path: Walk) -> Iterator[str]:
    stage, tensor = path.stage, found.tensor
    name = (found.consumer or tensor).name
    if stage.op.reducer and not found.consumer:
        yield (
            f"{name} is a reduction: each iteration that passes the predicate adds one term, and the result "
            "is stored once."
        )
    if (update := stage.op.update) and not found.consumer:
        skips = "" if update.condition == TRUE else " A step whose condition fails stores nothing."
        yield (
            f"This is the index at which one step of the update stores, after all of {name} has been "
            f"initialized.{skips}"
        )
    elif stage.op.ordered and not update:
        along = ", ".join(axis.name for axis in stage.tensor.domain(stage.tensor.constrained))
        yield f"The loops of {name} run twice: to gather whole rows along {along}, and to store the results."
    if draws(*stage.op.expressions) and not found.consumer:
        yield f"The random numbers of {name} come from each element's row-major index, not from these loops."
    if alias := path.setting.state.alias_of(tensor.id):
        new, old = (path.setting.state[id_].name for id_ in (alias.output, alias.input))
        yield f"{new} overwrites {old} in place, so each element must be read before it is written."
    if found.repeats:
        axes = ", ".join(row.axis.name for row in found.repeats)
        yield (
            f"{name} does not vary along {axes}, so each iteration along those axes recomputes the same "
            "elements."
        )
    splits = (step.transform for step in stage.index_map.steps)
    if any(isinstance(split, Split) and path.window.extents.last_tile(split) for split in splits):
        yield "The last tile is shifted inwards, so it recomputes some elements of the previous tile."
    if not path.setting.plan and (placed := tensor if tensor.placement else stage.tensor).placement:
        yield (
            f"The region of {placed.name} has this shape at large sizes. At small sizes, the kernel "
            "computes a smaller region."
        )
    for each, case in found.tile.cases if found.tile else ():
        if case and case.ends and simplify(case.test) == FALSE:
            what = f"the predicate of {each.axis.name}" if each.axis else "one of the predicates"
            yield (
                f"No whole tile is guaranteed to pass {what}, so the kernel leaves it inside the unswitched "
                "loop and hoists the others."
            )
    if path.setting.state.memory(tensor) is Memory.GLOBAL and path.setting.binding.packing(tensor):
        names = ", ".join(axis.name for axis in tensor.domain(tensor.allocation_domain))
        yield f"The address is that of a dense buffer over the allocation domain of {tensor.name}: {names}."
        return
    is_dense = tensor.id not in dict(path.setting.binding.input_strides)
    if tensor.is_input and tensor.noncontiguous and is_dense and found.address not in (ZERO, ONE):
        yield (
            f"{tensor.name} is not declared contiguous. The strides shown are those of the dense array that "
            "this call passes."
        )
    if not is_dense and found.sizes:
        strides = list(path.setting.binding.strides(tensor))
        yield (
            f"{tensor.name} has the strides {strides} in this call. A non-contiguous stride is shown as a "
            "number, not as a formula of the sizes."
        )
