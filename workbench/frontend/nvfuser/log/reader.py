"""Reads one compilation as a timeline: the definition, the passes, the segmenter, and each kernel in turn."""

from __future__ import annotations

import re
from dataclasses import replace

from workbench.analysis.sizes import are_usable, example_sizes
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Error, Kind, listed, plural, refusal
from workbench.frontend.nvfuser.dump.draft import Draft, Surroundings, note_passed_over
from workbench.frontend.nvfuser.dump.extensions import alias_outputs
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.frontend.nvfuser.dump.sizes import given_launch, set_layouts
from workbench.frontend.nvfuser.log.circular_buffers import add_circular_buffers
from workbench.frontend.nvfuser.log.compilations import Compilation
from workbench.frontend.nvfuser.log.fills import fills_in_cuda, fills_in_script
from workbench.frontend.nvfuser.log.kernels import Kernels
from workbench.frontend.nvfuser.log.offsets import random_offsets
from workbench.frontend.nvfuser.log.sections import Part, Section
from workbench.frontend.nvfuser.log.segmenter import WITHOUT_KERNEL, Segment, attempts, segments
from workbench.frontend.nvfuser.log.sizes import arguments, choose_sizes, scalar_arguments
from workbench.frontend.nvfuser.log.versions import Version, Versions
from workbench.frontend.nvfuser.log.whole_fusion import WholeFusion
from workbench.frontend.recording import Recording
from workbench.ir.log import Excerpt, Log, LoggedSegment, LogStage, StageKind
from workbench.ir.state import State
from workbench.ir.step import Transition
from workbench.schedule.builder import InOrder

_SEGMENTER = "nvFuser's segmenter chose this."


