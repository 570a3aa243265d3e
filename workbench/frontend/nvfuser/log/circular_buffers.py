"""nvFuser's IR does not show a circular buffer. A scheduler's parameters do, and so does a log's script."""

from __future__ import annotations

import re
from collections.abc import Iterable

from workbench.diagnostics import Error
from workbench.frontend.nvfuser.dump.draft import Draft
from workbench.frontend.nvfuser.dump.syntax.terms import circular_buffer_of
from workbench.frontend.nvfuser.log.segmenter import Segment
from workbench.ids import TensorId
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.load_store import CircularBuffer

_OPTIONS = re.compile(
    r"CircularBufferOptions\{ stage=(\d{1,4}), prefetch=(\d{1,4}), ()type="  # with no `pending`
    r"(?:Pipelined|WarpSpecializedOn(TID[xyz])"
    r"RegisterSharing_(?:None|(\d{1,3})_(\d{1,3}))StageSlicePosition_(?:None|(\d{1,2})))"
)
_IN_CUDA = re.compile(
    r"waitParity\(toSmem\(\(&T\d+\[\D"  # a wait for the mbarrier of a slot
    r"|cp\.async\.wait_group"  # a wait that leaves copies in flight
    r"|#pragma unroll (?!1\b)\d"  # a main loop, which is unrolled by its prefetch distance
    r"|\(1 \+ i\d+\) % \d"  # with a distance of 1, only the slot of the next iteration shows it
)


def add_circular_buffers(
    draft: Draft, segment: Segment, own: Iterable[TensorId], script: State | None
) -> None:
    """Give them to the kernel's `own` tensors, which are scheduled, or say that they are left out."""
    state, parameters = draft.state, segment.parameters
    listed = circular_buffer_of(_OPTIONS.search(parameters.text)) if parameters else None
    tensors = [state[id_] for id_ in dict.fromkeys(own) if id_ in state and not state[id_].is_input]
    if listed:  # nvFuser's normalization scheduler gives them to each TMA load that it has inlined
        loads = (
            x for x in tensors if x.op_type.is_tma and x.inline_position and x.id not in state.output_ids
        )
        chosen = {load.id: listed for load in loads}
    else:
        written = {_path(script, x): x.circular_buffer for x in script if x.circular_buffer} if script else {}
        chosen = {x.id: options for x in tensors if written and (options := written.get(_path(state, x)))}
    for id_, options in chosen.items():
        try:
            draft.take(CircularBuffer.of(id_, options))
        except Error as error:
            reason = f"Its circular buffering could not be applied. {error.diagnostic.message}"
            draft.assume(state[id_].name, reason)
    if not chosen and segment.cuda and any(map(_IN_CUDA.search, segment.cuda.lines)):
        reason = (
            "The CUDA kernel appears to use circular buffering, but the IR does not say for which tensor, "
            "so the fusion has none. To add it, call circular_buffer on that tensor."
        )
        draft.assume("a circular buffer", reason)


def _path(state: State, tensor: Tensor) -> tuple[object, ...]:
    """What tells a load in a script and in its log alike: the input, and the ops on the way from it."""
    way: list[object] = [tensor.inline_position]
    while tensor.op and len(tensor.producers) == 1:
        way.append((tensor.op.name, tensor.op_type, state.memory(tensor)))
        tensor = state[tensor.producers[0]]
    return (*way, state.inputs.index(tensor.id) if tensor.is_input else tensor.op and tensor.op.name)
