"""Store each output that overwrites an input in that input's buffer.

>>> f = wb.Fusion()
>>> x = f.input("x", (8,))
>>> f.alias_output(x * 2, x)
>>> f.kernel()
for i1 in range(8):
  x[i1] = x[i1] * 2.0

Only the GPU's program does so. The CPU's passes reorder loads of inputs freely, so its program keeps both
buffers. Either way, `runtime/in_place.py` brings the result into the caller's array.
"""

from collections.abc import Mapping
from dataclasses import replace

from workbench.arith.expr import Expr
from workbench.diagnostics import Diagnostic
from workbench.ids import TensorId
from workbench.ir.state import OutputAlias
from workbench.lower import kernel_ir as kir
from workbench.lower.plan.plan import Plan


class Aliasing:
    """Decides which outputs share a buffer. `notes` say why any other is stored aside and copied afterwards.

    A fusion with no schedule asks for no particular order of its loops, so there a race is only a note.
    """

    def __init__(self, plan: Plan, races: Mapping[TensorId, Diagnostic]) -> None:
        self._plan, self._races = plan, races
        self._shared: list[tuple[kir.Buffer, kir.Buffer]] = []  # of an output, and of its input
        self.problems: list[Diagnostic] = []
        self.notes: list[str] = []
        for alias in plan.state.aliases:
            new, old = plan.storage[alias.output].buffer, plan.storage[alias.input].buffer
            if reason := self._obstacle(alias):
                self.notes.append(
                    f"{new.label} is stored in a temporary buffer, and then copied into {old.label}. {reason}"
                )
            else:
                self._shared.append((new, old))
                self.problems += [races[alias.output]] if alias.output in races else []

    def _obstacle(self, alias: OutputAlias) -> str | None:
        state, binding = self._plan.state, self._plan.binding
        new, old = state[alias.output], state[alias.input]
        if old.id in state.output_ids:
            return f"The old values of {old.name} are an output too."
        layouts = {(binding.stored_shape(x), binding.strides(x)) for x in (new, old)}
        if len(layouts) > 1 or binding.packing(new) or binding.packing(old):
            return "The two tensors have different layouts in memory."
        if new.id in self._races and not any(tensor.is_scheduled for tensor in state.live):
            return f"With no schedule, {self._races[new.id].message}"
        return None

    def in_program(self, program: kir.Program) -> kir.Program:
        if not self._shared:
            return program
        updated = {old: replace(old, updated_by=new.tensor) for new, old in self._shared}
        moved = updated | {new: updated[old] for new, old in self._shared}
        buffers = tuple(dict.fromkeys(moved.get(buffer, buffer) for buffer in program.buffers))
        program = program.map_kernels(lambda kernel: replace(kernel, body=_moved(kernel.body, moved)))
        return replace(program, buffers=buffers)

    def as_shown(self, body: kir.Body) -> kir.Body:
        """A nest for people: an output's buffer takes its input's name, and still says whose it is."""
        renamed = {new: replace(new, name=old.name) for new, old in self._shared}
        return _moved(body, renamed) if renamed else body


def _moved(body: kir.Body, buffers: Mapping[kir.Buffer, kir.Buffer]) -> kir.Body:
    def rule(expr: Expr) -> Expr:
        return (
            replace(expr, buffer=buffers.get(expr.buffer, expr.buffer))
            if isinstance(expr, kir.Cell)
            else expr
        )

    return kir.rewrite_expressions(body, rule)
