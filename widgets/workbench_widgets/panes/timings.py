"""The Timings table: a row for each timed run, labelled by its fusion and by the step that differs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from workbench.inspector import HistoryView, no_timings

if TYPE_CHECKING:
    import pandas as pd

    from workbench_widgets.jobs import Run

_LABELS = ("last_step", "fusion", "differs", "step")
_MOST_STEPS_IN_A_LABEL = 2


class Timings:
    """A fusion is called by its program's title, or by its outputs and ops unless it is given a name."""

    def __init__(self, history: HistoryView) -> None:
        self._history, self._names = history, dict[str, str]()

    def name(self, step: int, name: str) -> None:
        self._names[self._history.fusion_title(step)] = name

    def fusion_of(self, step: int) -> str:
        return self._names.get(title := self._history.fusion_title(step), title)

    def rows(self, runs: Sequence[Run]) -> pd.DataFrame:
        """Steps that have been timed in turns have those rows in place of their earlier ones."""
        import pandas as pd

        if not (timed := [run.timing for run in runs if run.timing is not None]):
            return no_timings(list(_LABELS))
        kept: list[pd.DataFrame] = []
        for new in timed:
            kept = [old[~old.step.isin(new.step)] for old in kept] if len(new) > 1 else kept
            kept.append(new)
        return self.labelled(pd.concat(kept, ignore_index=True))

    def labelled(self, rows: pd.DataFrame) -> pd.DataFrame:
        steps = rows.step.tolist()
        fusions, differs = {step: self.fusion_of(step) for step in steps}, dict[int, str]()
        for name in set(fusions.values()):
            own = (step for step, fusion in fusions.items() if fusion == name)
            differs |= differences({step: self._history.outline(step) for step in own})
        return rows.drop(columns="step").assign(
            last_step=list(map(self._history.code, steps)),
            fusion=[fusions[step] for step in steps],
            differs=[differs[step] for step in steps],
            step=steps,
        )


def differences(schedules: Mapping[int, Sequence[str]]) -> dict[int, str]:
    """For each list of steps, the few that tell it from the others.

    >>> differences({1: ["split 4", "inline"], 2: ["split 8", "inline"], 3: ["split 8"]})
    {1: 'split 4', 2: 'split 8; inline', 3: 'split 8; without inline'}
    """
    numbered = {key: _numbered(steps) for key, steps in schedules.items()}
    return {key: _difference(own, list(numbered.values())) for key, own in numbered.items()}


def _numbered(steps: Sequence[str]) -> dict[tuple[str, int], None]:
    """A step may be taken twice, so each has the count of its like before it."""
    seen, numbered = Counter[str](), dict[tuple[str, int], None]()
    for step in steps:
        numbered[step, seen[step]] = None
        seen[step] += 1
    return numbered


def _difference(own: Mapping[tuple[str, int], None], every: Sequence[Mapping[tuple[str, int], None]]) -> str:
    """Greedily, the step that the most of the others lack, and failing that one that they have."""
    others, said = [other for other in every if other.keys() != own.keys()], list[str]()
    while others and len(said) < _MOST_STEPS_IN_A_LABEL:
        step = max(own, key=lambda step: sum(step not in other for other in others), default=None)
        if step and any(step not in other for other in others):
            said.append(step[0])
            others = [other for other in others if step in other]
        else:
            step = next(step for step in others[0] if step not in own)
            said.append(f"without {step[0]}")
            others = [other for other in others if step not in other]
    return "; ".join(said + ["…"] * bool(others)) or next((code for code, _ in reversed(list(own))), "")
