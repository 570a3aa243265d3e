"""What an nvFuser script's names hold, beside Python's own values."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Self

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.frontend.interp.python.values import Function, Instance, Opaque
from workbench.frontend.interp.values import Unknown
from workbench.frontend.nvfuser.cpp.library.graphs import OpRef, TransformRef
from workbench.frontend.nvfuser.cpp.library.id_model import IdModel, ValGraph
from workbench.frontend.nvfuser.cpp.values import AxisRef
from workbench.frontend.nvfuser.views import View
from workbench.ir.op import OpKind
from workbench.ir.python_syntax import TensorRef
from workbench.ir.transforms import Merge, Split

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
    options: dict[str, list[str]] = field(default_factory=dict)  # nvFuser's, which that run turns on or off

    @property
    def is_program(self) -> bool:
        """As opposed to a few quoted lines."""
        return self.has_output or self.tensor_count > 0


class IrClass(Enum):
    """nvFuser's classes that `type` and `isinstance` can tell, by the reader's own class or op kind."""

    TensorView = TensorRef
    IterDomain = AxisRef
    Split = Split
    Merge = Merge
    BroadcastOp = OpKind.BROADCAST
    SqueezeOp = OpKind.SQUEEZE
    ReshapeOp = OpKind.RESHAPE


class OfAnotherFusion(Unknown):
    """A value of a fusion other than the one being read. Nothing done to it alone can change this one."""


@dataclass(frozen=True, slots=True)
class Array(View, Opaque):
    """A PyTorch tensor, less its data."""

    dtype: DType | Unknown = DType.FLOAT32
    is_on_gpu: bool = False  # moving an array to the GPU copies it, unless it is there already
    stands_for_shard: bool = False  # it went through `shard_tensor`, but keeps the shape of the whole
    storage: tuple[int, ...] | None = field(default=None, compare=False)  # of a few integers, as a mesh has

    def copied(self, memory_format: str = "preserve") -> Self:
        """It may be the result of arithmetic, so its values are no longer known."""
        return replace(View.copied(self, memory_format), storage=None)


# The class under which the library lists the methods of each value of the fusion.
CLASS_NAMES = {TensorRef: "Tensor", AxisRef: "IterDomain", OpRef: "Expr", Expr: "Scalar"}
# The same for those whose other methods, which the library lacks, cannot change the fusion.
READ_ONLY_NAMES = {TransformRef: "Transform", IdModel: "IdModel", ValGraph: "ValGraph"}
_OF_FUSION = (*CLASS_NAMES, *READ_ONLY_NAMES)


def is_of_fusion(value: Any) -> bool:
    return isinstance(value, _OF_FUSION)


def method_name(owner: Any, name: str) -> str:
    names = CLASS_NAMES | READ_ONLY_NAMES
    return next(f"{names[kind]}.{name}" for kind in names if isinstance(owner, kind))


def ir_class(value: Any) -> IrClass | None:
    kind: object = type(value.transform if isinstance(value, TransformRef) else value)
    kind = value.op.kind if isinstance(value, OpRef) else kind
    return next((each for each in IrClass if each.value is kind), None)


def takes_definition(function: Function) -> bool:
    return any(x.arg == "fd" or "FusionDefinition" in ast.dump(x) for x in function.parameters.args[:1])
