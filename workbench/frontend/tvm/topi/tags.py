"""The tags by which hand-written schedules find their way round TOPI's stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.frontend.tvm.schedules import Operation, Schedule
from workbench.frontend.tvm.tensors import Tensor, tensor_of
from workbench.frontend.tvm.values import mistaken

if TYPE_CHECKING:
    from workbench.frontend.tvm.session import Session

_BROADCASTS = ("elemwise", "broadcast")
_INJECTIVE = (*_BROADCASTS, "injective")


def traverse_inline(session: Session, s: Any, final_op: Any, callback: Any) -> None:
    """Inline the injective stages that lead to this one, and give the callback each stage that is met."""
    if not isinstance(s, Schedule):
        raise mistaken(s, "the schedule")
    seen: set[Tensor] = set()

    def visit(tensor: Tensor) -> None:
        seen.add(tensor)
        if tensor.tag.startswith(_INJECTIVE):
            if tensor not in s.plan.roots:
                session.apply(session.attribute(session.item(s, tensor), "compute_inline"), [], {})
            for source in tensor.input_tensors:
                if source.formula is not None and source not in seen:
                    visit(source)
        session.apply(callback, [tensor], {})

    visit(tensor_of(final_op.tensor if isinstance(final_op, Operation) else final_op))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "traverse_inline": traverse_inline,
    "is_broadcast": lambda session, tag: tag.startswith(_BROADCASTS),
    "is_injective": lambda session, tag: tag.startswith(_INJECTIVE),
}
