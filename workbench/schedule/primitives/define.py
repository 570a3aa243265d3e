"""The steps that say what a fusion computes: its inputs, ops and outputs, and its reads out of bounds."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import is_condition
from workbench.arith.expr import ONE, Expr, Number, Symbol, as_int, find
from workbench.diagnostics import Kind, plural, refusal
from workbench.ids import TensorId
from workbench.ir.domain import AxisKind
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.op import BoundsCheck, Load, OutOfBoundsMode, with_policy
from workbench.ir.python_syntax import TensorRef, format_argument, format_parameters, format_update
from workbench.ir.state import State
from workbench.ir.step import Outcome, Step, TensorStep
from workbench.ir.strides import ArrayLayout
from workbench.ir.tensor import Tensor
from workbench.ir.tensor_domain import TensorDomain
from workbench.ops import OPERATORS
from workbench.ops.arguments import checked_name, extent
from workbench.ops.builder import Builder

FACTORIES = ("full", "iota", "uniform", "normal")  # these need no tensor, so they are methods of the fusion
_signature = cache(inspect.signature)


def with_name(state: State, tensor: TensorId, name: str | None) -> State:
    """Give a tensor the name that the user chose. An automatic name that is in the way moves aside."""
    if name is None:
        return state
    holder = state.named(checked_name(name))
    if holder and holder.id != tensor:
        if holder.is_named:
            message = f"There is already a tensor named {name}. Choose another name."
            raise refusal(Kind.NAME_TAKEN, message, tensors=[holder.id])
        state = state.with_tensors(replace(holder, name=state.free_name(number=holder.id)))
    return state.with_tensors(replace(state[tensor], name=name).with_provenance(is_named=True))


def with_results(state: State, results: Sequence[TensorId], names: Sequence[str | None]) -> Outcome:
    """Name the tensors that a step made, and hand them back to its caller."""
    for tensor, name in zip(results, names, strict=False):
        state = with_name(state, tensor, name)
    return state, tuple(results)


def require_order(order: Sequence[int], count: int, subject: str, *nouns: str, **where: Any) -> None:
    """Refuse an order that is not a permutation of `count` things."""
    if sorted(order) != list(range(count)):
        message = f"{subject} must list its {plural(count, *nouns)} once each, numbered from 0."
        raise refusal(Kind.BAD_ORDER, message, **where)


def contiguity_field(flags: Sequence[bool | None]) -> tuple[bool, ...] | None:
    """nvFuser's flags as `AddInput` holds them. None, which marks a broadcast axis, counts as true."""
    return tuple(flag is not False for flag in flags) if False in flags else None


