"""A frame for each kernel of a fusion that has several."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from workbench.analysis.segments import Traffic, segments, traffic
from workbench.analysis.sizes import example_sizes
from workbench.draw.figures import example_binding, in_bytes
from workbench.draw.notes import Note
from workbench.ir.op import TensorId
from workbench.ir.state import State


@dataclass(frozen=True, slots=True)
class Frame:
    number: int  # from 1, in running order
    title: str
    tensors: tuple[TensorId, ...]
    notes: tuple[Note, ...]


def frames_of(state: State, shown: Collection[TensorId]) -> tuple[Frame, ...]:
    if not any(tensor.ends_kernel for tensor in state) or len(parts := segments(state)) < 2:
        return ()
    binding = example_binding(state)
    notes = (
        [_notes(moved) for moved in traffic(state, example_sizes(state))] if binding else [()] * len(parts)
    )
    return tuple(
        Frame(number, f"Kernel {number} of {len(parts)}", tensors, figures)
        for number, (part, figures) in enumerate(zip(parts, notes, strict=True), 1)
        if (tensors := tuple(id_ for id_ in part if id_ in shown))
    )


def _notes(moved: Traffic) -> tuple[Note, ...]:
    whole = Note(f"reads {in_bytes(moved.bytes_read)}, writes {in_bytes(moved.bytes_written)}")
    return (whole, Note(f"cuts add {in_bytes(moved.added)}", "warning")) if moved.added else (whole,)
