"""A whole state as nvFuser prints it: each kernel's inputs, outputs and statements, and its transforms."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import assert_never

from workbench.analysis.dataflow import in_use
from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.analysis.segments import Segment, parts_between_cuts, segments
from workbench.arith.expr import Number, Symbol, find
from workbench.ids import AxisId, TensorId
from workbench.ir.load_store import CircularBufferOptions, safe_pending
from workbench.ir.numbering import PrintedTensor, as_input, read_view
from workbench.ir.state import State, per_state
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Additional, Merge, Resize, Split, Swizzle, Tail, Transform
from workbench.ir_text import spellings
from workbench.ir_text.scalars import Scalars
from workbench.ir_text.statements import Statement, type_name


def ir_text(state: State, transforms: bool = False) -> str:
    """The text of `Fusion::printMath`, or with `transforms` that of `Fusion::print`."""
    scalars = Scalars(state)
    if not parts_between_cuts(state):
        computed = [tensor.id for tensor in in_use(state) if tensor.op]
        return _Kernel(state, scalars, computed, state.inputs, state.outputs).text(transforms)
    parts = segments(state)
    inputs = [_inputs_of(state, segment) for segment in parts]
    read = {item for items in inputs for item in items}
    inputs[0] += (item for item in state.inputs if item not in read)
    kernels = [_Kernel(state, scalars, x.tensors, inputs[x.number], x.outputs) for x in parts]
    return "\n".join([_overview(state, kernels), *(kernel.text(transforms) for kernel in kernels)])


def _inputs_of(state: State, segment: Segment) -> list[TensorId | Symbol]:
    ops = (state[id_].op for id_ in segment.tensors)
    symbols = find(Symbol, *(formula for op in ops if op for formula in op.expressions))
    return [*segment.inputs, *(symbol for symbol in symbols if symbol in state.inputs)]


def _overview(state: State, kernels: Sequence[_Kernel]) -> str:
    """nvFuser's list of segments, without their ops. A comment has the order of the whole fusion's ends."""
    numbers = {id_: k.numbers[id_] for k in kernels for id_ in k.outputs}
    # A tensor goes by the number under which it is read, unless an earlier one in the list has that too.
    numbers |= {id_: k.numbers[id_] for k in kernels for id_ in k.inputs if not isinstance(id_, Symbol)}
    numbers = _distinct(numbers, max(n for k in kernels for n in k.numbers.values()))
    names: dict[TensorId | Symbol, str] = {id_: f"T{number}" for id_, number in numbers.items()}
    names |= {x: kernels[0].scalars.operand(x) for x in state.inputs if isinstance(x, Symbol)}
    inputs, outputs = (", ".join(names[item] for item in items) for items in (state.inputs, state.outputs))
    lines = ["Segmented_Fusion{", f"// The fusion takes ({inputs}) and gives ({outputs})."]
    for segment, kernel in zip(segments(state), kernels, strict=True):
        scheduler = None if segment.group is None else state.groups[segment.group].scheduler
        lines += [f"g{{({scheduler})" if scheduler else "g{"]
        for title, items in (("inputs:", kernel.inputs), ("outputs:", kernel.outputs)):
            lines += [title, *(f"  {kernel.array(item, names[item])}" for item in items)]
        lines += ["}"]
    return "\n".join([*lines, "} //Segmented_Fusion", ""])


class _Kernel:
    """The text of some tensors, and of what they read."""

    def __init__(
        self,
        state: State,
        scalars: Scalars,
        computed: Sequence[TensorId],
        inputs: Sequence[TensorId | Symbol],
        outputs: Sequence[TensorId],
    ) -> None:
        self.state, self.scalars, self.inputs, self.outputs = state, scalars, inputs, outputs
        self.order = self._in_order(computed)
        self.computed = [id_ for id_ in self.order if id_ not in inputs]
        names = {state[id_].name for id_ in computed}
        as_read = {each.name: each for each in state.printed_reads if each.read_by in names}
        self.tensors = {id_: state[id_] for id_ in self.computed}
        self.printed: dict[TensorId, PrintedTensor] = {}
        for source in (state[item] for item in inputs if not isinstance(item, Symbol)):
            if printed := as_read.get(source.name):
                self.tensors[source.id] = read_view(source, printed, state.next_axis)
                self.printed[source.id] = printed
            else:
                self.tensors[source.id] = source if source.is_input else as_input(source)
        for tensor in self.tensors.values():
            if printed := state.printed.get((tensor.name, None)):
                self.printed.setdefault(tensor.id, printed)
        self.numbers = self._numbers()
        self.views = {id_: self._view(tensor) for id_, tensor in self.tensors.items()}

    def text(self, transforms: bool) -> str:
        ends = f"Inputs:\n{self._listed(self.inputs)}Outputs:\n{self._listed(self.outputs)}\n"
        if not transforms:
            return f"{ends}%kernel_math {{\n{self.statements()}}} // %kernel_math \n"
        listed = dict.fromkeys([*self.order, *self.tensors])
        domains = "".join(self._domains(self.tensors[id_]) for id_ in listed)
        body = f"{self.statements()}\nTransformPrinter : \n{domains}{self._sizes()}"
        return f"{ends}%kernel {{\n{body}}} // %kernel\n"

    def array(self, item: TensorId | Symbol, name: str) -> str:
        """An input or an output under this name, with no schedule."""
        if isinstance(item, Symbol):
            return name
        tensor = as_input(self.tensors[item])
        return f"{name}_g_{type_name(self.state, self.state[item])}[{self._axes(tensor, tensor.loop)}]"

    def _sizes(self) -> str:
        """nvFuser's text has no place for the example values of sizes and scalars, so they are a comment."""
        extents = (axis.size for tensor in self.tensors.values() for axis in tensor.axes.values())
        symbols = find(Symbol, *(item for item in self.inputs if isinstance(item, Symbol)), *extents)
        values: dict[str, Number | None] = {}
        for symbol in symbols:  # the kernel's own blockDim.x comes before any on its inputs
            values.setdefault(self.scalars.operand(symbol), self.state.sizes.get(symbol.name))
        known = [f"{name} = {x + 0}" for name, x in values.items() if x is not None and math.isfinite(x)]
        return f"// Sizes: {', '.join(known)};\n" if known else ""

    def statements(self) -> str:
        self.scalars.start_kernel()
        tensors = (self.state[id_] for id_ in self.computed)
        firsts = (tensor for tensor in tensors if tensor.op and tensor.id == tensor.op.outputs[0])
        return "".join([*map(self._statement, firsts), *self._aliases()])

    def _statement(self, tensor: Tensor) -> str:
        """A group of reductions is one statement, which stands in the place of its first."""
        group = [self.state[id_] for id_ in self.state.reduction_group(tensor.id) if id_ in self.tensors]
        if group and group[0].id != tensor.id:
            return ""
        texts = [
            Statement(self.state, x, self.scalars, self.views.__getitem__).text() for x in group or [tensor]
        ]
        if not group:
            return texts[0]
        members = "".join(f"  {x}".replace("\n   =", " =").replace(", allreduce = false", "") for x in texts)
        return f"GroupedReductionOp(\n{members}  allreduce = false )\n"

    def _aliases(self) -> Iterator[str]:
        """nvFuser does not print its aliases, so each is a comment. It counts the whole fusion's ends."""
        state = self.state
        for alias in (alias for alias in state.aliases if alias.output in self.computed):
            output, given = state.outputs.index(alias.output), state.inputs.index(alias.input)
            yield f"// In place: output {output} overwrites input {given}{', hidden' * alias.is_hidden};\n"

    def _operands(self, id_: TensorId) -> tuple[TensorId, ...]:
        """In the order written. The formula of `x > y` is `y < x`."""
        op = self.state[id_].op
        return () if op is None else op.producers[::-1] if op.name in ("gt", "ge") else op.producers

    def _in_order(self, computed: Sequence[TensorId]) -> list[TensorId]:
        """Depth first from the outputs, as nvFuser goes. An op that nothing reads keeps its place."""
        state, own = self.state, set(computed)
        unread: dict[str, list[TensorId]] = defaultdict(list)
        for printed in state.printed.values():
            if printed.precedes and (tensor := state.named(printed.name)) and tensor.id not in own:
                unread[printed.precedes].append(tensor.id)
        order: dict[TensorId, None] = {}
        pending = [id_ for id_ in (*self.outputs, *computed) if id_ in own][::-1]
        while pending:
            tensor = state[pending[-1]]
            outputs = [x for x in state.op_outputs(tensor.id) if x in own or x in tensor.siblings]
            operands = [x for id_ in outputs for x in self._operands(id_)] if tensor.id in own else []
            if missing := [x for x in operands if x not in order]:
                pending += reversed(missing)
                continue
            pending.pop()
            known = {*order, *self.inputs} if tensor.name in unread else set()
            kept = [id_ for id_ in unread.get(tensor.name, ()) if known.issuperset(state[id_].producers)]
            order |= dict.fromkeys([*kept, *(outputs if operands else [tensor.id])])
        return list(order)

    def _numbers(self) -> Mapping[TensorId, int]:
        """A tensor has its printed number, or the one in its name, or its id; failing that, a new one."""
        own = _own_numbers(self.state)
        claims = {id_: printed.number for id_, printed in self.printed.items()}
        claims |= {id_: own[id_] for id_ in self.tensors if id_ not in claims}
        return _distinct(claims, max([0, *own.values(), *(x.number for x in self.state.printed.values())]))

    def _listed(self, items: Iterable[TensorId | Symbol]) -> str:
        def text(item: TensorId | Symbol) -> str:
            if not isinstance(item, Symbol):
                return self.views[item]
            is_plain = item.dtype in spellings.SCALAR_TYPES.values()  # else its letter does not tell its type
            return self.scalars.operand(item) + ("" if is_plain else f", {spellings.TYPE_NAMES[item.dtype]}")

        return "".join(f"  {text(item)}\n" for item in items)

    def _axes(self, tensor: Tensor, axes: Iterable[AxisId], between: str = ", ") -> str:
        """An axis that is declared equal to another has that one's extent, as in nvFuser."""
        pairs = ((x, x if x.twin is None else self.state.axes.get(x.twin, x)) for x in tensor.domain(axes))
        return between.join(replace(x, extent=twin.extent).spelled(self.scalars.size) for x, twin in pairs)

    def _view(self, tensor: Tensor) -> str:
        memory, dtype = self.state.memory(tensor)[0], type_name(self.state, self.state[tensor.id])
        head = f"T{self.numbers[tensor.id]}_{memory}_{dtype}[{self._axes(tensor, tensor.loop)}]"
        head += "".join(f" {name}( {value} )" for name, value in self._positions(tensor) if value)
        mesh = self.state[tensor.id].mesh
        return f"{head} ({mesh})" if mesh else head

    def _positions(self, tensor: Tensor) -> Iterator[tuple[str, int | str]]:
        if tensor.is_input:
            return
        printed = self.printed.get(tensor.id) if self._is_as_printed(tensor) else None
        yield "ca_pos", printed.inline_position if printed else tensor.inline_position
        yield "compute_with", tensor.compute_with_position
        is_unchanged = all(self._is_as_printed(self.tensors[id_]) for id_ in tensor.producers)
        reach = printed.producer_position if printed and is_unchanged else None
        yield "produce_pos", max_producer_position(self.state, tensor) if reach is None else reach
        yield "placed_at", "root" if tensor.ends_kernel and tensor.is_stage else ""
        for name, point in (("placed_at", tensor.placement), ("stored_at", tensor.stored_at)):
            if point:
                yield name, f"T{self.numbers[point.consumer]}, {point.position}"
        if options := tensor.circular_buffer:
            yield "circular_buffer", _buffer_options(options)

    def _is_as_printed(self, tensor: Tensor) -> bool:
        """A tensor that ends a kernel shares no loop here, whatever position nvFuser gave it."""
        printed = self.printed.get(tensor.id)
        if tensor.is_input or printed is None:
            return tensor.is_input
        has_no_position = tensor.is_cut or printed.precedes is not None
        has_its_position = has_no_position or printed.inline_position == tensor.inline_position
        return has_its_position and printed.is_current(tensor)

    def _domains(self, tensor: Tensor) -> str:
        def listed(name: str, axes: Iterable[AxisId]) -> str:
            return f"  {name} domain: ({self._axes(tensor, axes)})\n"

        def made(transforms: Iterable[Transform]) -> str:
            lines = (self._transform(tensor, each) for each in self._as_listed(tensor, transforms))
            return "".join(f"    {line}\n" for line in lines if line)

        parts = [f"{self.views[tensor.id]}\n"]
        if tensor.root != tensor.logical:
            parts += [listed("root", tensor.root), made(tensor.history(tensor.logical))]
        parts.append(listed("logical", tensor.logical))
        if tensor.allocation or (tensor.id in self.printed and self.printed[tensor.id].lists_allocation):
            parts.append(listed("allocation", tensor.allocation_domain))
        letters = " ".join("n" if flag is None else "ft"[flag] for flag in tensor.contiguity)
        parts += [f"  contiguity: {letters}\n", made(tensor.transforms), listed("loop", tensor.loop)]
        return "".join(parts)

    def _as_listed(self, tensor: Tensor, transforms: Iterable[Transform]) -> list[Transform]:
        """In the order of the pasted text, with those of later steps after them."""
        printed = self.printed[tensor.id].transforms if tensor.id in self.printed else ()
        places: dict[int | None, int] = {each.outputs[0]: place for place, each in enumerate(printed)}
        order: dict[Transform, int] = {}
        for each in transforms:
            makers = (order.get(tensor.definitions[x], 0) for x in each.inputs if x in tensor.definitions)
            order[each] = max([places.get(tensor.axes[each.outputs[0]].number, len(places)), *makers])
        return sorted(order, key=order.__getitem__)

    def _transform(self, tensor: Tensor, transform: Transform) -> str:
        inputs, outputs = self._axes(tensor, transform.inputs, " and "), self._axes(tensor, transform.outputs)
        size = self.scalars.size
        match transform:
            case Split(factor=factor, factor_is_inner=is_inner, tail=tail):
                how = "" if tail is Tail.GUARD else f", tail = {tail}"
                name = "Split" if is_inner else "Outer split"
                return f"{name}: {inputs} by factor {size(factor)} -> {outputs}{how}"
            case Merge():
                return f"Merge: {inputs} -> {outputs}"
            case Resize(left=left, right=right):
                return f"Resize: {inputs} by {size(left)} and {size(right)} -> {outputs}"
            case Swizzle(kind=kind):
                sides = (self._axes(tensor, side, " , ") for side in (transform.inputs, transform.outputs))
                return f"{spellings.SWIZZLE_NAMES[kind]}(2D): {' -> '.join(sides)}"
            case Additional():
                return ""
        assert_never(transform)


