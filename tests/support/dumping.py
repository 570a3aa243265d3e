"""Prints a fusion in the form of nvFuser's dumps, in today's spelling or the older one."""

from workbench.analysis.inlining.best_effort_replay import max_producer_position
from workbench.arith.expr import Call, Const, Symbol, as_int, walk
from workbench.ir.op import Load, Mapped, OpKind
from workbench.ir.transforms import Merge, Split

TYPES = {"float32": "float", "float64": "double", "float16": "__half", "bfloat16": "__bfloat", "bool": "bool"}
PARALLEL = {"Serial": "S", "Vectorize": "V", "Unroll": "UR", "Unswitch": "US"}
INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
REDUCERS = {"sum": "add", "prod": "mul", "max": "fmax", "min": "fmin"}


def dump(fusion, *, old=False, transforms=True):
    return _Printer(fusion._state, old).text(transforms)


class _Printer:
    def __init__(self, state, old):
        self.state, self.old = state, old

    def text(self, transforms):
        state = self.state
        ends = [[f"  {self.listed(state[id_])}" for id_ in ids] for ids in (state.inputs, state.outputs)]
        lines = ["Inputs:", *ends[0], "Outputs:", *ends[1], "", "%kernel {"]
        lines += [f"{self.view(t)}\n   = {self.call(t)}" for t in state.live if t.op]
        lines += ["", "TransformPrinter : ", *map(self.domains, state.live)] if transforms else []
        return "\n".join([*lines, "}", ""])

    def listed(self, tensor):
        return self.view(tensor) + (f", {TYPES[tensor.dtype]}" if self.old else "")

    def view(self, tensor):
        axes, head = self.axes(tensor, tensor.loop), f"T{tensor.id}_{self.state.memory(tensor)[0]}"
        text = f"{head}[ {axes or 0} ]" if self.old else f"{head}_{TYPES[tensor.dtype]}[{axes}]"
        produced = max_producer_position(self.state, tensor)
        positions = {"ca_pos": tensor.inline_position, "produce_pos": produced}
        return text + "".join(f" {name}( {value} )" for name, value in positions.items() if value)

    def axes(self, tensor, axes, between=", "):
        return between.join(self.axis(tensor, tensor.axes[axis]) for axis in axes)

    def axis(self, tensor, axis):
        kind = {"B": "blockIdx.", "T": "threadIdx."}.get(axis.parallel[0], "")
        parallel = PARALLEL.get(axis.parallel) or kind + axis.parallel[-1]
        expanded = f" ex {self.scalar(axis.expanded)}" if axis.expanded else ""
        extent = self.unfolded(tensor, axis.id) if self.old else self.scalar(axis.extent)
        return f"{axis.kind[0]}{parallel}{axis.id}{{{extent}{expanded}}}{'rf' * axis.is_rfactor}"

    def unfolded(self, tensor, axis):
        match tensor.definitions.get(axis) if axis not in tensor.logical else None:
            case Merge(outer, inner, _):
                return f"( {self.unfolded(tensor, outer)} * {self.unfolded(tensor, inner)} )"
            case Split(source, outer, _, factor, is_inner) if (axis == outer) == is_inner:
                return f"( ceilDiv({self.unfolded(tensor, source)}, {self.scalar(factor)}) )"
        return self.scalar(tensor.axes[axis].extent)

    def scalar(self, value):
        if isinstance(value, Symbol):
            return value.name
        if isinstance(value, Const):
            return f"double({value.value})" if value.dtype.is_float else str(value.value)
        a, b = map(self.scalar, value.args)
        if value.function == "mul" and not self.old and "1" in (a, b):
            return a if b == "1" else b
        return f"( {a} {INFIX[value.function]} {b} )" if value.function in INFIX else f"( ceilDiv({a}, {b}) )"

    def operand(self, value):
        return self.view(self.state[value.tensor]) if isinstance(value, Load) else self.scalar(value)

    def call(self, tensor):
        op = tensor.op
        [value], load = op.values, op.loads[0]
        source = self.operand(load)
        if op.reducer:
            start = {"sum": 0, "prod": 1, "max": "-inf", "min": "inf"}[op.reducer]
            options = f"op = {REDUCERS[op.reducer]}, initial value = float({start}), allreduce = false"
            return f"reduction( {source}, {options} )"
        if op.kind in (OpKind.BROADCAST, OpKind.SQUEEZE):
            flags = [Mapped(place) not in load.indices for place in range(len(tensor.root))]
            flags = [as_int(index) == 0 for index in load.indices] if op.kind is OpKind.SQUEEZE else flags
            shown = "" if self.old else f", flags = {{{', '.join(map(str, flags)).lower()}}}"
            return f"{op.kind}( {source}{shown} )"
        if op.kind is OpKind.RESHAPE:
            return f"{'view' if self.old else 'reshape'}( {source} )"
        if op.kind is OpKind.SET:
            is_copy = tensor.root == tensor.logical
            return f"{source};" if self.old and is_copy else f"Set{'.Permute' * (not is_copy)}( {source} )"
        if op.name in INFIX:
            return f"{self.operand(value.args[0])}\n   {INFIX[op.name]} {self.operand(value.args[1])};"
        if op.name in ("maximum", "minimum"):
            return f"f{op.name[:3]}({self.operand(value.args[0])}\n  , {self.operand(value.args[1])});"
        assert all(isinstance(part, Call | Const | Mapped) or part == load for part in walk(value)), op.name
        return (
            f"-{source};" if op.name == "neg" else f"{op.name}{'f' * (op.name in ('exp', 'tanh'))}({source});"
        )

    def domains(self, tensor):
        names = ("root", "rfactor", "leaf") if self.old else ("root", "logical", "loop")
        has_root, lines = tensor.root != tensor.logical, [self.view(tensor)]

        def listed(name, axes):
            return f" {name} domain : ({self.axes(tensor, axes, ',')})"

        lines += [listed(names[0], tensor.root)] if has_root or self.old else []
        lines += [self.transform(tensor, transform) for transform in tensor.history(tensor.logical)]
        lines += [listed(names[1], tensor.logical)] if has_root or not self.old else []
        lines += [listed("allocation", tensor.allocation)] if tensor.allocation else []
        lines += [f" contiguity: {' '.join('t' * len(tensor.logical))}"]
        lines += [self.transform(tensor, t) for t in tensor.history(tensor.loop, since=tensor.logical)]
        return "\n".join([*lines, listed(names[2], tensor.loop)])

    def transform(self, tensor, made):
        inputs, outputs = self.axes(tensor, made.inputs, " and "), self.axes(tensor, made.outputs)
        if isinstance(made, Merge):
            return f"  Merge: {inputs} -> {outputs}"
        name, offsets = (
            "Split" if made.factor_is_inner else "Outer split",
            ", start offset: 0, stop offset: 0",
        )
        return f"  {name}: {inputs} by factor {self.scalar(made.factor)} -> {outputs}{offsets * self.old}"
