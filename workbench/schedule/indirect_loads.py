"""Facts about loads whose index comes from data: how far each can reach, why, and how to bound it."""

from dataclasses import dataclass, field

from workbench.analysis.ranges import Ranges, Site, Sizes, data_sites, index_sources, ranges
from workbench.diagnostics import plural
from workbench.ir.op import Current, Load, OutOfBoundsMode
from workbench.ir.python_syntax import format_argument
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.define import choices, computed_loads

_CONSEQUENCES = {
    OutOfBoundsMode.ERROR: "The kernel checks it at run time, and the run fails if it is out of bounds.",
    OutOfBoundsMode.CLAMP: "It is clamped, so the nearest element is read.",
    OutOfBoundsMode.FILL: (
        "If it is out of bounds, the load returns the fill value and does not access memory."
    ),
    OutOfBoundsMode.PROMISE: 'The "promise" policy assumes it is in bounds. Only f.check() verifies that.',
}
_FAR = 2**31 - 1


@dataclass(frozen=True, slots=True)
class IndirectLoad:
    """A read at an index that is computed from tensor data. `Fusion.indirect_loads` lists them.

    Attributes:
        reader: The name of the tensor that does the read.
        tensor: The name of the tensor that is read.
        load: The read's number for `Tensor.out_of_bounds`, or None if `tensor` has been inlined.
        axis: The axis that is indexed.
        index: The index expression.
        sources: The tensors whose data the index depends on.
        size: The number of elements along the axis.
        low: The smallest index that any data can give.
        high: The largest index that any data can give.
        policy: The current out-of-bounds policy.
        is_bounded: Whether the index is provably in bounds. If it is, the policy costs nothing.
        message: An explanation of the above.
        fixes: Steps that change the policy. Pass one to `Fusion.apply`.
    """

    reader: str
    tensor: str
    load: int | None
    axis: int
    index: str
    sources: tuple[str, ...]
    size: int
    low: int
    high: int
    policy: str
    is_bounded: bool  # then no policy costs anything
    message: str
    fixes: tuple[Step, ...] = field(repr=False)

    def __str__(self) -> str:
        return self.message


def indirect_loads(state: State, sizes: Sizes) -> tuple[IndirectLoad, ...]:
    """One fact for each axis of each load whose index comes from data, at these sizes.

    >>> f = wb.Fusion()
    >>> table, picks = f.input("table", (10,)), f.input("picks", (4,), "int32")
    >>> y = f.output(wb.compute([4], lambda i: table[picks[i] % 10], name="y"))
    >>> [(fact.tensor, fact.low, fact.high, fact.is_bounded) for fact in f.indirect_loads()]
    [('table', 0, 9, True)]
    """
    ops = ((tensor, op) for tensor in state.live if (op := tensor.op) and op.outputs[0] == tensor.id)
    found = ranges(state, sizes)
    return tuple(_fact(found, t, site) for t, op in ops for site in data_sites(state, op, found.sizes))


def _fact(found: Ranges, reader: Tensor, site: Site) -> IndirectLoad:
    state, read = found.state, site.read
    number = computed_loads(state, reader, read.tensor).index(read) if isinstance(read, Load) else None
    low, high = found.indices(reader).get((read, site.axis)) or found.within(reader).range_of(site.index)
    is_bounded = found.is_in_range(reader, read, site.axis, site.size)
    sources = [state[source] for source in index_sources(state, site.index)]
    origin = (
        " and ".join(f"{source.name} ({source.dtype})" for source in sources) or "loop indices and scalars"
    )
    message = (
        f"{reader.name} reads {site.label} along axis {site.axis}, which has {plural(site.size, 'element')}, "
        f"at an index computed from {origin}. {_verdict(site, low, high, is_bounded)}"
    )
    others = (policy for policy in OutOfBoundsMode if policy is not site.policy)
    fixes = () if is_bounded or isinstance(read, Current) else choices(state, reader, read, others)
    place = reader.name, site.label, number, site.axis, format_argument(state, site.index)
    names = tuple(source.name for source in sources)
    return IndirectLoad(*place, names, site.size, low, high, site.policy.value, is_bounded, message, fixes)


def _verdict(site: Site, low: int, high: int, is_bounded: bool) -> str:
    reach = "anything" if -low >= _FAR and high >= _FAR else f"from {low} to {high}"
    if is_bounded:
        return f"The index is always {reach}, so it needs no bounds check."
    text = f"The index is unbounded: it can be {reach}. {_CONSEQUENCES[site.policy]}"
    clamp = f"To bound it, clamp it to 0..{site.size - 1}"
    if site.policy is not OutOfBoundsMode.ERROR:
        return f"{text} {clamp}." if site.policy is OutOfBoundsMode.FILL else text
    if isinstance(site.read, Current):  # an update's own contents have no policy
        return f"{text} {clamp}."
    is_adjustable = isinstance(site.read, Load) or site.read.is_adjustable
    when = "" if is_adjustable else f" before {site.label} is inlined"
    return f"{text} {clamp}, guard it with wb.where, or choose a policy with out_of_bounds{when}."
