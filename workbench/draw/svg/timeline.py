"""A circular buffer over time: a row for each slot, and a column for each iteration."""

from collections.abc import Iterator

from workbench.diagnostics import plural
from workbench.draw import style
from workbench.draw.svg.sheet import Sheet
from workbench.lower.copies.timeline import Load, Timeline

_MOST_COLUMNS, _MOST_SLOTS = 16, 16
_LEFT, _COLUMN, _ROW = 112, 54, 22
_IN_FLIGHT, _LANDED, _READ, _RACE = style.TINTS[0], style.TINTS[1], "#5fb877", "#f08a82"
# Where each event stands within its column.
_FIRST, _SECOND, _READ_STARTS, _READ_ENDS = 0.08, 0.26, 0.5, 0.96


def timeline_svg(name: str, timeline: Timeline) -> str:
    return _Drawing(style.shortened(name, 32), timeline).sheet.svg()


def sentences(timeline: Timeline) -> Iterator[str]:
    """What the picture shows, in words."""
    options, count = timeline.options, timeline.iterations
    slot = f"Iteration k of {count} reads slot k % {options.stages}"
    if options.prefetch:
        first = "load" if options.prefetch == 1 else f"{options.prefetch} loads"
        yield f"{slot}, and issues the load for iteration k + {options.prefetch}."
        yield f"The prologue issues the first {first}. The epilogue's iterations have nothing left to load."
    else:
        yield f"{slot}, which it has just loaded. There is no prologue."
    if timeline.is_asynchronous:
        pending = plural(options.pending, "group")
        yield f"Each load is a separate commit group, and each wait leaves {pending} in flight."
    else:
        yield "The loads are synchronous, so there is no wait."
    if options.warp_specialized:
        yield (
            f"nvFuser adds a warp group along {options.warp_specialized} that issues the loads. The "
            "computing warps wait on one mbarrier until a slot is full, and arrive on another to release "
            "it."
        )


class _Drawing:
    def __init__(self, name: str, timeline: Timeline) -> None:
        options = timeline.options
        self._timeline, self.sheet = timeline, Sheet(f"{name}: {options}")
        self._steps = range(-options.prefetch, timeline.iterations)[:_MOST_COLUMNS]
        self._slots = min(options.stages, _MOST_SLOTS)
        loads = [timeline.load(k) for k in range(min(timeline.iterations, len(self._steps)))]
        for sentence in sentences(timeline):
            self.sheet.say(sentence)
        if faulty := next((load for load in loads if load.race), None):
            self.sheet.say(
                f"A race: slot {faulty.slot} is {faulty.race}, for iteration {faulty.iteration}.", "promotion"
            )
        if self._steps.stop < timeline.iterations or self._slots < options.stages:
            self.sheet.say("Only the beginning is shown.")
        self._top = self.sheet.bottom + 10
        self._frame()
        for load in loads:
            self._load(load)
        self._waits()
        keys = [(_IN_FLIGHT, "in flight")] * timeline.is_asynchronous + [(_LANDED, "loaded"), (_READ, "read")]
        self.sheet.legend(
            keys + [(style.INK, "wait")] * timeline.is_asynchronous + [(_RACE, "race")] * bool(faulty)
        )

    def _x(self, time: float) -> float:
        return _LEFT + (min(time, self._steps.stop) - self._steps.start) * _COLUMN

    def _y(self, row: int) -> float:
        """The rows are the phases, the iterations, the loads, the slots, and then the reads."""
        return self._top + row * _ROW

    def _frame(self) -> None:
        sheet, timeline, steps = self.sheet, self._timeline, self._steps
        options, last_row = timeline.options, 3 + self._slots
        roles = (
            ("loading warps load", "compute warps read") if options.warp_specialized else ("loads", "reads")
        )
        titles = ["iteration", roles[0], *(f"slot {slot}" for slot in range(self._slots)), roles[1]]
        for row, title in enumerate(titles, 1):
            sheet.label(_LEFT - 8, self._y(row) + 15, title, "faint", anchor="end")
        idle = max(timeline.iterations - options.prefetch, 0)
        phases = {
            "prologue": (steps.start, 0),
            "main loop": (0, idle),
            "epilogue": (idle, timeline.iterations),
        }
        for title, (start, stop) in phases.items():
            if (left := self._x(start)) < (right := self._x(stop)):
                sheet.rectangle(left, self._top, right - left, _ROW - 4, style.FILLS["alone"], style.BORDER)
                sheet.label((left + right) / 2, self._top + 13, title, anchor="middle")
        for step in steps:
            middle, loaded = self._x(step + 0.5), step + options.prefetch
            sheet.rectangle(self._x(step), self._y(1), _COLUMN, last_row * _ROW, "none", style.FILLS["alone"])
            for row, number in ((1, step), (2, loaded), (last_row, step)):
                if 0 <= number < timeline.iterations:
                    sheet.label(middle, self._y(row) + 15, str(number), anchor="middle", bold=row == 1)

    def _load(self, load: Load) -> None:
        if load.slot >= self._slots:
            return
        timeline, y = self._timeline, self._y(3 + load.slot) + 3
        issue, wait = (_SECOND, _FIRST) if timeline.options.prefetch else (_FIRST, _SECOND)
        start, end = load.issued + issue, load.iteration + _READ_ENDS
        landed = min(load.landed + wait, end) if timeline.is_asynchronous else start
        # Two loads that are in one slot at once get half of its row each.
        is_crowded = timeline.options.prefetch >= timeline.options.stages
        height = (_ROW - 6) / (1 + is_crowded)
        y += height * is_crowded * (load.iteration // timeline.options.stages % 2)
        tip = f"The load for iteration {load.iteration}" + (f" is {load.race}" if load.race else "")
        read = load.iteration + _READ_STARTS, end, _RACE if load.race else _READ
        for since, until, fill in ((start, landed, _IN_FLIGHT), (landed, end, _LANDED), read):
            if (left := self._x(since)) < (right := self._x(until)):
                self.sheet.rectangle(left, y, right - left, height, fill, tip=tip)
        if not is_crowded:
            self.sheet.label(self._x(start) + 3, y + 12, str(load.iteration))

    def _waits(self) -> None:
        offset = _FIRST if self._timeline.options.prefetch else _SECOND
        for step in range(self._steps.stop if self._timeline.is_asynchronous else 0):
            self.sheet.rectangle(
                self._x(step + offset) - 0.75, self._y(3), 1.5, self._slots * _ROW, style.INK
            )
