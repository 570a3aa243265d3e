"""What an nvFuser script's names hold, beside Python's own values."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.cpp.values import AxisRef
from workbench.frontend.interp.python.values import Function, Instance, Opaque
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.views import View
from workbench.ir.python_syntax import TensorRef

Site = tuple[int, ...]  # the lines of a statement and of the calls that led to it, outermost first


@dataclass(eq=False)
class Definition(Instance):
    """A `FusionDefinition`. Its `site` is where it is first built on, which is the same on each reading."""

    site: Site | None = None
    region: int = 0
    tensor_count: int = 0  # of its inputs
    has_output: bool = False
    is_defined: bool = False  # its class's own methods have been called
    arguments: Any = None  # of its first run
    options: dict[str, list[str]] = field(
        default_factory=dict
    )  # nvFuser's own, that this run turns on or off

    @property
    def is_program(self) -> bool:
        """As opposed to a few quoted lines."""
        return self.has_output or self.tensor_count > 0


@dataclass(frozen=True, slots=True)
class Operands:
    """The op that makes a tensor, as far as a script can reach other tensors through it."""

    tensor: TensorRef


@dataclass(frozen=True, slots=True)
class Array(View, Opaque):
    """A PyTorch tensor, less its data."""

    dtype: DType | Unknown = DType.FLOAT32
    is_on_gpu: bool = False  # moving an array to the GPU copies it, unless it is there already


def is_of_fusion(value: Any) -> bool:
    return isinstance(value, TensorRef | Expr | AxisRef | Operands)


def takes_definition(function: Function) -> bool:
    return any(x.arg == "fd" or "FusionDefinition" in ast.dump(x) for x in function.parameters.args[:1])