class AddInput(TensorStep):
    """Add a tensor that each call passes in.

    A size of 1 makes a broadcast axis, as does being listed in `expanded`. The strides may contradict the
    contiguity, since a reproducer may be about just that.

    >>> f = wb.Fusion()
    >>> f.inputs
    []
    >>> x = f.input("x", (1, "N"))
    >>> f.inputs
    [x[bS0{1}, iS1{N}]]
    """

    kind = "input"
    defines = True
    name: str | None
    shape: tuple[Expr, ...]
    dtype: DType = DType.FLOAT32
    order: tuple[int, ...] | None = None  # the axes in memory order, outermost first
    expanded: tuple[int, ...] = ()
    contiguity: tuple[bool, ...] | None = None  # a flag for each axis in `order`; by default all are true
    strides: tuple[int, ...] | None = None  # of the example array, in elements; by default it is dense
    strides_at: tuple[int, ...] | None = None  # the shape that has those strides; others rescale them
    offset: int = 0  # of the example's first element in its storage

    def run(self, state: State) -> Outcome:
        editor, rank = DomainEditor(state.next_axis), len(self.shape)
        label = self.name or "an input"
        if self.order is not None:
            require_order(self.order, rank, f"The order of {label}", "axis", "axes")
        sizes = [extent(size, f"Each size of {label}") for size in self.shape]
        axes = tuple(
            editor.new(ONE, AxisKind.BROADCAST, expanded=None if size == ONE else size)
            if size == ONE or position in self.expanded
            else editor.new(size)
            for position, size in enumerate(sizes)
        )
        allocation = None if self.order is None else tuple(axes[position] for position in self.order)
        id_ = state.next_tensor
        domains = TensorDomain(editor.axes, axes, axes, axes, allocation=allocation)
        tensor = Tensor(id_, state.free_name(), self.dtype, None, domains)
        state = replace(state.with_tensors(tensor), inputs=(*state.inputs, id_))
        return with_results(self.with_layout(state, id_), [id_], [self.name])

    def with_layout(self, state: State, tensor: TensorId) -> State:
        """Give the input that this step declares its contiguity and its example strides."""
        rank, label = len(self.shape), self.name or "an input"
        flags = (True,) * rank if self.contiguity is None else self.contiguity
        if len(flags) != rank:
            message = (
                f"The contiguity of {label} needs a flag for each of its {plural(rank, 'axis', 'axes')}."
            )
            raise refusal(Kind.BAD_STRIDES, message)
        axes = state[tensor].domain(state[tensor].logical)
        declared = zip((axes[at] for at in self.order or range(rank)), flags, strict=True)
        noncontiguous = frozenset(axis.id for axis, flag in declared if not flag and not axis.is_broadcast)
        changed = state[tensor].with_domains(noncontiguous=noncontiguous)
        return state.with_tensors(changed.with_storage(given_layout=self._layout(label)))

    def _layout(self, label: str) -> ArrayLayout | None:
        if self.strides is None:
            return None
        rank, shape = len(self.shape), self.strides_at or ()
        for numbers, what in ((self.strides, "strides"), (shape, "strides_at")):
            if len(numbers) != rank or not all(0 <= number < 2**63 for number in numbers):
                message = (
                    f"`{what}` of {label} needs a number from 0 to 2**63 - 1 for each of its "
                    f"{plural(rank, 'axis', 'axes')}, not {list(numbers)}."
                )
                raise refusal(Kind.BAD_STRIDES, message)
        if not 0 <= self.offset < 2**63:
            raise refusal(Kind.BAD_STRIDES, f"The offset of {label} must be from 0 to 2**63 - 1.")
        return ArrayLayout(shape, self.strides, self.offset).with_expanded(self.expanded)

    @property
    def options(self) -> str:
        """The arguments of `f.input` after the shape, each with its comma."""
        options = f", dtype={self.dtype.value!r}" if self.dtype is not DType.FLOAT32 else ""
        options += f", order={list(self.order)}" if self.order is not None else ""
        options += f", expanded={list(self.expanded)}" if self.expanded else ""
        if self.contiguity is not None or self.strides is not None:
            flags = list(self.contiguity or [True])
            options += f", contiguity={flags[0] if len(set(flags)) == 1 else flags}"
        if self.strides is not None:
            is_declared_shape = self.strides_at == tuple(map(as_int, self.shape))
            options += f", strides={list(self.strides)}"
            options += "" if is_declared_shape else f", strides_at={list(self.strides_at or ())}"
            options += f", offset={self.offset}" if self.offset else ""
        return options

    def format_call(self, state: State) -> str:
        name = self.name or state.free_name()
        return f"f.input({name!r}, {format_argument(state, self.shape)}{self.options})"


class AddScalar(Step):
    """Add a number that each call passes in. In expressions it is `Symbol(name, dtype)`.

    >>> f = wb.Fusion()
    >>> f.inputs
    []
    >>> alpha = f.scalar("alpha")
    >>> f.inputs
    [alpha]
    """

    kind = "scalar"
    defines = True
    name: str
    dtype: DType = DType.FLOAT64

    def apply(self, state: State) -> State:
        if any(isinstance(other, Symbol) and other.name == self.name for other in state.inputs):
            message = f"There is already a scalar named {self.name}. Choose another name."
            raise refusal(Kind.NAME_TAKEN, message)
        return replace(state, inputs=(*state.inputs, Symbol(checked_name(self.name), self.dtype)))

    def summary(self, state: State) -> str:
        return f"{self.name} = f.scalar({self.name!r}, {self.dtype.value!r})"


