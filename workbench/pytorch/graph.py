"""Walks a traced graph, and takes the steps that define its fusion."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses import FakeTensor
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from workbench.api import ops
from workbench.api.fusion import Fusion
from workbench.api.tensor import Tensor
from workbench.diagnostics import Error, Kind, refusal
from workbench.ids import TensorId
from workbench.pytorch.aten import TRANSLATIONS
from workbench.pytorch.call import Call, as_type, dtype_name
from workbench.pytorch.lines import line_of
from workbench.pytorch.signature import unused_name
from workbench.pytorch.sizes import Sizes
from workbench.pytorch.trace import Trace, attribute_name
from workbench.schedule.primitives.define import Define

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
# These say where and how a result is stored. Its type is in the node's example value too.
_STORAGE_OPTIONS = (
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "requires_grad",
)


def translate(trace: Trace) -> Fusion:
    return _Translator(trace).fusion()


class _Translator:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._draft = trace, Fusion()
        self._nodes = {node.name: node for node in trace.program.graph.nodes}
        self._values: dict[Node, Any] = {}
        self._parameters: dict[str, Callable[[], torch.Tensor]] = {}
        arguments = (self._nodes[name] for name in trace.program.graph_signature.user_inputs)
        self._arguments = dict(zip(trace.signature.tensors, arguments, strict=True))
        examples = {name: node.meta["val"] for name, node in self._arguments.items()}
        mode = detect_fake_mode(list(examples.values()))
        self._sizes = Sizes(self._draft, mode and mode.shape_env, examples)

    def fusion(self) -> Fusion:
        needed = self._needed()
        self._declare_inputs(needed)
        for node in needed:
            if node not in self._values:
                self._values[node] = self._translated(node)
        outputs = self._declare_outputs()
        fusion = _renamed(self._draft, self._names(needed, outputs))
        fusion._signature = replace(self._trace.signature, parameters=self._parameters)
        return fusion

    def _is_size(self, node: Node) -> bool:
        return isinstance(value := node.meta.get("val"), _NUMBERS) and self._sizes.is_known(value)

    def _output_specs(self) -> list[Any]:
        """Without the tokens that order side effects, such as the error check of `torch.linalg.inv`."""
        specs = self._trace.program.graph_signature.output_specs
        return [spec for spec in specs if spec.kind is not OutputKind.TOKEN]

    def _needed(self) -> list[Node]:
        """The nodes that the outputs depend on, in order. A size depends only on the sizes of the inputs."""
        nodes, specs = self._nodes.values(), self._output_specs()
        changed = (self._changed(spec) for spec in specs if spec.kind is not OutputKind.USER_OUTPUT)
        needed = {*(self._nodes[spec.arg.name] for spec in specs), *changed}
        for node in reversed(nodes):
            if node in needed and node.target is torch.ops.higher_order.with_effects:
                raise _unsupported(node.args[1], node)
            if node in needed and not self._is_size(node):
                needed.update(node.all_input_nodes)
        return [node for node in nodes if node in needed]

    def _declare_inputs(self, needed: list[Node]) -> None:
        for name, node in self._arguments.items():
            self._declare(node, name, self._trace.signature.tensors[name])
        for spec in self._trace.program.graph_signature.input_specs:
            if spec.kind is not InputKind.USER_INPUT and (node := self._nodes[spec.arg.name]) in needed:
                wanted, read = self._parameter(spec)
                name = unused_name(wanted, {*self._arguments, *self._parameters, *self._sizes.examples})
                self._declare(node, name, read())
                self._parameters[name] = read
        if self._sizes.examples:
            self._draft.set_sizes(self._sizes.examples)
            if guards := self._sizes.guards:
                self._draft.require_sizes(*guards)

    def _parameter(self, spec: Any) -> tuple[str, Callable[[], torch.Tensor]]:
        """The name of a parameter, a buffer or a constant, and a way to get it as it is at the time."""
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER) or spec.target.startswith("owned."):
            return attribute_name(spec.target), partial(operator.attrgetter(spec.target), self._trace.root)
        constant = self._trace.program.constants[spec.target]
        if not isinstance(constant, torch.Tensor) or isinstance(constant, FakeTensor):
            message = (
                "torch.export recorded a tensor that the function computes as a constant with no value. "
                "Trace a smaller part of the function."
            )
            raise refusal(Kind.OUT_OF_SCOPE, message)
        names = (name for name, tensor in self._trace.captured.items() if tensor.is_set_to(constant))
        return next(names, "constant"), lambda: constant

    def _declare(self, node: Node, name: str, example: torch.Tensor) -> None:
        shape = [self._sizes.of(size) for size in node.meta["val"].shape]
        order = None if example.is_contiguous() else example.dim_order()
        self._values[node] = self._draft.input(name, shape, dtype_name(example.dtype, name), order)

    def _translated(self, node: Node) -> Any:
        if self._is_size(node):
            return self._sizes.of(node.meta["val"])
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._values.__getitem__)
        op = _op_name(node.target)
        if node.target is not operator.getitem and op not in TRANSLATIONS:
            raise _unsupported(node.target, node)
        try:
            call = Call(self._draft, node, self._sizes)
            if node.target is operator.getitem:
                result = args[0][args[1]]()
            else:
                options = {name: value for name, value in kwargs.items() if name not in _STORAGE_OPTIONS}
                result = TRANSLATIONS[op](call, *args, **options)
            return as_type(result, call.dtype) if isinstance(result, Tensor) else result
        except Error as error:
            message = f"from_torch cannot translate {op}{_where(node)}. {error.diagnostic.message}"
            raise refusal(error.diagnostic.kind, message) from error

    def _declare_outputs(self) -> list[Tensor]:
        """What the function returns. What it changes in place is a hidden output that overwrites an input."""
        values = [(spec, self._values[self._nodes[spec.arg.name]]) for spec in self._output_specs()]
        outputs = [self._draft.output(value) for spec, value in values if spec.kind is OutputKind.USER_OUTPUT]
        for spec, value in values:
            if spec.kind is not OutputKind.USER_OUTPUT:
                self._draft.alias_output(ops.set(value), self._values[self._changed(spec)], hidden=True)
        return outputs

    def _changed(self, spec: Any) -> Node:
        """The argument, parameter or buffer of which an output is the new value."""
        inputs = self._trace.program.graph_signature.input_specs
        return next(self._nodes[x.arg.name] for x in inputs if spec.target == (x.target or x.arg.name))

    def _names(self, nodes: list[Node], outputs: list[Tensor]) -> dict[TensorId, str]:
        """A tensor has the name of the variable that the code assigns it to, or else that of its op."""
        made = [node for node in nodes if node.op != "placeholder" and isinstance(self._values[node], Tensor)]
        by_op = {self._values[node]._id: _result_name(node) for node in reversed(made)}
        last_of_lines = [list(run)[-1] for _, run in groupby(made, line_of)]
        by_variable = {
            self._values[node]._id: line.variable
            for node in last_of_lines
            if (line := line_of(node)) and line.variable
        }
        of_outputs = dict(zip((output._id for output in outputs), self._trace.output_names, strict=False))
        wanted = by_op | {output._id: "out" for output in outputs} | by_variable | of_outputs
        taken, names = {*self._arguments, *self._parameters, *self._sizes.examples}, dict[TensorId, str]()
        for id_ in sorted(wanted):
            names[id_] = unused_name(wanted[id_], taken)
            taken.add(names[id_])
        return names


def _op_name(target: Any) -> str:
    return str(getattr(target, "overloadpacket", getattr(target, "__name__", target)))


def _result_name(node: Node) -> str:
    """The name of the op. One result of several is named as PyTorch documents it, such as `indices`."""
    if node.target is operator.getitem:
        node, place = node.args
        if node.target is torch.ops.aten.var_mean.correction:
            return ("variance", "mean")[int(place)]
        results = node.target._schema.returns
        if place < len(results) and results[place].name:
            return str(results[place].name)
    return str(node.name).strip("_").rstrip("_0123456789")


def _where(node: Node) -> str:
    return f", from {line}" if (line := line_of(node)) else ""


def _unsupported(target: Any, node: Node) -> Error:
    advice = "Compute it in PyTorch, and trace the parts before and after it."
    if torch.Tag.nondeterministic_seeded in getattr(target, "tags", ()):
        advice = (
            "The workbench cannot reproduce PyTorch's random numbers. Call .eval() on a module that has "
            "dropout, or pass the random values as an input."
        )
    elif target is torch.ops.aten._local_scalar_dense.default:
        advice = "A fusion cannot turn a tensor into a Python number. Keep it as a tensor, without .item()."
    message = f"from_torch does not support the op {_op_name(target)}{_where(node)}. {advice}"
    return refusal(Kind.OUT_OF_SCOPE, message)


def _renamed(draft: Fusion, names: dict[TensorId, str]) -> Fusion:
    """The same steps, each of which names its results, so that the history needs no renaming step."""
    fusion = Fusion()
    for node in draft._history.path():
        step = node.transition.step
        if isinstance(step, Define):
            step = replace(step, names=tuple(map(names.get, node.results)))
        fusion.apply(step)
    return fusion
