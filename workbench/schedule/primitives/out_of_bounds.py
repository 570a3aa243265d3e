"""The step that says what a load does where its index is out of bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from workbench.arith.expr import Expr, find
from workbench.diagnostics import Kind, plural, refusal
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode, TensorId, with_policy
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor


def computed_axes(state: State, load: Load) -> list[int]:
    """Those along which the index is not in bounds by construction."""
    domain = state[load.tensor].domain(state[load.tensor].visible)
    return [k for k, axis in enumerate(domain) if not load.is_in_step(k, axis.is_broadcast)]


def computed_loads(state: State, reader: Tensor, of: TensorId | None = None) -> list[Load]:
    """The loads that a policy applies to, in the order written."""
    loads = reader.op.loads if reader.op else ()
    return [load for load in loads if of in (None, load.tensor) and computed_axes(state, load)]


def computed_reads(state: State, reader: Tensor, of: TensorId | None = None) -> list[Load | BoundsCheck]:
    """Those loads, and then, unless they are `of` one tensor, each tested index of an inlined one."""
    inlined = find(BoundsCheck, *reader.op.expressions) if reader.op and of is None else []
    return [*computed_loads(state, reader, of), *inlined]


def choices(
    state: State, reader: Tensor, read: Load | BoundsCheck, policies: Iterable[OutOfBoundsMode]
) -> tuple[OutOfBounds, ...]:
    """A step for each policy, of this read alone."""
    if isinstance(read, BoundsCheck) and not read.is_adjustable:
        return ()
    of = read.tensor if isinstance(read, Load) else None
    number = computed_reads(state, reader, of).index(read)
    return tuple(OutOfBounds(reader.id, policy, of, 0, number) for policy in policies)


@dataclass(frozen=True, slots=True)
class OutOfBounds(Step):
    """Set the policy of `tensor`'s computed loads: all, or those `of` one tensor, or number `load`."""

    kind = "out_of_bounds"
    defines = True
    tensor: TensorId
    policy: OutOfBoundsMode
    of: TensorId | None = None
    value: bool | int | float = 0
    load: int | None = None

    def apply(self, state: State) -> State:
        reader = state[self.tensor]
        chosen = self._chosen(state, reader)
        fixed = [read for read in chosen if isinstance(read, BoundsCheck) and not read.is_adjustable]
        if fixed and {self.policy, *(read.policy for read in fixed)} != {OutOfBoundsMode.ERROR}:
            message = (
                f"{fixed[0].label} was inlined into {reader.name} along with its policy. "
                "Undo that, and set the policy first; or pick another tensor's loads with `of`."
            )
            raise refusal(Kind.NO_SUCH_LOAD, message, tensors=[reader.id])
        assert reader.op
        done: dict[Expr, Expr] = {}

        # A load is known by what it was before the loads in its index changed, so `rewrite` will not do.
        def visit(expr: Expr) -> Expr:
            if expr not in done:
                new = expr.with_children(tuple(map(visit, expr.children)))
                if isinstance(new, Load | BoundsCheck) and expr in chosen:
                    new = with_policy(new, self.policy, self.value)
                done[expr] = new
            return done[expr]

        epilogue = reader.op.epilogue and visit(reader.op.epilogue)
        op = replace(reader.op, values=tuple(map(visit, reader.op.values)), epilogue=epilogue)
        return state.with_tensors(*(replace(state[output], op=op) for output in op.outputs))

    def _chosen(self, state: State, reader: Tensor) -> list[Load | BoundsCheck]:
        source = "any tensor" if self.of is None else state[self.of].name
        if not (loads := computed_reads(state, reader, self.of)):
            others = [t for t in state.live if computed_reads(state, t, self.of)]
            advice = (
                f"Set the policy on {', '.join(t.name for t in others[:5])}."
                if others
                else "Nor does any other."
            )
            message = f"{reader.name} does not read {source} at a computed index. {advice}"
            fixes = [replace(self, tensor=other.id) for other in others[:5]]
            raise refusal(Kind.NO_SUCH_LOAD, message, tensors=[reader.id], fixes=fixes)
        if self.load is None:
            return loads
        if not 0 <= self.load < len(loads):
            message = (
                f"{reader.name} has no load {self.load}: it has {plural(len(loads), 'computed load')} "
                f"of {source}, counted from 0."
            )
            raise refusal(Kind.NO_SUCH_LOAD, message, tensors=[reader.id])
        return [loads[self.load]]

    def format_arguments(self, state: State) -> dict[str, str]:
        """The value is written exactly when it is used, even if it is the default."""
        arguments = Step.format_arguments(self, state)
        value = {"value": f"value={format_argument(state, self.value)}"}
        arguments.pop("value", None)
        load = {"load": arguments.pop("load")} if "load" in arguments else {}
        return arguments | (value if self.policy is OutOfBoundsMode.FILL else {}) | load
