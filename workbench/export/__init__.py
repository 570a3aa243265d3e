"""A state as code: workbench Python, an nvFuser C++ test, or an `nvfuser_direct` script.

`retrace` turns a history into a script of steps that the language has, and a writer prints that script.
"""

from collections.abc import Sequence

from workbench.diagnostics import Kind, one_of, refusal
from workbench.export.nvfuser import Writer
from workbench.export.nvfuser_adapt import adapted
from workbench.export.nvfuser_cpp import CppWriter
from workbench.export.nvfuser_python import DirectWriter
from workbench.export.python import PythonWriter
from workbench.export.retrace import retrace
from workbench.ids import TensorId
from workbench.ir.history import History
from workbench.schedule.straighten import straightened

_NVFUSER_WRITERS: dict[str, type[Writer]] = {"cpp": CppWriter, "nvfuser_direct": DirectWriter}


def export(history: History, form: str = "python", tensors: Sequence[TensorId] | None = None) -> str:
    """Code for the present state, or for `tensors` and all that they are computed from."""
    one_of(form, ["python", *_NVFUSER_WRITERS], "form", Kind.UNKNOWN_FORM)
    if tensors is not None and not tensors:
        message = "No tensor is selected. Select some, or leave `tensors` out for all."
        raise refusal(Kind.BAD_ARGUMENT, message)
    names = [history.state[id_].name for id_ in tensors or ()]
    history = straightened(history)
    tensors = tensors and [tensor.id for name in names if (tensor := history.state.named(name))]
    if writer := _NVFUSER_WRITERS.get(form):
        script, is_automatic = retrace(history, tensors, writer), any(node.reason for node in history.path())
        return writer(adapted(script) if is_automatic else script).code()
    return PythonWriter(retrace(history, tensors)).code()
