"""Runs `torch.export`, and decomposes what it gives into the ops that `aten.py` translates."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event
from traceback import walk_tb
from typing import Any

import torch
from torch._dynamo.variables.torch_function import TorchFunctionModeStackStateManager
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.pytorch.assumptions import Assumptions
from workbench.pytorch.decompositions import decompositions
from workbench.pytorch.lines import LineRecorder, users_line
from workbench.pytorch.signature import TorchSignature


@dataclass(frozen=True)
class Trace:
    """`program` takes the tensors of `signature`. `output_names` has a name for each of its results."""

    program: torch.export.ExportedProgram
    signature: TorchSignature
    output_names: Sequence[str]
    root: torch.nn.Module  # which owns the parameters and the buffers
    captured: dict[str, torch.Tensor]  # the tensors that the function's code names, other than its arguments


def trace(function: Callable[..., Any], examples: Sequence[Any], dynamic: bool, backward: bool) -> Trace:
    signature, captured = TorchSignature.of(function, examples), _captured(function)
    modules = {name: value for name, value in captured.items() if isinstance(value, torch.nn.Module)}
    depends_on_strides = Event()  # export restores the attributes of a module, so this cannot be one
    root = _Root(function, signature, modules, depends_on_strides.set)
    with _reporting_failures():
        if backward:
            root = _Gradients(root)
        try:
            program = _export(root, dynamic)
        except _TakesGradients:
            root.takes_gradients = True
            program = _export(root, dynamic)
    tensors = {name: value for name, value in captured.items() if isinstance(value, torch.Tensor)}
    signature = root.signature.with_fixed_layouts() if depends_on_strides.is_set() else root.signature
    return Trace(program, signature, root.output_names, root, tensors)


def _captured(function: Callable[..., Any]) -> dict[str, Any]:
    """What a function refers to by name. A module, and the owner of a method, have the name `self`."""
    if isinstance(owner := getattr(function, "__self__", function), torch.nn.Module):
        return {"self": owner}
    if not inspect.isfunction(function):
        return {}
    variables = inspect.getclosurevars(function)
    return {**variables.globals, **variables.nonlocals}


class _TakesGradients(Exception):
    """The function calls autograd."""


class _NoticeAutograd(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward):
            raise _TakesGradients
        return function(*args, **(kwargs or {}))


class _GlobalPoolAsMean(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's own rewrite of a channels-last tensor ends in `as_strided`, which no fusion can express."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.adaptive_avg_pool2d and args[1] in (1, (1, 1), [1, 1]):
            return args[0].mean((-2, -1), keepdim=True)
        return function(*args, **(kwargs or {}))


class _Root(torch.nn.Module):  # type: ignore[misc]
    """The function as `torch.export` wants it: a module from tensors to tensors that owns the parameters."""

    takes_gradients = False

    def __init__(
        self,
        function: Callable[..., Any],
        signature: TorchSignature,
        modules: dict[str, Any],
        note_strides: Callable[[], None],
    ) -> None:
        super().__init__()
        self.owned = torch.nn.ModuleDict({f"_{name}": module for name, module in modules.items()})
        self.signature, self.output_names = signature, list[str]()
        self.note_strides = note_strides
        self.call: Callable[[Any], Any] = lambda tensors: function(*signature.arguments(tensors))

    def results(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        with _GlobalPoolAsMean(), Assumptions() as assumptions, LineRecorder():
            returned = self.call(tensors)
        if assumptions.depends_on_strides:
            self.note_strides()
        results = [leaf for leaf in pytree.tree_leaves(returned) if leaf is not None]
        if not all(isinstance(result, torch.Tensor) for result in results):
            message = f"The function must return tensors, or tuples or dicts of them, not {shown(returned)}."
            raise refusal(Kind.BAD_ARGUMENT, message)
        return results

    def forward(self, *tensors: torch.Tensor) -> Any:
        if not self.takes_gradients:
            with _NoticeAutograd():
                return self.results(*tensors)
        # Export traces above autograd, where it cannot see the tensors that are saved for the backward pass.
        # So it is given the ATen ops of both passes, which are traced first below autograd.
        with disable_proxy_modes_tracing(), TorchFunctionModeStackStateManager(), torch.enable_grad():
            both_passes = make_fx(self.results)(*tensors)
        return torch.fx.Interpreter(both_passes).run(*tensors)


class _Gradients(_Root):
    """From the inputs and the gradients of the outputs, to the gradients of the inputs and the parameters."""

    takes_gradients = True

    def __init__(self, root: _Root) -> None:
        torch.nn.Module.__init__(self)
        self.owned, self.outputs, inputs = root.owned, root.results, root.signature.tensors
        floats = [name for name, tensor in inputs.items() if tensor.is_floating_point()]
        asked = [name for name in floats if inputs[name].requires_grad] or floats
        self.count, self.places = len(inputs), [list(inputs).index(name) for name in asked]
        learned = [name for name, parameter in self.named_parameters() if parameter.requires_grad]
        self.output_names = [f"grad_{name}" for name in (*asked, *map(attribute_name, learned))]
        with FakeTensorMode(allow_non_fake_inputs=True) as mode:
            # With its real buffers, this run for the shapes would count as one of a batch norm's batches.
            buffers = {name: mode.from_tensor(buffer) for name, buffer in root.named_buffers()}
            outputs = torch.func.functional_call(root, buffers, tuple(map(mode.from_tensor, inputs.values())))
        floats_out = [x for x in outputs if x.is_floating_point()]
        gradients = [torch.empty_permuted(x.shape, x.dim_order(), dtype=x.dtype) for x in floats_out]
        self.signature = root.signature.with_gradients(gradients)

    def results(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        inputs = [x.detach().requires_grad_(k in self.places) for k, x in enumerate(tensors[: self.count])]
        variables = [*(inputs[k] for k in self.places), *(x for x in self.parameters() if x.requires_grad)]
        floats = [output for output in self.outputs(*inputs) if output.is_floating_point()]
        pairs = zip(floats, tensors[self.count :], strict=True)
        if not any(output.requires_grad for output in floats):
            message = "No output of the function is differentiable, so it has no backward pass."
            raise refusal(Kind.BAD_ARGUMENT, message)
        outputs, gradients = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        return list(torch.autograd.grad(outputs, variables, gradients, materialize_grads=True))


def attribute_name(path: str) -> str:
    """`norm_weight` for the traced module's parameter `norm.weight`, and `layer0_weight` for `0.weight`."""
    name = path.removeprefix("owned._").removeprefix("self.").replace(".", "_")
    return f"layer{name}" if name[0].isdigit() else name


