"""A state as code: workbench Python, an nvFuser C++ test, an `nvfuser_direct` script, or Halide or TVM.

`retrace` turns a history into a script of steps that the language has, and a writer prints that script.
Halide and TVM order their steps in their own ways, so `staged` writes the state that the script leads to.
"""

from collections.abc import Sequence

from workbench.analysis.sizes import check_sizes, example_sizes
from workbench.diagnostics import Kind, one_of, refusal
from workbench.export.nvfuser import Writer
from workbench.export.nvfuser_adapt import adapted
from workbench.export.nvfuser_cpp import CppWriter
from workbench.export.nvfuser_python import DirectWriter
from workbench.export.nvfuser_rewrites import WithRewrites, as_definitions
from workbench.export.python import PythonWriter
from workbench.export.retrace import Script, retrace
from workbench.export.staged import WRITERS
from workbench.ids import TensorId
from workbench.ir.history import History
from workbench.schedule.builder import flattened
from workbench.schedule.straighten import straightened

_NVFUSER_WRITERS: dict[str, type[Writer]] = {"cpp": CppWriter, "nvfuser_direct": DirectWriter}


def export(history: History, form: str = "python", tensors: Sequence[TensorId] | None = None) -> str:
    """Code for the present state, or for `tensors` and all that they are computed from."""
    one_of(form, ["python", *_NVFUSER_WRITERS, *WRITERS], "form", Kind.UNKNOWN_FORM)
    if tensors is not None and not tensors:
        message = "No tensor is selected. Select at least one, or omit `tensors` to export all of them."
        raise refusal(Kind.BAD_ARGUMENT, message)
    names = [history.state[id_].name for id_ in tensors or ()]
    history = straightened(history)
    tensors = tensors and [tensor.id for name in names if (tensor := history.state.named(name))]
    if writer := _NVFUSER_WRITERS.get(form):
        if not any(node.reason for node in history.path()):
            return writer(retrace(history, tensors, writer)).code()
        return writer(adapted(as_definitions(retrace(history, tensors, WithRewrites(writer)), writer))).code()
    if form not in WRITERS:
        return PythonWriter(retrace(history, tensors)).code()
    script = retrace(history, tensors) if tensors else Script(history.state, list(history.transitions()))
    if not script.state.outputs:
        raise refusal(Kind.NO_OUTPUTS, "This fusion has no output to compute. Mark one with f.output.")
    check_sizes(script.state, sizes := example_sizes(script.state))
    return WRITERS[form](list(flattened(script.transitions)), sizes).code(script.notes)
