"""A normalisation with more terms than a block can keep goes over them in passes, and reads them in each.

Many blocks share the terms, so a grid sync follows each reduction. A value that crossed it would have to be
stored, which costs more than computing it again:

>>> f = wb.Fusion()
>>> x = wb.neg(f.input("x", (8192, 64)), name="t")
>>> y = f.output(x - wb.sum(x, [0], keep_dim=True))
>>> [kernel.scheduler for kernel in f.auto_schedule("cuda").kernels]
['normalisation']
>>> len(f["x"]._ir.consumers)
2
"""

from workbench.autoschedule.iteration_space import is_reduction
from workbench.autoschedule.kernel import Kernel
from workbench.ids import TensorId
from workbench.schedule.builder import ScheduleBuilder
from workbench.schedule.rewrites.recompute import Recompute


def separate_passes(builder: ScheduleBuilder, kernel: Kernel) -> None:
    """Give each pass its own copy of every tensor of terms that it needs, and note them in its space."""
    earliest: dict[TensorId, int] = {}  # the number of reductions, one after another, that it waits for
    for tensor in kernel.tensors:
        inside = (id_ for id_ in tensor.producers if id_ in earliest)
        earliest[tensor.id] = max((earliest[x] + is_reduction(kernel.state[x]) for x in inside), default=0)
    space = kernel.space
    for tensor in reversed(kernel.tensors):
        if is_reduction(tensor) or not kernel.has_terms(tensor.id):
            space.passes[tensor.id] = earliest[tensor.id]
            continue
        readers: dict[int, list[TensorId]] = {}
        for id_ in (id_ for id_ in builder.state[tensor.id].consumers if id_ in space.passes):
            readers.setdefault(space.passes[id_], []).append(id_)
        space.passes[tensor.id] = min(readers, default=earliest[tensor.id])
        for number in sorted(readers)[1:]:
            reason = (
                f"{tensor.name} is too large for a persistent buffer, so pass {number + 1} over the "
                "reduction axis recomputes it."
            )
            again = builder.make(Recompute(tensor.id, tuple(readers[number])), reason)
            space.add_twin(builder.state[again], tensor)
            space.passes[again] = number
