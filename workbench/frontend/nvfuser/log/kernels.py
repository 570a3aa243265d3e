"""Cuts the fusion into nvFuser's segments, and gives each the ops and the schedule of its kernel."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from workbench.analysis.dataflow import reachable
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Expr, Number, Symbol
from workbench.diagnostics import Kind, listed, refusal
from workbench.frontend.nvfuser.dump import Reading, Surroundings, launch_sizes, read_dump
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.find import JOINED
from workbench.frontend.nvfuser.dump.printed import Domains, Dump
from workbench.frontend.nvfuser.log.prints import Print
from workbench.frontend.nvfuser.log.segmenter import Segment
from workbench.frontend.nvfuser.log.whole_fusion import WholeFusion
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.state import Group
from workbench.ir.tensor import Tensor
from workbench.lower.device import H100
from workbench.schedule.primitives.define import AddOutput, OrderInputs
from workbench.schedule.primitives.segment import Cut, SetGroups
from workbench.schedule.rewrites.supersede import Supersede

_ADVICE = "Run again with segmented_fusion added to NVFUSER_DUMP, and paste the new log."
_WHOLE_LOG, _WHOLE = "Paste the whole log.", "Paste all that f.ir() printed."
_THREADS = [parallel for parallel in ParallelType if parallel.is_thread]


class Kernels:
    """`tensors` has what stands for each tensor of the whole fusion. Each kernel replaces its outputs there.

    A segment is known by its place in `segments`. Where the log has no whole fusion, `whole` is None.
    """

    def __init__(self, segments: Sequence[Segment], whole: WholeFusion | None, around: Surroundings) -> None:
        self.segments, self._whole, self._around = segments, whole, around
        self.tensors = dict(whole.tensors) if whole else {}
        self.readings: dict[int, Reading] = {}
        self.launches = [_launch(segment) for segment in segments]
        self._scalars = dict(whole.scalars) if whole else {}
        counts = Counter(name for segment in segments for name in _names(segment))
        self._shared = {name for name, count in counts.items() if count > 1}

    def name(self, place: int, printed: str) -> str:
        """Each segment numbers its own new tensors, so `T18` is `T18_k2` if another kernel has one too."""
        return f"{printed}_k{place + 1}" if printed in self._shared else printed

    def renamed(self, place: int) -> tuple[tuple[str, str], ...]:
        """Also each input that an earlier kernel stores under another name."""
        own = {name: self.name(place, name) for name in sorted(_names(self.segments[place]) & self._shared)}
        for earlier, segment in enumerate(self.segments[:place]):
            stored = segment.kernel.stand_ins(segment.stored) if segment.kernel else {}
            own |= {x: self.name(earlier, stored[x]) for x in self.segments[place].inputs if x in stored}
        return tuple((printed, name) for printed, name in own.items() if printed != name)

    def scalars(self, place: int) -> tuple[Expr | None, ...]:
        return tuple(self._scalars.get(name) for name in self.segments[place].scalars)

    def can_launch(self, sizes: Mapping[str, Number]) -> bool:
        """Whether each kernel's block is within a GPU's limit at these sizes, as far as they tell."""
        for segment, launch in zip(self.segments, self.launches, strict=True):
            known = {**sizes, **{name.replace(".", "_"): size for name, size in launch.items()}}
            views = segment.kernel.dump.views() if segment.kernel else ()
            loops = {(x.parallel, x.extent) for view in views for x in view.loop if x.parallel in _THREADS}
            extents = ([evaluate(x, known) or 1 for kind, x in loops if kind is own] for own in _THREADS)
            if math.prod(max(each, default=1) for each in extents) > H100.max_threads:
                return False
        return True

    def cut(self, draft: Draft) -> None:
        """Cut the whole fusion as `segmented_fusion` lists it. Each segment gets its own forwarded ops."""
        assert self._whole
        for place, segment in enumerate(self.segments):
            if unknown := [x for x in (*segment.inputs, *segment.outputs) if x not in self._whole.tensors]:
                message = (
                    f"This segment uses {listed(unknown)}, which the fusion above does not have. {_WHOLE_LOG}"
                )
                raise refusal(Kind.UNDEFINED_NAME, message, line=segment.line)
            if not self._shared.isdisjoint(segment.members):
                dump = self._whole.segment(set(segment.members), set(segment.stored))
                made = self._read(draft, place, dump).tensors
                self._supersede(draft, {name: made[name] for name in segment.stored}, "the segmenter")
        self.group(draft, [[self.tensors[name] for name in segment.stored] for segment in self.segments])

    def replace_ops(self, draft: Draft, place: int) -> None:
        """Put the ops of a segment's kernel, such as its caches, in the place of the segment's own."""
        segment = self.segments[place]
        stored = self._define(draft, place, segment.stored)
        if missing := [name for name in segment.stored if name not in stored]:
            message = (
                f"This kernel does not store {listed(missing)}, "
                f"which its segment lists as an output. {_WHOLE_LOG}"
            )
            raise refusal(Kind.NOT_UNDERSTOOD, message, line=self.readings[place].definition.line)
        cuts = [id_ for name, id_ in stored.items() if draft.state[self.tensors[name]].is_cut]
        self._supersede(draft, stored, f"kernel {place + 1}")
        if cuts:
            draft.take(Cut(tuple(cuts)))

    def replace_all(self, draft: Draft) -> None:
        """With no list of segments, the kernels go in together: one may store what only the next knows."""
        assert self._whole
        old, read = dict(self.tensors), {name for segment in self.segments for name in segment.inputs}
        stored = [self._define(draft, place, old.keys() | read, True) for place in range(len(self.segments))]
        made = {name: id_ for outputs in stored for name, id_ in outputs.items()}
        replacements = {old[name]: id_ for name, id_ in made.items() if name in old}
        for name in (name for name in made if name not in old and name not in read):
            replacements[_likest_output(draft, draft.state[made[name]], replacements)] = made[name]
        _replace(draft, replacements, "the kernels")
        self.group(draft, [list(outputs.values()) for outputs in stored])

    def define_all(self, draft: Draft) -> list[list[TensorId]]:
        """Define the fusion from its segments alone. The result lists what each stores."""
        read = {name for segment in self.segments for name in segment.inputs}
        stored = [self._define(draft, at, each.stored, True) for at, each in enumerate(self.segments)]
        if len(self.segments) == 1:
            outputs = self.readings[0].outputs
        else:
            names = {name for segment in self.segments for name in segment.outputs}
            ends = (name for name in names if name not in read or draft.state[self.tensors[name]].is_input)
            outputs = [self.tensors[name] for name in sorted(ends, key=_number)]
            _sort_inputs(draft)
            draft.assume(f"{len(self.segments)} segments", f"{JOINED} {_ADVICE}")
        for id_ in outputs:
            draft.take(AddOutput(id_))
        return [list(outputs.values()) for outputs in stored]

    def define_listed(
        self, draft: Draft, inputs: Sequence[str], outputs: Sequence[str]
    ) -> list[list[TensorId]]:
        """As `define_all`, for the text of `Fusion.ir`, which lists the fusion's inputs and outputs."""
        for place, segment in enumerate(self.segments):
            if segment.kernel is None:
                message = f"This segment's kernel is missing. {_WHOLE}"
                raise refusal(Kind.SYNTAX_ERROR, message, line=segment.line)
            known = {own: self.tensors[x] for x, own in segment.printed_as.items() if x in self.tensors}
            reading = self.readings[place] = self._read(draft, place, segment.kernel.dump, known)
            self.tensors |= {x: reading.tensors[own] for x, own in segment.printed_as.items()}
        listed_ends = (name for segment in self.segments for name in (*segment.inputs, *segment.outputs))
        places = {x.name if isinstance(x, Symbol) else x: at for at, x in enumerate(draft.state.inputs)}
        order = [places.get(self.tensors.get(name, name), -1) for name in inputs]
        if not self.tensors.keys() >= {*listed_ends, *outputs} or sorted(order) != list(places.values()):
            message = f"The inputs and outputs listed here do not match those of the kernels. {_WHOLE}"
            raise refusal(Kind.UNDEFINED_NAME, message, line=self.segments[0].line)
        if order != sorted(order):
            draft.take(OrderInputs(tuple(order)))
        for name in outputs:
            draft.take(AddOutput(self.tensors[name]))
        return [[self.tensors[name] for name in segment.outputs] for segment in self.segments]

    def group(self, draft: Draft, stored: Sequence[Sequence[TensorId]]) -> None:
        """Cut at all that a segment reads, and at all that it stores for an op that is not printed."""
        state, names = draft.state, (name for segment in self.segments for name in segment.inputs)
        read = {self.tensors[name] for name in names if name in self.tensors}
        for outputs in stored:
            own = set(reachable(outputs, lambda id_: set(state[id_].producers) - read))
            read.update(id_ for id_ in outputs if not own.issuperset(state[id_].consumers))
        if cuts := sorted(id_ for id_ in read if id_ in state and not state[id_].is_input):
            draft.take(Cut(tuple(cuts)))
        pairs = zip(self.segments, stored, strict=True)
        draft.take(SetGroups(tuple(Group(tuple(outputs), segment.scheduler) for segment, outputs in pairs)))

    def _define(
        self, draft: Draft, place: int, wanted: Sequence[str] | set[str], hands_on: bool = False
    ) -> dict[str, TensorId]:
        """Define a kernel's ops. The result has its outputs, by the `wanted` names that they stand for."""
        segment = self.segments[place]
        kernel = segment.kernel or segment.listing
        assert kernel
        reading = self.readings[place] = self._read(draft, place, _with_lists(kernel, segment.unscheduled))
        stored = {name: reading.tensors[own] for name, own in _stand_ins(kernel, wanted, hands_on).items()}
        if hands_on:
            self.tensors |= {name: reading.tensors[name] for name in kernel.sources} | stored
        return stored

    def _read(
        self, draft: Draft, place: int, dump: Dump, known: Mapping[str, TensorId] | None = None
    ) -> Reading:
        """`known` has what stands for the dump's sources, where they do not go by the fusion's names."""
        known = self.tensors if known is None else known
        draft.line, inputs = dump.line, draft.state.inputs
        given = {x.name: known[x.name] for x in dump.sources() if x.name in known}
        draft.free_names([self.name(place, name) for name in dump.makers])
        around = replace(
            self._around,
            state=draft.state,
            inputs=given,
            scalars=self._scalars,
            launch=self.launches[place],
            rename=partial(self.name, place),
            is_unscheduled=dump.is_segment,
            earlier=self._earlier(place, dump),
            fills=self._fills_of(place),
        )
        reading = read_dump(dump, around)
        draft.absorb(reading.definition)
        if self._whole and (added := draft.state.inputs[len(inputs) :]):
            names = listed(x.name if isinstance(x, Symbol) else draft.state[x].name for x in added)
            message = f"This kernel reads {names}, which the fusion above does not compute. {_ADVICE}"
            raise refusal(Kind.UNDEFINED_NAME, message, line=dump.line)
        return reading

    def _earlier(self, place: int, dump: Dump) -> Mapping[str, Domains]:
        """The axes of a kernel's tensors before they were scheduled, which its loops alone may not show."""
        if self._whole:
            return {name: own for name, own in self._whole.domains.items() if self._is_kept(place, name)}
        if dump.domains or (unscheduled := self.segments[place].unscheduled) is None:
            return {}
        return read_dump(unscheduled.dump, Surroundings(is_unscheduled=True)).definer.domains

    def _is_kept(self, place: int, name: str) -> bool:
        """Whether a kernel means the whole fusion's tensor by a name, and not a cache of its own."""
        assert self._whole
        segment, maker = self.segments[place], self._whole.dump.makers.get(name)
        if segment.listing:
            return name in segment.members or name in segment.inputs
        if not (maker and segment.kernel) or name not in self._shared:
            return True
        statements = segment.kernel.statements
        return maker.call.name in (statements[x].call.name for x in segment.kernel.copied_from(name))

    def _fills_of(self, place: int) -> Mapping[str, Expr]:
        """A pad that is an output gives its name to the copy that stores it."""
        kernel, fills = self.segments[place].kernel, self._around.fills
        chains = [kernel.copied_from(name) for name in fills if kernel]
        return {**fills, **{chain[-1]: fills[chain[0]] for chain in chains if chain}}

    def _supersede(self, draft: Draft, stored: Mapping[str, TensorId], cause: str) -> None:
        _replace(draft, {self.tensors[name]: id_ for name, id_ in stored.items()}, cause)
        self.tensors |= stored