class Timeline:
    """A stage is opened, and then steps are tried in a draft and kept. One that gets no step is left out."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.stages: list[LogStage] = []
        self._opened: LogStage | None = None
        self._reason: str | None = None

    def open(self, stage: LogStage, reason: str | None = None) -> None:
        """The steps of a schedule have a `reason`, by which `auto_schedule` knows to leave them out."""
        self._opened, self._reason, self.recording.line = stage, reason, stage.line

    def draft(self, line: int) -> Draft:
        return Draft(state=self.recording.state, line=line)

    def keep(self, draft: Draft) -> None:
        """Keep each of its steps, and then raise its failure, if it has one."""
        if draft.transitions and self._opened:
            self.stages.append(self._opened)
            self._opened = None
        draft.record(self.recording, stage=len(self.stages) - 1, reason=self._reason)
        if draft.failure:
            raise Error(draft.failure)

    def keep_as_one(self, draft: Draft, title: str, line: int) -> None:
        """Keep its steps as a single one, so that the fusion is never seen half rewritten."""
        step = InOrder(tuple(taken.step for taken in draft.transitions), title)
        whole = Transition(step, tuple(draft.primitives), self.recording.state, draft.state, line=line)
        self.keep(replace(draft, transitions=[whole]))

    def remark(self, title: str, line: int) -> None:
        """Take a step that changes nothing, for something that the log says."""
        self.keep_as_one(self.draft(line), title, line)


class LogReader:
    """`script` is the fusion that the text's own script defines. `has_failed` says that it has an error."""

    def __init__(
        self, compilation: Compilation, script: State | None, has_failed: bool, recording: Recording
    ):
        self._compilation, self._script, self._has_failed = compilation, script, has_failed
        self._recording, self._timeline = recording, Timeline(recording)
        self._versions = Versions(compilation)
        self._attempts = tuple(attempts(compilation))
        self._segments, self._strays = segments(compilation)
        if len(self._segments) == 1 and self._attempts:
            self._segments[0].scheduler = self._segments[0].scheduler or self._attempts[0].accepted
        self._around = Surroundings(fills=fills_in_cuda(self._segments), highest=compilation.highest_axis)
        self._kernels = Kernels(self._segments, None, self._around)

    def read(self) -> None:
        try:
            if self._versions.all:
                self._follow_whole_fusion()
            else:
                self._join_segments()
            for place in range(len(self._segments)):
                self._schedule(place)
            for stray in (kernel.best.section for kernel in self._strays):
                message = (
                    "This kernel does not match any of the segments above. Paste the kernel's IR alone, "
                    "or paste the whole log."
                )
                raise refusal(Kind.NOT_UNDERSTOOD, message, line=stray.line)
            if (last := self._compilation.sections[-1]).has_transforms and not self._has_failed:
                self._is_complete(last)  # which stops the paste if it is not
            self._note_unscheduled()
        except Error as error:
            self._recording.stop(error.diagnostic)
        logged = tuple(map(self._logged, range(len(self._segments))))
        stages, unchanged = tuple(self._timeline.stages), tuple(self._versions.unchanged)
        self._recording.log = Log(stages, self._attempts, logged, unchanged)

    def _logged(self, place: int) -> LoggedSegment:
        x, names = self._segments[place], (self._kernels.renamed(place), self._kernels.scalars(place))
        return LoggedSegment(x.group, x.scheduler, x.parameters, _code(x.cuda), *names, x.launch)

    def read_definition(self) -> None:
        """Read only as far as it takes to know the fusion's inputs and outputs."""
        try:
            self._define(self._versions.all) if self._versions.all else self._join_segments()
        except Error as error:
            self._recording.stop(error.diagnostic)

    def _follow_whole_fusion(self) -> None:
        whole, later = self._define(self._versions.all)
        rewritten = later.pop() if later and later[-1].section.part is Part.REWRITTEN else None
        for version in later:
            line = version.section.heading_line
            self._timeline.open(LogStage(StageKind.PASS, version.title, line, version.change))
            self._rewrite(whole, version)
        self._open_segmenter(rewritten)
        if rewritten:
            self._rewrite(whole, rewritten)
        if not all(self._is_complete(section) for section in self._compilation.parts(Part.GROUPS)):
            self._segments = []
        for segment in (segment for segment in self._segments if segment.listing):
            # A listing may have none of its ops, or keep one that the segmenter took back.
            segment.members = whole.between(segment.inputs, segment.stored)
        self._kernels = Kernels(self._segments, whole, self._around)
        if self._segments:
            draft = self._timeline.draft(self._segments[0].line)
            (self._kernels.cut if self._segments[0].listing else self._kernels.replace_all)(draft)
            self._keep_cuts(draft)

    def _define(self, versions: list[Version]) -> tuple[WholeFusion, list[Version]]:
        """Take the steps of the first print. The result has the later ones."""
        first, *later = versions
        dump = self._versions.dump_of(first)
        fills = fills_in_script(self._script, dump) if self._script else {}
        fills |= random_offsets(dump, self._script)
        self._around = replace(self._around, fills={**fills, **self._around.fills})
        whole = WholeFusion(dump, self._around)
        draft = whole.define(self._recording.state)
        is_dynamic = any(re.search(r"[\[ ]\?S\d", line) for line in first.print.math)
        state = draft.state
        if later and is_dynamic and (draft.failure or not are_usable(state, example_sizes(state))):
            reason = (
                "This fusion has dynamic ops that depend on the input sizes, "
                "so the timeline starts at the concretized fusion."
            )
            self._recording.skip(first.section.heading, reason, first.section.heading_line)
            return self._define(later)
        is_first = first.section.part <= Part.BEFORE_PASSES
        title = "the fusion as defined" if is_first else f"the fusion after {first.title}"
        self._timeline.open(LogStage(StageKind.DEFINITION, title, first.section.heading_line))
        if first.print.dump.inputs is None and not self._versions.listing:
            reason = (
                "The log does not list them, so they are assumed to be its tensors "
                "in global memory, sorted by tensor number."
            )
            self._recording.assume("the inputs and outputs", reason, first.section.line)
        self._keep_definition(draft, replace(dump), later[-1] if later else None)
        note_passed_over(dump, self._recording)
        return whole, later

    def _keep_definition(self, draft: Draft, dump: Dump, last: Version | None = None) -> None:
        def final() -> State:
            whole = last and WholeFusion(self._versions.dump_of(last), self._around)
            return whole.define(State()).state if whole else draft.state

        dump.arguments = arguments(self._compilation, self._script)
        dump.sizes |= scalar_arguments(draft.state, self._script)
        if not draft.failure:
            choose_sizes(draft, dump, self._compilation, self._recording, final, self._kernels.can_launch)
        self._timeline.keep(draft)
        set_layouts(dump, self._recording)

    def _rewrite(self, whole: WholeFusion, version: Version) -> None:
        if not self._is_complete(version.section):
            return
        line, before = version.section.heading_line, self._recording.state
        whole.rewrite(draft := self._timeline.draft(line), self._versions.dump_of(version), version.title)
        self._timeline.keep_as_one(draft, f"{version.title}: {_difference(before, draft.state)}", line)
        note_passed_over(version.print.dump, self._recording)

    def _is_complete(self, section: Section) -> bool:
        """A log may end anywhere if nvFuser failed. Otherwise it was cut off, which stops the paste."""
        if section.is_closed or section is not self._compilation.sections[-1]:
            return True
        line = section.heading_line
        if not self._has_failed:
            message = "The log ends inside this section, so the rest of the timeline is missing."
            raise refusal(Kind.SYNTAX_ERROR, f"{message} Paste all of it.", line=line)
        reason = "nvFuser failed before it finished printing this section."
        self._recording.skip(section.heading, reason, line)
        return False

    def _join_segments(self) -> None:
        first = self._segments[0]
        title = "the fusion assembled from its kernels' IR" if self._segments[1:] else "the fusion as printed"
        self._timeline.open(LogStage(StageKind.DEFINITION, title, min(x.line for x in self._segments)))
        draft = self._timeline.draft(first.line)
        try:
            ends = self._compilation.ends
            stored = self._kernels.define_listed(draft, *ends) if ends else self._kernels.define_all(draft)
        except Error as error:
            draft.fail(error.diagnostic)
        kernels = [segment.kernel.dump for segment in self._segments if segment.kernel]
        for dump in kernels:
            alias_outputs(draft, dump)
        sizes = {name: size for dump in kernels for name, size in dump.sizes.items() if "." not in name}
        domains = {name: own for dump in kernels for name, own in dump.domains.items()}
        self._keep_definition(draft, Dump(first.line, domains=domains, sizes=sizes))
        if self._is_automatic:
            self._open_segmenter(None)
        self._kernels.group(draft := self._timeline.draft(first.line), stored)
        self._keep_cuts(draft)

    @property
    def _is_automatic(self) -> bool:
        """One kernel with no scheduler and nothing before it may have been scheduled by hand."""
        return bool(self._versions.all or self._segments[1:] or self._segments[0].scheduler)

    def _open_segmenter(self, rewritten: Version | None) -> None:
        sections = self._compilation.parts(Part.ATTEMPT, Part.GROUPS)
        lines = [*(x.heading_line for x in sections), *(x.line for x in self._segments), self._recording.line]
        change = rewritten.change if rewritten else ""
        self._timeline.open(LogStage(StageKind.SEGMENTER, "the segmenter", lines[0], change), _SEGMENTER)
        if self._attempts:
            accepted = sum(attempt.accepted is not None for attempt in self._attempts)
            title = f"the segmenter: {plural(len(self._attempts), 'attempt')}, {accepted} accepted"
            self._timeline.remark(title, self._attempts[0].line)

    def _keep_cuts(self, draft: Draft) -> None:
        cuts = [tensor.name for tensor in draft.state if tensor.is_cut]
        schedulers = ", ".join(segment.scheduler for segment in self._segments if segment.scheduler)
        title = plural(len(self._segments), "segment") + (f" ({schedulers})" if schedulers else "")
        title += f", cut at {listed(cuts)}" if cuts else ""
        self._timeline.keep_as_one(draft, title, min(segment.line for segment in self._segments))

    def _schedule(self, place: int) -> None:
        raise_if_cancelled()
        segment, timeline, kernels = self._segments[place], self._timeline, self._kernels
        title = f"kernel {place + 1}" + (f" ({segment.scheduler})" if segment.scheduler else "")
        line = segment.kernel.section.line if segment.kernel else segment.line
        scheduler = f"{segment.scheduler} scheduler" if segment.scheduler else "scheduler"
        reason = f"nvFuser's {scheduler} chose this." if self._is_automatic else None
        timeline.open(LogStage(StageKind.SEGMENT, title, line, segment=place), reason)
        parameters = segment.parameters
        timeline.remark(f"{title}: {_summary(segment)}", parameters.line if parameters else line)
        if segment.kernel is None or (not segment.kernel.dump.statements and not segment.kernel.dump.failure):
            if not segment.kernel and segment.stored and segment.scheduler not in (*WITHOUT_KERNEL, "no_op"):
                advice = (
                    "The log has no IR for this segment, so it is unscheduled. Add fusion_ir to NVFUSER_DUMP."
                )
                self._recording.assume(title, advice, line)
            return
        kernels.launches[place] |= given_launch(self._recording, segment.kernel.dump)
        if place not in kernels.readings:
            before = self._recording.state
            kernels.replace_ops(draft := timeline.draft(line), place)
            timeline.keep_as_one(draft, f"{title}: {_difference(before, draft.state, False)}", line)
        draft = kernels.readings[place].schedule(self._recording.state)
        if not draft.failure:
            add_circular_buffers(draft, segment, kernels.readings[place].tensors.values(), self._script)
        timeline.keep(draft)
        note_passed_over(segment.kernel.dump, self._recording)

    def _note_unscheduled(self) -> None:
        """A log that was cut off between two sections shows it only by the kernels that it lacks."""
        state = self._recording.state
        if self._has_failed or (self._compilation.parts(Part.GROUPS) and self._segments):
            return
        stored = {id_ for group in state.groups for id_ in group.outputs}
        left = (state[id_] for id_ in dict.fromkeys(state.outputs) if id_ not in stored)
        if names := [tensor.name for tensor in left if not tensor.is_input]:
            reason = (
                "No kernel in the log computes this tensor, so it is unscheduled, and f.check() says "
                "nothing about nvFuser's schedule for it. Paste a complete log made with "
                "NVFUSER_DUMP=segmented_fusion,fusion_ir."
            )
            self._recording.assume(listed(names), reason, self._compilation.sections[-1].heading_line)


