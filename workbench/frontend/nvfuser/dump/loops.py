"""Gives a dump's tensors their loop domains, in as few steps as a person would write them.

A reference tensor is split, merged and reordered as the dump lists, and that is propagated. The listed
transforms decide which tensors it suits. Each of the others gets its domain whole, in a step of its own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.analysis.dataflow import in_use
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.nvfuser.dump.definition.views import translated
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.printed import Axes, Domains, View, ids
from workbench.frontend.nvfuser.dump.sizes import Aliases
from workbench.ids import AxisId, TensorId
from workbench.ir.domain_editor import DomainEditor
from workbench.ir.state import State
from workbench.ir.step import Transition, take_step
from workbench.ir.tensor import Tensor
from workbench.ir.transforms import Swizzle, Transform
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.primitives.loops import SetLoops, splits_and_merges

_MOST_REFERENCES = 6


@dataclass(frozen=True, eq=False)
class Target:
    """A tensor, and the loops that the dump shows for it."""

    id: TensorId
    view: View
    domains: Domains
    aliases: Aliases
    # Where the transforms are only inferred, any that give the same extents at these sizes will do.
    probes: Mapping[str, Number] | None = None
    hides_broadcasts: bool = False

    @cached_property
    def transforms(self) -> list[Transform]:
        """Those that make the loops from the logical domain, or else from whatever they are made of."""
        return self.domains.between(self.domains.logical, self.domains.loop)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the loops are splits and merges of the logical domain."""
        return self._regroups(self.domains.logical)

    @cached_property
    def has_foreign_axes(self) -> bool:
        """Whether they are made from more than the tensor's own axes, as the resize scheduler's are."""
        return self.probes is None and not (self.is_plain or self._regroups(self.domains.root))

    @cached_property
    def form(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.domains.loop)

    def _regroups(self, start: Axes) -> bool:
        transforms = self.domains.between(start, self.domains.loop)
        known = [*ids(start), *(axis for made in transforms for axis in made.outputs)]
        used = [*ids(self.domains.loop), *(axis for made in transforms for axis in made.inputs)]
        return sorted(known) == sorted(used) and all(made.only_regroups for made in transforms)

    def paired(self, tensor: Tensor) -> dict[AxisId, AxisId]:
        """The tensor's axis for each printed one that it already has."""
        domains, logical = self.domains, ids(self.domains.logical)
        if len(logical) != len(tensor.logical):
            raise unreachable(self.view.name)
        pairs = dict(zip(logical, tensor.logical, strict=True))
        for printed in reversed(domains.between(domains.root, domains.logical)):
            own = tensor.definitions.get(pairs.get(printed.outputs[0], AxisId(-1)))
            if own and type(own) is type(printed):
                pairs.update(zip(printed.inputs, own.inputs, strict=True))
        uses = {(made.signature, made.inputs): made for made in tensor.transforms}
        for printed in self.transforms:
            inputs = tuple(pairs.get(axis, AxisId(-1)) for axis in printed.inputs)
            if own := uses.get((translated(printed, self.aliases).signature, inputs)):
                pairs.update(zip(printed.outputs, own.outputs, strict=True))
        return pairs

    def is_met(self, state: State) -> bool:
        tensor, printed = state[self.id], self.domains.loop
        pairs = self.paired(tensor)
        if tuple(pairs.get(axis) for axis in ids(printed)) == tensor.loop:
            return True
        if self.probes is None or len(printed) != len(tensor.loop):
            return False
        if self.is_plain and (tensor.loop == tensor.logical or not self.transforms):
            return False
        ours = [(axis.kind, evaluate(axis.extent, self.probes)) for axis in tensor.domain(tensor.loop)]
        return ours == [(axis.kind, evaluate(self.aliases(axis.extent), self.probes)) for axis in printed]


def set_loops(draft: Draft, targets: Sequence[Target]) -> None:
    pending = [target for target in targets if not target.is_met(draft.state)]
    if any(target.has_foreign_axes for target in pending):
        _share_loops(draft, pending)
        return
    for _ in range(_MOST_REFERENCES):
        if (reference := _reference(draft.state, pending)) is None:
            break
        _by_itself(draft, reference)
        pending.remove(reference)
        if taken := _propagated(draft, reference, pending):
            draft.append(taken)
            pending = [target for target in pending if not target.is_met(draft.state)]
    for target in pending:
        draft.line = target.view.line
        if target.probes is not None and not target.is_plain:
            raise unreachable(target.view.name)
        draft.take(_whole_domain(draft.state, target))


def _by_itself(draft: Draft, target: Target) -> None:
    """By splits, merges and a reordering if those can do it, since each of them can then be changed."""
    draft.line, tensor, domains = target.view.line, draft.state[target.id], target.domains
    is_swizzled = any(isinstance(made, Swizzle) for made in target.transforms)
    if target.is_plain and not is_swizzled and tensor.loop == tensor.logical:
        transform(draft, target.id, domains, domains.logical, domains.loop, target.aliases)
    else:
        draft.take(_whole_domain(draft.state, target))


