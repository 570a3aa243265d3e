"""What a derivation says of devices and of grouped reductions."""

from collections.abc import Iterator

from workbench.analysis.collectives import collectives
from workbench.analysis.sharding import Shardings, device_axes, is_distributed
from workbench.analysis.sizes import example_sizes
from workbench.arith.printer import format_expr
from workbench.diagnostics import listed
from workbench.ir.domain import ParallelType
from workbench.ir.tensor import Tensor
from workbench.lower.derivation.setting import Setting
from workbench.lower.sharding_rules import axis_problems


def device_notes(setting: Setting, tensor: Tensor, consumer: Tensor | None) -> Iterator[str]:
    state, running = setting.state, consumer or tensor
    if not is_distributed(state):
        return
    loops = dict(zip(running.loop, setting.nest.stage_of[running.id].loops, strict=True))
    for axis in device_axes(running):
        index = format_expr(setting.variable(loops[axis.id]))
        yield f"{index} is the device's index along {axis.parallel}, so each device runs one value of it."
    shardings = Shardings(state, example_sizes(state))
    if axis_problems(shardings):
        return
    if sharded := shardings[tensor.id].axes:
        axes = listed(
            f"axis {tensor.visible.index(x.axis)} along {parallel}" for parallel, x in sharded.items()
        )
        yield (
            f"{tensor.name} is sharded across devices: {axes}. This address is an offset into the whole "
            "tensor. See f.shards()."
        )
    for each in collectives(shardings):
        if (each.producer, each.consumer) == (tensor.id, running.id):
            yield each.sentence(state)


def grouping_notes(setting: Setting, tensor: Tensor) -> Iterator[str]:
    """For the tensor's own statement."""
    state, stage = setting.state, setting.nest.stage_of[tensor.id]
    if others := [state[id_].name for id_ in state.reduction_group(tensor.id) if id_ != tensor.id]:
        yield f"{tensor.name} is grouped with {listed(others)}: they are reduced in the same loops."
    if loops := [loop for loop in stage.loops if loop.parallel is ParallelType.GROUP]:
        names = listed(format_expr(setting.variable(loop)) for loop in loops)
        yield f"nvFuser handles the elements of {tensor.name} for all values of {names} in one grouped call."
