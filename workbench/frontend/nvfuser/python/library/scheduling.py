"""The calls that schedule, as `fd.sched.split(t, …)` or `t.split(…)`."""

from __future__ import annotations

from typing import Any

from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.nvfuser.cpp.library import bounded, domains, scheduling
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.frontend.nvfuser.products import located
from workbench.frontend.nvfuser.python.building import Building
from workbench.frontend.nvfuser.python.library.overloads import entry
from workbench.ids import TensorId
from workbench.ir.domain import ParallelType
from workbench.ir.mesh import DeviceMesh
from workbench.ir.python_syntax import TensorRef
from workbench.ir_text.rows import Size
from workbench.schedule.policies.inline import InlineAllAt, InlineMost
from workbench.schedule.primitives.loops import Parallelize
from workbench.schedule.primitives.mesh import SetDeviceMesh


def _both(*names: str) -> list[str]:
    return [f"{owner}.{name}" for name in names for owner in ("sched", "Tensor")]


def _ids(tensors: list[TensorRef] | None) -> tuple[TensorId, ...] | None:
    """An empty list stands for all."""
    return tuple(tensor.id for tensor in tensors or ()) or None


@entry(*_both("split", "inner_split", "outer_split"))
def split(c: Building, arg: TensorRef, dim: int, factor: Size, inner_split: bool = True, *, name: str) -> Any:
    return scheduling.split(c, arg, dim, factor, inner_split, name=name)


@entry(*_both("reorder"))
def reorder(c: Building, arg: TensorRef, old2new: dict[int, int]) -> TensorRef:
    return scheduling.reorder(c, arg, list(old2new.items()))


@entry("sched.parallelize")
def parallelize(c: Building, arg: TensorRef, axis: int, parallel_type: ParallelType) -> None:
    arg, axis = located(c, arg, axis)
    c.take(Parallelize(arg.id, c[arg].loop_index(axis), parallel_type))


@entry(*_both("set_device_mesh", "_set_device_mesh"))
def set_device_mesh(c: Building, arg: TensorRef, mesh: DeviceMesh) -> None:
    c.take(SetDeviceMesh.of(arg.id, mesh))


@entry("sched.set_allocation_as_loop")
def allocate_as_loop(c: Building, arg: TensorRef) -> None:
    domains.set_allocation(c, arg, [AxisRef(arg.id, axis) for axis in c[arg].loop], True)


@entry("sched.bounded_transform_backward")
def transform_backward(
    c: Building, arg: TensorRef, pos: int, to: list[TensorRef], propagate_parallel_type: bool = False
) -> None:
    bounded.backward(
        c, arg, pos, to, bounded.Options(parallel_position=-1 if propagate_parallel_type else None)
    )


@entry("sched.inline_most")
def inline_most(c: Building, selected_tensors: list[TensorRef] | None = None) -> None:
    c.take(InlineMost(c.recording.inlining, _ids(selected_tensors)))


@entry("sched.inline_at")
def inline_at(
    c: Building,
    arg: TensorRef,
    pos: int = -1,
    best_effort: bool = False,
    selected_tensors: list[TensorRef] | None = None,
) -> None:
    c.take(InlineAllAt(arg.id, pos, best_effort, _ids(selected_tensors), c.recording.inlining))


_HEURISTICS = (f"compute_{kind}heuristics" for kind in ("", "pointwise_", "reduction_", "matmul_"))


@entry(*(f"sched.{name}" for name in ("can_schedule", "find_compatible_schedulers", *_HEURISTICS)))
def ask_scheduler(c: Building, *arguments: Any, **options: Any) -> Unknown:
    c.note("It only queries nvFuser's schedulers, which a paste does not run.")
    return Unknown("nvFuser's schedulers are not run here")


@entry("sched.schedule")
def schedule(c: Building, *arguments: Any, **options: Any) -> Unknown:
    """As with `fd.execute`, the definition is whole without it. But no later call can build on its result."""
    c.note(
        "A paste does not run nvFuser's scheduler. f.ask_nvfuser() shows the schedule that nvFuser chooses."
    )
    c.unread = not_understood(
        f"This call builds on the automatic schedule from line {c.recording.line}, but a paste does not run "
        "nvFuser's scheduler. Write that schedule as explicit calls, or paste nvFuser's log."
    )
    return Unknown("nvFuser's schedulers are not run here")