class OrderInputs(Step):
    """Change the order in which a call passes the inputs. `order` lists their present places.

    >>> f = wb.Fusion()
    >>> x, w = f.input("x", (8,)), f.input("w", (4,))
    >>> f.inputs
    [x[iS0{8}], w[iS1{4}]]
    >>> f.order_inputs([1, 0])
    >>> f.inputs
    [w[iS1{4}], x[iS0{8}]]
    """

    kind = "order_inputs"
    defines = True
    order: tuple[int, ...]

    def apply(self, state: State) -> State:
        require_order(self.order, len(state.inputs), "The order of a fusion", "input")
        return replace(state, inputs=tuple(state.inputs[place] for place in self.order))


class SetSizes(Step):
    """Give example values to symbolic sizes and scalar inputs. A call may still use others.

    >>> f = wb.Fusion()
    >>> x = f.input("x", ("N",))
    >>> f.example_inputs()[0].shape
    (13,)
    >>> f.set_sizes({"N": 5})
    >>> f.example_inputs()[0].shape
    (5,)
    """

    kind = "sizes"
    method = "set_sizes"
    defines = True
    sizes: tuple[tuple[str, Number], ...]

    def apply(self, state: State) -> State:
        return replace(state, sizes={**state.sizes, **dict(self.sizes)})


class RequireSizes(Step):
    """Refuse every call whose sizes do not satisfy these conditions.

    >>> f = wb.Fusion()
    >>> x = f.output(-f.input("x", ("N",)))
    >>> f.require_sizes(x.shape[0] > 1)
    >>> f.run([5], backend="reference")
    Traceback (most recent call last):
    workbench.diagnostics.Error: This fusion is defined only where 1 < N, but here N is 1. ...
    """

    kind = "require_sizes"
    variadic = "conditions"
    defines = True
    conditions: tuple[Expr, ...]

    def apply(self, state: State) -> State:
        for condition in self.conditions:
            if not is_condition(condition):
                message = "require_sizes needs comparisons of sizes, such as wb.eq(x.shape[0] % 4, 0)."
                raise refusal(Kind.BAD_ARGUMENT, message)
        return replace(state, size_conditions=(*state.size_conditions, *self.conditions))


class Define(TensorStep):
    """Call one of `OPERATORS`, and give its results `names`.

    As in nvFuser, it may make more tensors than it returns: the casts and broadcasts of its operands.

    >>> f = wb.Fusion()
    >>> x, w = f.input("x", (8, 16)), f.input("w", (16,))
    >>> [tensor.name for tensor in f.tensors]
    ['x', 'w']
    >>> y = wb.add(x, w, name="y")
    >>> [tensor.name for tensor in f.tensors]
    ['x', 'w', 't2', 'y']
    """

    kind = "define"
    defines = True
    operator: str
    arguments: tuple[Any, ...]  # a tensor is a `TensorRef`, and a list a tuple
    options: tuple[tuple[str, Any], ...] = ()
    names: tuple[str | None, ...] = ()

    def run(self, state: State) -> Outcome:
        if self.operator not in OPERATORS:
            raise refusal(Kind.UNKNOWN_OP, f"There is no op {self.operator!r}.")
        function, builder = OPERATORS[self.operator], Builder(state, self.operator)
        arguments = _resolve(state, self.arguments)
        options = {key: _resolve(state, value) for key, value in self.options}
        try:
            _signature(function).bind(builder, *arguments, **options)
        except TypeError as error:
            raise refusal(Kind.BAD_ARGUMENT, f"Cannot call {self.operator}: {error}.") from None
        made = function(builder, *arguments, **options)
        results = [made.id] if isinstance(made, Tensor) else [tensor.id for tensor in made]
        # An op with nothing to do may hand back its operand, which keeps its name.
        names = [None if id_ in state else name for id_, name in zip(results, self.names, strict=False)]
        return with_results(builder.state, results, names)

    def format_call(self, state: State) -> str:
        arguments = [format_argument(state, argument) for argument in self.arguments]
        if self.operator == "compute":
            shape, formula = self.arguments[:2]
            indices = format_parameters(len(shape), formula, partial(format_argument, state))
            arguments[1] = f"lambda {indices}: {arguments[1]}"
        if self.operator == "update":
            arguments = format_update(state, *self.arguments)
        arguments += [f"{key}={format_argument(state, value)}" for key, value in self.options]
        owner = "f" if self.operator in FACTORIES else "wb"
        return f"{owner}.{self.operator}({', '.join(arguments)})"