def _replace(draft: Draft, new: Mapping[TensorId, TensorId], cause: str) -> None:
    outputs = tuple(new.get(id_, id_) for id_ in draft.state.outputs)
    draft.take(Supersede(tuple(new.items()), outputs, cause))


def _with_lists(kernel: Print, unscheduled: Print | None) -> Dump:
    """A kernel that lists no inputs and outputs has those of its unscheduled print, in their order."""
    dump, listed_before = kernel.dump, unscheduled and unscheduled.dump
    if dump.outputs is not None:
        return dump
    if not listed_before or listed_before.inputs is None or listed_before.outputs is None:
        return replace(dump, outputs=kernel.outputs)
    views = {view.name: view for view in dump.views()}
    stored = kernel.stand_ins([view.name for view in listed_before.outputs])
    outputs = [views.get(stored.get(view.name, view.name), view) for view in listed_before.outputs]
    inputs = [views.get(item.name, item) for item in listed_before.inputs]
    return replace(dump, inputs=inputs, outputs=outputs)


def _names(segment: Segment) -> set[str]:
    return {*segment.members, *(segment.kernel.statements if segment.kernel else ())}


def _number(name: str) -> int:
    return int(found[0]) if (found := re.search(r"\d+", name)) else 0


def _stand_ins(kernel: Print, wanted: Sequence[str] | set[str], keeps_others: bool) -> dict[str, str]:
    """An output that stands for none keeps its own name, or else goes with the one name that is left."""
    found = kernel.stand_ins(wanted)
    others = [view.name for view in kernel.outputs if view.name not in found.values()]
    if keeps_others:
        return found | dict(zip(others, others, strict=True))
    missing = [name for name in wanted if name not in found]
    return found | ({missing[0]: others[0]} if len(missing) == len(others) == 1 else {})