def _reference(state: State, pending: Sequence[Target]) -> Target | None:
    """The tensor that says most about the others: one with all the axes, and loops that many have."""

    def worth(target: Target) -> tuple[int, ...]:
        tensor = state[target.id]
        real = sum(not axis.is_broadcast for axis in tensor.domain(tensor.root))
        is_reduction = tensor.visible != tensor.logical
        is_fit = not target.hides_broadcasts, not tensor.is_input
        return *is_fit, forms[target.form], real, is_reduction, tensor.id

    forms = Counter(target.form for target in pending)
    used = {tensor.id for tensor in in_use(state)}
    return max((x for x in pending if x.id in used and x.is_plain), key=worth, default=None)


def _propagated(draft: Draft, reference: Target, pending: Sequence[Target]) -> Transition | None:
    """A propagation from the reference that changes only tensors which it gives their printed loops."""
    state, targets = draft.state, {target.id: target for target in pending}
    selected: tuple[TensorId, ...] | None = None
    while targets and selected != ():
        try:
            taken = take_step(Propagate(reference.id, selected=selected), state, line=draft.line)
        except Error:
            if selected is not None:
                return None
            selected = tuple(targets)
            continue
        changed = [tensor.id for tensor in taken.after.tensors.changed_since(state.tensors)]
        suited = tuple(id_ for id_ in changed if id_ in targets and targets[id_].is_met(taken.after))
        # It is better to reach inferred loops through a tensor that is fixed later than to guess each one.
        is_fair = reference.probes is not None and targets.keys() >= set(changed)
        if len(suited) == len(changed) or suited == selected or is_fair:  # siblings ignore a selection
            return taken if suited and targets.keys() >= set(changed) else None
        selected = suited
    return None


def _share_loops(draft: Draft, targets: Sequence[Target]) -> None:
    """nvFuser records that these loops are those of its reference, and does not print that record."""
    models: dict[tuple[Expr, ...], Tensor] = {}
    for target in sorted(targets, key=lambda target: (target.has_foreign_axes, -target.id)):
        draft.line, form = target.view.line, target.form
        if form in models:
            draft.take(_whole_domain(draft.state, target, models[form]))
        else:
            _by_itself(draft, target)
        models.setdefault(form, draft.state[target.id])


def _whole_domain(state: State, target: Target, model: Tensor | None = None) -> SetLoops:
    """The step that gives a tensor its printed loops. They stand for those of a `model`."""
    tensor, domains, aliases = state[target.id], target.domains, target.aliases
    editor, pairs = DomainEditor(state.next_axis, tensor), target.paired(tensor)
    printed = {**{axis.id: axis for axis in domains.loop}, **domains.axes}
    if not target.is_plain:  # the loops may be made from axes that lead to the tensor's own
        for made in reversed(domains.between((), domains.root)):
            if pairs.keys() >= set(made.outputs) and pairs.keys().isdisjoint(made.inputs):
                inner = aliases(printed[made.inputs[-1]].extent)
                undone = editor.undo(translated(made, aliases), [pairs[x] for x in made.outputs], inner)
                pairs.update(zip(made.inputs, undone, strict=True))

    def ours(axis: AxisId) -> AxisId:
        if axis not in pairs:
            if axis not in printed or printed[axis].is_reduction:
                raise unreachable(target.view.name)
            pairs[axis] = editor.additional(aliases(printed[axis].extent))
        return pairs[axis]

    for made in domains.between((printed[axis] for axis in pairs if axis in printed), domains.loop):
        outputs = editor.replay(translated(made, aliases), tuple(map(ours, made.inputs)))
        pairs.update(zip(made.outputs, outputs, strict=True))
    loop = tuple(map(ours, ids(domains.loop)))
    twins = [
        (axis, other.id)
        for axis, other in zip(loop, model.domain(model.loop) if model else (), strict=False)
        if axis not in tensor.axes and editor.axes[axis].kind is other.kind
    ]
    return SetLoops(tensor.id, tuple(editor.transforms[len(tensor.transforms) :]), loop, tuple(twins))


def transform(
    draft: Draft, tensor: TensorId, domains: Domains, start: Axes, end: Axes, aliases: Aliases
) -> None:
    """The tensor's loops stand for the dump's axes `start`; make them stand for `end`, a step at a time."""
    made = (translated(each, aliases) for each in domains.between(start, end))
    steps = splits_and_merges(tensor, ids(start), made, ids(end))
    if steps is None or len(start) != len(draft.state[tensor].loop):
        raise unreachable(draft.state[tensor].name)
    for step in steps:
        draft.take(step)


def without_reductions(domains: Domains) -> Domains:
    """An input that another segment reduced is printed with its reduction axes."""
    root, loop = (tuple(x for x in axes if not x.is_reduction) for axes in (domains.root, domains.loop))
    return replace(domains, root=root, logical=domains.visible, loop=loop)


def unreachable(name: str) -> Error:
    message = (
        f"The transforms listed for {name} do not lead from its logical domain to its loop domain. The ops "
        "were read, so you can schedule them by hand."
    )
    return refusal(Kind.NOT_UNDERSTOOD, message)