def _resolve(state: State, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_resolve(state, item) for item in value)
    return state[value.id] if isinstance(value, TensorRef) else value


class AddOutput(Step):
    """Make a tensor one of the results of a call, and so keep it in global memory.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8,)), name="y")
    >>> f.outputs
    []
    >>> y = f.output(y)
    >>> f.outputs
    [y[iS1{8}]]
    """

    kind = "output"
    on_fusion = True
    defines = True
    tensor: TensorId

    def apply(self, state: State) -> State:
        return replace(state, outputs=(*state.outputs, state[self.tensor].id))


class Rename(Step):
    """Give a tensor another name. An automatic name that is in the way moves aside.

    >>> f = wb.Fusion()
    >>> y = wb.neg(f.input("x", (8,)))
    >>> y
    t1[iS1{8}]
    >>> y.rename("negated")
    negated[iS1{8}]
    """

    kind = "rename"
    defines = True
    tensor: TensorId
    name: str

    def apply(self, state: State) -> State:
        return with_name(state, self.tensor, checked_name(self.name))


class OutOfBounds(Step):
    """Say what a tensor's loads do where a computed index is out of bounds.

    It applies to all such loads, or to those `of` one tensor, or to the one that has the number `load`.

    >>> f = wb.Fusion()
    >>> x, at = f.input("x", (8,)), f.input("at", (4,), dtype="int64")
    >>> y = f.output(wb.compute((4,), lambda i: x[at[i]], name="y"))
    >>> format_argument(f._state, y._ir.op.values[0])
    'x[at[i0]]'
    >>> format_argument(f._state, y.out_of_bounds("clamp")._ir.op.values[0])
    "x.load([at[i0]], 'clamp')"
    """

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
                f"{fixed[0].label} was inlined into {reader.name}, and its out-of-bounds policy can no "
                "longer be changed. Undo the inlining and set the policy first, or select another tensor's "
                "loads with `of`."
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

        op = reader.op.changed(visit)
        return state.with_tensors(*(replace(state[output], op=op) for output in op.outputs))

    def _chosen(self, state: State, reader: Tensor) -> list[Load | BoundsCheck]:
        source = "any tensor" if self.of is None else state[self.of].name
        if not (loads := computed_reads(state, reader, self.of)):
            others = [t for t in state.live if computed_reads(state, t, self.of)][:5]
            names = ", ".join(other.name for other in others)
            advice = f"Set the policy on {names}." if others else "No other tensor does either."
            message = f"{reader.name} does not read {source} at a computed index. {advice}"
            fixes = [replace(self, tensor=other.id) for other in others]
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


def computed_axes(state: State, load: Load) -> list[int]:
    """The axes of a load along which the index is not in bounds by construction."""
    domain = state[load.tensor].domain(state[load.tensor].visible)
    return [k for k, axis in enumerate(domain) if not load.is_in_step(k, axis.is_broadcast)]


def computed_loads(state: State, reader: Tensor, of: TensorId | None = None) -> list[Load]:
    """The loads that an out-of-bounds policy applies to, in the order written."""
    loads = reader.op.loads if reader.op else ()
    return [load for load in loads if of in (None, load.tensor) and computed_axes(state, load)]


def computed_reads(state: State, reader: Tensor, of: TensorId | None = None) -> list[Load | BoundsCheck]:
    """The computed loads and then, unless they are `of` one tensor, the checks that inlined tensors left."""
    inlined = find(BoundsCheck, *reader.op.expressions) if reader.op and of is None else []
    return [*computed_loads(state, reader, of), *inlined]


def choices(
    state: State, reader: Tensor, read: Load | BoundsCheck, policies: Iterable[OutOfBoundsMode]
) -> tuple[OutOfBounds, ...]:
    """For each of the policies, the step that gives it to this read alone."""
    if isinstance(read, BoundsCheck) and not read.is_adjustable:
        return ()
    of = read.tensor if isinstance(read, Load) else None
    number = computed_reads(state, reader, of).index(read)
    return tuple(OutOfBounds(reader.id, policy, of, 0, number) for policy in policies)