def _likest_output(draft: Draft, stored: Tensor, replacements: Mapping[TensorId, TensorId]) -> TensorId:
    """A pass that the log does not print may have given an output another name."""

    def form(tensor: Tensor) -> object:
        return tensor.dtype, [evaluate(size, {}) for size in tensor.shape]

    state = draft.state
    alike = [x for x in state.output_ids if x not in replacements and not state[x].is_input]
    if len(alike := [id_ for id_ in alike if form(state[id_]) == form(stored)]) != 1:
        message = f"A kernel stores {stored.name}, which the fusion above does not have. {_ADVICE}"
        raise refusal(Kind.UNDEFINED_NAME, message)
    reason = (
        f"It is assumed to be the output {state[alike[0]].name}, "
        "which is the only one with the same type and shape."
    )
    draft.assume(stored.name, reason)
    return alike[0]


def _sort_inputs(draft: Draft) -> None:
    """Tensors come before scalars, and each in order of number."""
    inputs = [x if isinstance(x, Symbol) else draft.state[x] for x in draft.state.inputs]
    ranks = [(isinstance(x, Symbol), _number(x.name)) for x in inputs]
    if (order := sorted(range(len(ranks)), key=ranks.__getitem__)) != sorted(order):
        draft.take(OrderInputs(tuple(order)))


def _launch(segment: Segment) -> dict[str, int]:
    """The pointwise scheduler gives its block's size in words of its own."""
    text = segment.parameters.text if segment.parameters else ""
    found = re.findall(r"Blck([XY]): *(\d{1,9})", text)
    block = {f"blockDim.{axis.lower()}": int(size) for axis, size in found}
    return block | launch_sizes(text) | launch_sizes(segment.launch)
