"""When each load of a circular buffer is issued, waited for and read, in the order that `emit/copies` writes.

Time counts the iterations of the main loop, so the prologue's steps are negative. An iteration waits, then
issues a load, and then reads. With a prefetch distance of 0 it issues the load first.

>>> timeline = Timeline(CircularBufferOptions(stages=3, prefetch=2, pending=1), 8, is_asynchronous=True)
>>> timeline.load(4)
Load(iteration=4, slot=1, issued=2, landed=4, overwritten=5)
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.load_store import CircularBufferOptions
from workbench.lower.emit.copies import is_asynchronous_load
from workbench.lower.plan.plan import Plan
from workbench.lower.plan.stage import Stage


@dataclass(frozen=True, slots=True)
class Load:
    """What fills a slot for the main loop's `iteration` to read."""

    iteration: int
    slot: int
    issued: int
    landed: int  # the iteration whose wait covers it; a synchronous load lands as it is issued
    overwritten: int | None  # when the next load into its slot is issued

    @property
    def race(self) -> str | None:
        if self.overwritten is not None and self.overwritten <= self.iteration:
            return "overwritten too soon"
        return "read before its wait" if self.landed > self.iteration else None


@dataclass(frozen=True, slots=True)
class Timeline:
    options: CircularBufferOptions
    iterations: int
    is_asynchronous: bool

    def load(self, iteration: int) -> Load:
        stages, prefetch = self.options.stages, self.options.prefetch
        issued = iteration - prefetch
        landed = max(issued + (prefetch > 0) + self.options.pending, 0) if self.is_asynchronous else issued
        overwritten = issued + stages if iteration + stages < self.iterations else None
        return Load(iteration, iteration % stages, issued, landed, overwritten)


def timeline_of(plan: Plan, stage: Stage) -> Timeline | None:
    """There is none if the stage has no circular buffer, or its loop has one iteration at these sizes."""
    if not (pipeline := plan.storage[stage.tensor.id].pipeline):
        return None
    return Timeline(pipeline.options, pipeline.iterations, is_asynchronous_load(plan.state, stage.tensor))
