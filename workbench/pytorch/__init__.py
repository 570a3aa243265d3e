"""PyTorch functions and modules as fusions. PyTorch itself is imported only when one is traced."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from workbench.api.fusion import Fusion
from workbench.diagnostics import Kind, refusal, shown
from workbench.ops.arguments import flag


def from_torch(
    function_or_module: Callable[..., Any], *example_inputs: Any, dynamic: bool = True, backward: bool = False
) -> Fusion:
    """Trace a PyTorch function or module with `torch.export`, and return its operations as a fusion.

    Run the fusion with arguments like the examples. A module's parameters and buffers become additional
    inputs, which are read from the module unless you pass them too.

    Args:
        function_or_module: What to trace.
        example_inputs: The arguments to trace it with.
        dynamic: Whether the sizes of the arguments are symbolic. Otherwise they are fixed.
        backward: Whether the fusion also takes a gradient for each output, and returns the gradients of the
            inputs and the parameters.
    """
    if not callable(function_or_module):
        message = f"from_torch needs a function or a module, not {shown(function_or_module)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    if find_spec("torch") is None:
        message = (
            "from_torch needs PyTorch, which is not installed. The CPU build is enough: pip install torch"
        )
        raise refusal(Kind.NO_PYTORCH, message)
    from workbench.pytorch.graph import translate
    from workbench.pytorch.trace import trace

    dynamic, backward = flag(dynamic, "dynamic"), flag(backward, "backward")
    return translate(trace(function_or_module, example_inputs, dynamic, backward))
