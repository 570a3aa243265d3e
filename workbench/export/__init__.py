"""A state as code: workbench Python, an nvFuser C++ test, or an `nvfuser_direct` script."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.diagnostics import Kind, one_of, refusal
from workbench.export.automatic import adapted
from workbench.export.nvfuser import Writer
from workbench.export.nvfuser_cpp import CppWriter
from workbench.export.nvfuser_python import DirectWriter
from workbench.export.python import python_code
from workbench.export.retracing import Target, retrace
from workbench.ir.history import History
from workbench.ir.op import TensorId

_WRITERS: dict[str, type[Writer]] = {"cpp": CppWriter, "nvfuser_direct": DirectWriter}
FORMS = ("python", *_WRITERS)


def export(history: History, form: str = "python", tensors: Sequence[TensorId] | None = None) -> str:
    """Code for the present state, or for `tensors` and all that they are computed from."""
    one_of(form, FORMS, "form", Kind.UNKNOWN_FORM)
    if tensors is not None and not tensors:
        raise refusal(
            Kind.BAD_ARGUMENT, "No tensor is selected. Select some, or leave `tensors` out for all."
        )
    if writer := _WRITERS.get(form):
        trace = retrace(history, tensors, Target(writer.title, writer.has))
        is_automatic = any(node.reason for node in history.path())
        return writer(adapted(trace) if is_automatic else trace).code()
    return python_code(retrace(history, tensors))