def _difference(before: State, after: State, lists_changed: bool = True) -> str:
    """By name, for a title. A kernel makes all of its tensors again, so only its additions tell anything."""
    old, new = ({t.name: t.id for t in state if t.is_named} for state in (before, after))
    effects = {
        "adds": [name for name in new if name not in old],
        "removes": [name for name in old if name not in new],
        "changes": [name for name in new if lists_changed and old.get(name, new[name]) != new[name]],
    }
    phrases = [f"{verb} {listed(names)}" for verb, names in effects.items() if names]
    has_other_outputs = lists_changed and before.outputs != after.outputs
    return "; ".join(phrases) or ("changes the outputs" if has_other_outputs else "the same ops")


def _summary(segment: Segment) -> str:
    """The parameters on one line, without the statistics that they were chosen from."""
    if segment.scheduler in WITHOUT_KERNEL:
        return "nvFuser generates no kernel for it"
    if segment.parameters is None:
        return "the log has no parameters for it"
    text = re.split(r"Parameters =+", segment.parameters.text)[-1]
    lines = (" ".join(line.split()).strip(" /=") for line in text.split("\n"))
    return "; ".join(line for line in lines if line and not line.startswith(("Tag:", "Compile Parameters")))


def _code(cuda: Section | None) -> Excerpt | None:
    """The lines between the heading and the rule that closes it."""
    if cuda is None:
        return None
    lines = cuda.lines[1 : -1 if cuda.is_closed else None]
    blank = next((row for row, line in enumerate(lines) if line.strip()), 0)
    return Excerpt("\n".join(lines[blank:]).rstrip() + "\n", cuda.line + 1 + blank)