def _export(root: _Root, dynamic: bool) -> torch.export.ExportedProgram:
    # Fresh tensors keep export from taking two arguments for one because the examples share their memory.
    tensors = tuple(
        torch.empty_like(x).requires_grad_(x.requires_grad and root.takes_gradients)
        for x in root.signature.tensors.values()
    )
    sizes = tuple(
        {k: torch.export.Dim.AUTO for k, n in enumerate(x.shape) if dynamic and n > 1} for x in tensors
    )
    with (
        # Otherwise a symbolic size is assumed to be 2 or more, so a branch on `size > 1` leaves no guard.
        shape_config.patch(backed_size_oblivious=True),
        sdpa_kernel(SDPBackend.MATH),
        torch.fx.traceback.preserve_node_meta(),
        warnings.catch_warnings(action="ignore"),  # they are about the module that `_Root` makes up
    ):
        program = torch.export.export(root, tensors, dynamic_shapes=(sizes,) if tensors else None)
        return program.run_decompositions(decompositions())


@contextmanager
def _reporting_failures() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        line = users_line(reversed(list(walk_tb(error.__traceback__))))
        if isinstance(error, GuardOnDataDependentSymNode):
            reason = "A Python `if` or loop depends on the values in a tensor. Use torch.where instead."
        else:
            first_line = str(error).strip().partition("\n")[0]
            reason = (
                f"{type(error).__name__}: {first_line:.300} (Check that the function runs on these inputs.)"
            )
        where = f" at {line}" if line else ""
        raise refusal(
            Kind.BAD_ARGUMENT, f"torch.export cannot trace the function{where}. {reason}"
        ) from error
