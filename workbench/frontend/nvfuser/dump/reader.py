"""From one parsed dump to the steps that define it, and then to the steps that schedule it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import zip_longest

from workbench.arith.expr import Call, Expr, Symbol, find
from workbench.diagnostics import Diagnostic, Error, Kind
from workbench.frontend.nvfuser.dump.definition.definer import Definer
from workbench.frontend.nvfuser.dump.draft import Draft, NeedsTransforms, Surroundings
from workbench.frontend.nvfuser.dump.inference.domains import Inference
from workbench.frontend.nvfuser.dump.inference.shapes import HiddenBroadcasts
from workbench.frontend.nvfuser.dump.inference.unscheduled import plain_domains
from workbench.frontend.nvfuser.dump.loops import without_reductions
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, View, ids
from workbench.frontend.nvfuser.dump.schedule import Scheduler
from workbench.ids import TensorId
from workbench.ir.numbering import PrintedTensor
from workbench.ir.state import State
from workbench.ir_text import spellings
from workbench.schedule.primitives.define import AddOutput
from workbench.schedule.primitives.numbering import KeepNumbers

_MOST_HIDING = 8  # inputs whose broadcasts no loop shows
_ADVICE = (
    "Loop domains alone may not determine the sizes. Paste the dump with its transforms "
    "(NVFUSER_DUMP=fusion_ir)."
)


@dataclass
class Reading:
    """A dump as steps. `definition` makes its tensors, but no outputs. Its `failure` says where it stopped.

    >>> from workbench.frontend.nvfuser.dump import parse
    >>> text = "%kernel { T1_g_float[ithreadIdx.x1{8}] = -T0_g_float[iS0{8}]; }"
    >>> reading = read_dump(parse([text], first_line=1))
    >>> [taken.summary for taken in reading.definition.transitions[1:]]
    ["T0 = f.input('T0', [8])", 'T1 = wb.neg(T0)']
    >>> reading.add_outputs()
    >>> [taken.summary for taken in reading.schedule(reading.definition.state).transitions]
    ["T1.parallelize(0, 'TIDx')"]
    """

    definition: Draft
    definer: Definer
    output_views: list[View] = field(default_factory=list)
    tensors: dict[str, TensorId] = field(default_factory=dict)  # by printed name; `schedule` adds its own
    _hidden: frozenset[str] = frozenset()  # tensors with a broadcast of which their loops show no trace
    _is_guess: bool = False  # some of its domains were inferred, and might have been others

    @property
    def outputs(self) -> list[TensorId]:
        return [self.tensors[view.name] for view in self.output_views]

    @property
    def scalars(self) -> dict[str, Expr]:
        """The value of each scalar that the dump defines or takes, by its printed name."""
        aliases = self.definer.aliases
        taken = {name.name: value for name, value in aliases.known.items() if isinstance(name, Symbol)}
        return taken | {name: aliases(value) for name, value in self.definer.dump.scalars.items()}

    def add_outputs(self) -> None:
        """Make the dump's outputs those of the fusion."""
        for view, tensor in zip(self.output_views, self.outputs, strict=True):
            self.definition.line = view.line
            self.definition.take(AddOutput(tensor))

    def schedule(self, state: State) -> Draft:
        """The steps that schedule the tensors, from a later state in which the outputs need them."""
        draft, is_whole = self._schedule(state)
        numbers = _keep_numbers(self.definer.dump, self.definer.domains, self.definer.around)
        own = ((each, draft.state.named(each.name)) for each in numbers.tensors if not each.read_by)
        # Loops that were made in another way than the printed one get their numbers by their places.
        if is_whole and any(tensor and not each.is_current(tensor) for each, tensor in own):
            draft.take(numbers)
        return draft

    def _schedule(self, state: State) -> tuple[Draft, bool]:
        """And whether they give the dump's schedule."""
        draft = Draft(state=state, line=self.definer.dump.line)
        if self.definition.failure:
            return draft, False
        scheduler = Scheduler(self.definer, trial := draft.fork())
        try:
            scheduler.schedule(self._hidden)
        except Error as error:
            trial.fail(error.diagnostic)
        if not trial.failure or not self._is_guess or trial.failure.kind == Kind.NOT_MODELLED:
            self.tensors = scheduler.tensors
            return trial, not trial.failure
        draft.line, self.tensors = trial.line, dict(self.definer.tensors)
        reason = (
            "The transforms cannot be inferred from the extents of these loop domains, so the fusion is "
            f"left unscheduled. {_ADVICE}"
        )
        draft.assume("the schedule", reason)
        return draft, False


class _Way(Enum):
    """How to find the domains that a dump does not list."""

    PLAIN = auto()  # every tensor's loops are its axes
    LITERAL = auto()  # those of the inputs are
    TRANSFORMED = auto()  # the inputs were split and merged too


def read_dump(dump: Dump, around: Surroundings | None = None) -> Reading:
    """The reading that goes furthest. There is only one where the dump lists its transforms."""
    around = around or Surroundings()
    listed = {name: int(size) for name, size in dump.sizes.items() if "." in name}
    around = replace(around, launch={**listed, **around.launch})
    if not dump.statements and not dump.outputs and not dump.failure:
        message = "This dump has no statements. Paste the whole dump."
        dump = replace(dump, failure=Diagnostic(Kind.NO_PROGRAM, message, line=dump.line))
    ways, ranked = _ways(dump, around), []
    for way in ways:
        reading = _read(dump, around, way)
        if len(ways) == 1:
            return reading
        draft, is_whole = reading._schedule(replace(reading.definition.state, outputs=tuple(reading.outputs)))
        reading.tensors = dict(reading.definer.tensors)
        if is_whole:
            return reading
        is_read = not (reading.definition.failure or draft.failure)
        ranked.append(((is_read, len(draft.state.tensors)), reading))
    return max(ranked, key=lambda pair: pair[0])[1]


