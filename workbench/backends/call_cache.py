"""Running a call on the CPU again, on arrays like the last ones, with all that they share worked out once.

After a large kernel the caches hold nothing of Python's, so each function on the way costs microseconds.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.arith.expr import Symbol
from workbench.backends.runtime.memory import aligned_block, require_memory
from workbench.ir.state import State

if TYPE_CHECKING:
    from workbench.backends.cpu import Compiled
    from workbench.backends.runtime.arrays import Array
    from workbench.backends.runtime.call import Call
    from workbench.lower.kernel_ir import Program

_REMEMBERED = 32
_recent: dict[Hashable, RepeatedCall] = {}


def run_again(state: State, backend: str, inputs: Sequence[Any]) -> list[Array] | None:
    """None unless such a call was remembered."""
    repeat = _recent.get(_signature(state, backend, inputs))
    return repeat.run(inputs) if repeat else None


def remember(call: Call, backend: str, inputs: Sequence[Any], repeat: RepeatedCall) -> None:
    """Only a call that read its inputs in place."""
    signature = _signature(call.state, backend, inputs)
    if signature is not None and all(
        type(x) is not np.ndarray if isinstance(item, Symbol) else call.arrays[item] is x
        for item, x in zip(call.state.inputs, inputs, strict=True)
    ):
        if len(_recent) >= _REMEMBERED:
            _recent.clear()
        _recent[signature] = repeat


def can_repeat(call: Call, program: Program) -> bool:
    """Whether its inputs are on the host, nothing is empty, and each output is a whole buffer of its own."""
    state, binding = call.state, call.binding
    stored = {buffer.tensor for buffer in program.buffers if buffer.role == "output" and buffer.size}
    return (
        all(isinstance(x, np.ndarray) and x.size for x in call.arrays.values())
        and all(binding.shape(state[x]) == binding.stored_shape(state[x]) for x in state.outputs)
        and len(stored.intersection(state.outputs)) == len(state.outputs)
    )


def _signature(state: State, backend: str, inputs: Sequence[Any]) -> Hashable:
    """All that decides the kernel and its scalars. None for arguments of other kinds than the usual."""
    parts: list[Hashable] = [id(state), backend]
    for value in inputs:
        if type(value) is np.ndarray:
            parts += value.shape, value.strides, value.dtype, value.flags.aligned
        elif type(value) in (bool, int, float):
            parts.append(repr(value))
        elif isinstance(value, np.generic):
            parts += value.dtype, value.tobytes()
        else:
            return None
    return tuple(parts) if inputs and type(backend) is str else None


class RepeatedCall:
    """Runs on any inputs that lie as the call's own do."""

    def __init__(self, call: Call, compiled: Compiled, control: bytes) -> None:
        state, binding, buffers = call.state, call.binding, compiled.program.buffers
        self._state = state  # alive, so that no other gets its id
        self._compiled, self._control = compiled, control
        self._inputs = [state.inputs.index(b.tensor) for b in buffers if b.role == "input"]
        made = [buffer for buffer in buffers if buffer.role != "input"]
        self._sizes = [buffer.nbytes for buffer in made]
        self._needed = sum(self._sizes)
        places = {buffer.tensor: place for place, buffer in enumerate(made) if buffer.role == "output"}
        self._outputs = [
            (
                places[t.id],
                binding.shape(t),
                t.dtype.numpy,
                [n * t.dtype.itemsize for n in binding.strides(t)],
            )
            for t in map(state.__getitem__, state.outputs)
        ]

    def run(self, inputs: Sequence[Any]) -> list[Array]:
        require_memory(self._needed, "Running this")
        addresses, blocks, outputs = [], [], []
        for place in self._inputs:
            addresses.append(inputs[place].ctypes.data)
        for size in self._sizes:
            blocks.append(block := aligned_block(size))
            addresses.append(block[2])
        for place, shape, dtype, strides in self._outputs:
            memory, offset, _ = blocks[place]
            outputs.append(np.ndarray(shape, dtype, memory, offset, strides))
        if witness := self._compiled.run_at(addresses, self._control, (inputs, blocks)):
            self._compiled.program.raise_if_failed(witness)
        return outputs