def _buffer_options(options: CircularBufferOptions) -> str:
    """nvFuser prints nothing of a circular buffer, so these are the workbench's own words."""
    given = {
        "pending": None if options.pending == safe_pending(options.prefetch) else options.pending,
        "warp_specialized": options.warp_specialized,
        "registers": options.registers and "{{{}, {}}}".format(*options.registers),
        "slice_position": options.slice_position,
    }
    named = "".join(f", {name} = {value}" for name, value in given.items() if value is not None)
    return f"{options.stages}, prefetch = {options.prefetch}{named}"


def _distinct(claims: Mapping[TensorId, int], highest: int) -> dict[TensorId, int]:
    """The first tensor that claims a number gets it. The others get new ones, above `highest`."""
    holders, spare = {number: id_ for id_, number in reversed(list(claims.items()))}, count(highest + 1)
    return {id_: number if holders[number] == id_ else next(spare) for id_, number in claims.items()}


@per_state
def _own_numbers(state: State) -> Mapping[TensorId, int]:
    """The numbers of tensors that were never printed. They differ from each other and from printed ones."""
    unprinted = [tensor for tensor in state if (tensor.name, None) not in state.printed]
    taken = {printed.number for printed in state.printed.values()}
    named = {t.id: int(t.name[1:]) for t in unprinted if re.fullmatch(r"T(0|[1-9][0-9]{0,8})", t.name)}
    numbers = {id_: number for id_, number in named.items() if number not in taken}
    taken |= set(numbers.values())
    numbers |= {t.id: t.id for t in unprinted if t.id not in numbers and t.id not in taken}
    spare = count(max([*taken, *numbers.values()], default=0) + 1)
    return numbers | {tensor.id: next(spare) for tensor in unprinted if tensor.id not in numbers}