def _ways(dump: Dump, around: Surroundings) -> list[_Way]:
    """The likeliest first."""
    is_sharded = any(axis.parallel.is_device for view in dump.views() for axis in view.loop)
    if (around.is_unscheduled and not is_sharded) or all(view.name in dump.domains for view in dump.views()):
        return [_Way.PLAIN]
    if any(view.is_scheduled for view in dump.views()):
        return [_Way.TRANSFORMED, _Way.LITERAL]
    if dump.is_segment:
        return [_Way.PLAIN]
    extents = [axis.extent for view in dump.sources() for axis in view.loop]
    if any(isinstance(extent, Call) and find(Symbol, extent) for extent in extents):
        return [_Way.TRANSFORMED, _Way.LITERAL, _Way.PLAIN]
    return [_Way.LITERAL, _Way.TRANSFORMED, _Way.PLAIN]


def _read(dump: Dump, around: Surroundings, way: _Way) -> Reading:
    inference, failure = None, None
    if way is _Way.PLAIN:
        domains = plain_domains(dump, draft := Draft(state=around.state, line=dump.line))
    else:
        draft, inference, count, failure = _inferred(dump, around, way is _Way.LITERAL)
        domains = inference.domains
        if failure:
            dump = replace(dump, statements=dump.statements[:count], failure=failure.diagnostic)
    draft.take(_keep_numbers(dump, domains, around))
    definer = Definer(dump, domains, draft, around)
    reading = Reading(draft, definer, tensors=definer.tensors)
    if inference:
        reading._is_guess, reading._hidden = inference.is_guessing, frozenset(inference.hiding)
    try:
        definer.define()
        reading.output_views = definer.outputs()
    except Error as error:
        failure = error
    if failure:
        hint = f" {_ADVICE}" if reading._is_guess and not isinstance(failure, NeedsTransforms) else ""
        draft.fail(replace(failure.diagnostic, message=failure.diagnostic.message + hint))
    elif dump.failure:
        draft.fail(dump.failure)
    return reading


def _inferred(
    dump: Dump, around: Surroundings, is_literal: bool
) -> tuple[Draft, Inference, int, Error | None]:
    hidden: dict[str, list[bool]] = {}
    for _ in range(_MOST_HIDING):
        draft = Draft(state=around.state, line=dump.line)
        inference = Inference(dump, draft, is_literal, hidden, around.earlier)
        try:
            return draft, inference, *inference.complete()
        except HiddenBroadcasts as found:
            hidden[found.name] = found.flags
    return _inferred(dump, around, True)


def _keep_numbers(dump: Dump, domains: Mapping[str, Domains], around: Surroundings) -> KeepNumbers:
    """The step by which tensors and axes keep their printed numbers. `domains` may be listed or inferred."""
    kept: list[PrintedTensor] = []
    # A tensor has one loop domain, so what each kernel prints on its inputs is kept for that kernel.
    reader = around.rename(dump.statements[-1].outputs[0].name) if dump.statements else None
    for view in (view for view in dump.sources() if view.name in domains):
        given = around.state[around.inputs[view.name]] if view.name in around.inputs else None
        name = given.name if given else around.rename(view.name)
        printed, earlier = _printed(name, view, without_reductions(domains[view.name])), around.state.printed
        is_taken = (name, None) in earlier and earlier[name, None].transforms
        if given is None or (given.is_input and not is_taken):
            kept.append(printed)
        if reader and not around.is_unscheduled:
            kept.append(replace(printed, read_by=reader))
    for statement, after in zip_longest(dump.statements, dump.statements[1:]):
        name, options = statement.call.name, statement.call.options
        words = {key: value for key, value in options.items() if isinstance(value, str)}
        call = name if spellings.is_copy(name) and name[0].isupper() else words.get("op")
        is_unread = name in spellings.GRID_DEPENDENCIES
        precedes = around.rename(after.outputs[0].name) if after and is_unread else None
        for view in (view for view in statement.outputs if view.name in domains):
            printed = _printed(around.rename(view.name), view, domains[view.name])
            kept.append(replace(printed, call=call, cache_op=words.get("cache_op"), precedes=precedes))
    return KeepNumbers(tuple(kept), around.highest)


def _printed(name: str, view: View, domains: Domains) -> PrintedTensor:
    axes = {axis.id: axis for axis in (*domains.axes.values(), *domains.root, *domains.loop)}
    marks = {id_: ["rf"] * axis.is_rfactor for id_, axis in axes.items() if id_ >= 0}
    for id_, own in view.marks.items():
        marks.setdefault(id_, []).extend(mark for mark in ("n", "_p", "_c") if mark in own)
    return PrintedTensor(
        name,
        view.number,
        tuple(ids(domains.root)),
        tuple(ids(domains.loop)),
        domains.transforms,
        tuple((id_, " ".join(own)) for id_, own in marks.items() if own),
        inline_position=view.inline_position,
        producer_position=view.producer_position,
        lists_allocation=domains.allocation is not None,
        is_index=view.dtype == spellings.INDEX_TYPE,
    )
