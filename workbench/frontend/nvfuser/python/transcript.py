"""The calls that a script makes on its definition, as data that the real nvFuser can be given.

The reader folds scalars and expands ops, so its steps are not the script's program. A transcript is: each
call is kept, in one spelling for all generations, with its defaults filled in.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import ONE, Const, Expr
from workbench.frontend.nvfuser.context import Context
from workbench.frontend.nvfuser.cpp.library.making import contiguity_flags
from workbench.ids import AxisId, TensorId
from workbench.ir.load_store import LoadStoreOpType
from workbench.ir.python_syntax import TensorRef
from workbench.ir.tensor import Tensor
from workbench.ir_text import spellings
from workbench.ir_text.op_table import STEPS, plain_calls


@dataclass(frozen=True, slots=True)
class Value:
    """A result of an earlier call. `tensor` is the reader's own for it, or None if it is a scalar."""

    number: int
    tensor: TensorId | None = None


@dataclass(frozen=True, slots=True)
class BareScalar:
    """A Python number where nvFuser wants a scalar, as in `fd.ops.mul(x, 2.0)`."""

    number: bool | int | float


@dataclass(frozen=True, slots=True)
class Enumerator:
    """Such as `DataType.Half`."""

    path: str


@dataclass(frozen=True, slots=True)
class FusionCall:
    """`arguments` are in the order of nvFuser's parameters. One whose name starts with _ has none there."""

    method: str
    arguments: Mapping[str, Any]
    results: tuple[Value, ...] = ()
    steps: int = field(default=0, compare=False)  # how many the reader had taken, with those of this call

    @property
    def is_input(self) -> bool:
        return self.method in ("define_tensor", "define_scalar") and "value" not in self.arguments

    @property
    def schedules(self) -> bool:
        """An allocation order is no schedule: nvFuser's own schedulers honour it."""
        if self.method == "sched.set_allocation_domain":
            return not all(isinstance(place, int) for place in self.arguments["order"])
        return self.method.startswith("sched.")

    def operands(self) -> Iterator[Value]:
        for argument in self.arguments.values():
            items = argument if isinstance(argument, list) else [argument]
            yield from (item for item in items if isinstance(item, Value))


INDEX = Enumerator("DataType.Index")  # which the reader takes for `DataType.Int`
_ALIASES = {
    "define_constant": "define_scalar",
    "from_pytorch": "define_tensor",
    "ops.view": "ops.reshape",
    "ops.tensor_sizes": "ops.shape",
    "Tensor.shape": "ops.shape",
    "Tensor.size": "ops.size",
    "IterDomain.parallelize": "sched.parallelize",
}
_STEPS = [signature for row, signature in plain_calls("python") if row in STEPS]
# Those of the calls that schedule which the direct bindings have as methods of a tensor, and then all.
TENSOR_METHODS = {"cache_fork", *(x.names[0] for x in _STEPS if x.is_method)}
SCHEDULING = TENSOR_METHODS.union(
    (name.rpartition(".")[2] for x in _STEPS for name in x.names if x.is_method or ".sched." in name),
    ("inner_split", "outer_split", "reduction_factor", "parallelize", "inline_most"),
    ("set_allocation_domain", "set_allocation_as_loop"),
)
_ALIASES |= {f"Tensor.{name}": f"sched.{name}" for name in SCHEDULING}
_REDUCTIONS = ("ops.sum", "ops.prod", "ops.max", "ops.min")
_UNNAMED = ("ops.clamp", "ops.add_alpha", "ops.sub_alpha", "ops.addcmul")


def enumerator(constant: spellings.Enumerated) -> Enumerator:
    return Enumerator(spellings.enumerator(constant, "python"))


class Transcript:
    """`is_whole` is false if a call was given something that no call made, such as an op's hidden cast.

    Equal values may come from different calls: `T0.size(0)` and `fd.define_scalar(8)` are both 8 here. So
    the script is handed a copy of each result, which is known again by its identity.
    """

    def __init__(self, options: dict[str, list[str]]) -> None:
        self.calls: list[FusionCall] = []
        self.options = options  # the `_enable_options` and `_disable_options` of its run
        self.is_whole = True
        self._copies: dict[int, tuple[Any, Any, Value]] = {}  # by identity: the copy, its original, its value
        self._tensors: dict[TensorId, Value] = {}

    def original(self, given: Any) -> Any:
        """What the reader knows an argument as."""
        return DType.INT64 if given is INDEX else self._copies.get(id(given), (None, given))[1]

    def record(
        self, c: Context, name: str, given: Mapping[str, Any], read: Mapping[str, Any], result: Any
    ) -> Any:
        """Note a call that has been followed, and give the result that the script is to hold.

        `given` has its arguments as the script passed them, and `read` as converted, with the defaults.
        """
        name = _ALIASES.get(name, name)
        match name:
            case "define_tensor":
                return self._add(c, name, self._declaration(c, given, read, result), result)
            case "define_scalar":
                constant = {"value": read["value"].value} if read.get("value") is not None else {}
                dtype = self._data(given.get("dtype"), read["dtype"] or (None if constant else DType.FLOAT64))
                return self._add(c, name, constant | {"dtype": dtype}, result)
            case "define_vector":
                return self._vector(c, given.get("values"), result)
            case "ops.shape":
                tensor = self._data(given["arg"], read["arg"])
                sizes = enumerate(result)
                return [self._add(c, "ops.size", {"arg": tensor, "dim": at}, size) for at, size in sizes]
            case "ops.at":
                return given["arg"][read["index"]]
            case "Expr.input" if isinstance(result, TensorRef) and result.id not in self._tensors:
                made = TensorRef(read["arg"].op.outputs[0])
                found = {"arg": self._data(made, made), "index": read["index"]}
                return self._add(c, "operand", found, result)
        is_scheduling = name.startswith("sched.") and name.removeprefix("sched.") in SCHEDULING
        if not is_scheduling and not name.startswith(("ops.", "add_output")):
            # It is a question, which the reader has answered, unless it took a step.
            self.is_whole &= c.recording.step_count == (self.calls[-1].steps if self.calls else 0)
            return result
        if is_scheduling:
            name, arguments = self._scheduling(c, name.removeprefix("sched."), given, read)
            if name in ("sched.split", "sched.merge", "sched.reorder"):  # which hand back their tensor
                self._add(c, name, arguments, None)
                return given["arg"]
            return self._add(c, name, arguments, result)
        return self._add(c, name, self._op(c, name, given, read), result)

    def _add(self, c: Context, method: str, arguments: dict[str, Any], result: Any) -> Any:
        made = result if isinstance(result, list) else [] if result is None else [result]
        copies = [self._copy(original) for original in made]
        values = tuple(self._copies[id(copy)][2] for copy in copies)
        self.calls.append(FusionCall(method, arguments, values, c.recording.step_count))
        return copies if isinstance(result, list) else next(iter(copies), None)

    def _copy(self, original: Any) -> Any:
        copy = object.__new__(type(original))  # `copy.copy` would give an interned expression back
        for part in dataclasses.fields(original):
            object.__setattr__(copy, part.name, getattr(original, part.name))
        value = Value(len(self._copies), original.id if isinstance(original, TensorRef) else None)
        self._copies[id(copy)] = copy, original, value
        if value.tensor is not None:
            self._tensors.setdefault(value.tensor, value)
        return copy

    def _data(self, given: Any, read: Any, is_item: bool = False) -> Any:
        if isinstance(read, list):
            items = given if isinstance(given, Sequence) else read
            return [self._data(*pair, is_item=True) for pair in zip(items, read, strict=True)]
        if isinstance(read, spellings.Enumerated):
            return INDEX if given is INDEX else enumerator(read)
        if not isinstance(read, Tensor | TensorRef | Expr):
            return read
        if id(given) in self._copies:
            return self._copies[id(given)][2]
        if isinstance(read, Const):
            return read.value if is_item else BareScalar(read.value)
        if isinstance(read, Tensor | TensorRef) and read.id in self._tensors:
            return self._tensors[read.id]
        self.is_whole = False
        return None

    def _declaration(
        self, c: Context, given: Mapping[str, Any], read: Mapping[str, Any], made: TensorRef
    ) -> dict[str, Any]:
        dtype, is_cpu = self._data(given.get("dtype"), c[made].dtype), read.get("is_cpu", False)
        if "shape" in read:
            order, rank = read["stride_order"] or [], len(read["shape"])
            outward = sorted(range(rank), key=lambda axis: -(order[axis] % rank) if order else axis)
            flags = contiguity_flags(read["contiguity"], [read["shape"][axis] == ONE for axis in outward])
            stored = [
                None if read["shape"][axis] == ONE else flag
                for axis, flag in zip(outward, flags, strict=True)
            ]
            shape = [int(size.value) if isinstance(size, Const) else -1 for size in read["shape"]]
            return declaration(shape, stored, dtype, is_cpu, order)
        if "sizes" in read:
            sizes, strides = read["sizes"], read["strides"]
        elif (array := read.get("tensor")) is not None and hasattr(array, "layout"):
            sizes, strides = list(array.layout.shape), list(array.layout.strides)
            is_cpu = not sizes and not array.is_on_gpu
        else:  # only its rank is known
            rank = len(c[made].shape)
            return declaration([-1] * rank, list(c[made].contiguity), dtype, is_cpu, [])
        static = read["static_sizes"]
        return {"sizes": sizes, "strides": strides, "dtype": dtype, "static_sizes": static, "is_cpu": is_cpu}

    def _vector(self, c: Context, given: Sequence[Any] | None, items: list[Expr]) -> list[Any]:
        """A vector is no part of nvFuser's IR, but the scalars that it makes are."""
        dtype = {"dtype": enumerator(DType.INT64)}
        if given is None:
            return [self._add(c, "define_scalar", dict(dtype), symbol) for symbol in items]
        return [
            self._add(c, "define_scalar", {"value": own, **dtype}, item) if isinstance(own, int) else own
            for own, item in zip(given, items, strict=True)
        ]

    def _op(self, c: Context, name: str, given: Mapping[str, Any], read: Mapping[str, Any]) -> dict[str, Any]:
        if "operands" in read:
            pairs = enumerate(zip(given["operands"], read["operands"], strict=True))
            return {f"_{at}": self._data(*pair) for at, pair in pairs}
        data = {key: self._data(given.get(key), value) for key, value in read.items()}
        data.pop("original_shape", None)
        if name in _REDUCTIONS:
            dims = data.get("dims")
            axes = range(len(c[read["arg"]].visible)) if dims is None else dims
            data = {
                "arg": data["arg"],
                "dims": [axes] if isinstance(axes, int) else list(axes),
                "keepdim": data.get("keepdim", False),
                "dtype": data["dtype"],
            }
        elif name == "ops.full":
            data = {key: data[key] for key in ("shape", "fill_value", "dtype")}
        elif name == "ops.embedding_fwd":  # whose options are scalars, of no bearing on the values
            own = {key: self.original(read[key]) for key in list(read)[2:] if read[key] is not None}
            known = {key: x for key, x in own.items() if isinstance(x, Expr | int | float)}
            data |= dict.fromkeys(own)
            data |= {
                key: self._data(given[key], x) if isinstance(x, Expr) else BareScalar(x)
                for key, x in known.items()
            }
        return {f"_{key}": value for key, value in data.items()} if name in _UNNAMED else data

    def _place(self, tensor: Tensor, axis: AxisId) -> int | tuple[str, int]:
        """An axis by its place in the logical domain, or else by another domain and its place there."""
        for name in ("logical", "loop", "root"):
            if axis in (domain := getattr(tensor, name)):
                return domain.index(axis) if name == "logical" else (name, domain.index(axis))
        self.is_whole = False
        return 0

    def _scheduling(
        self, c: Context, name: str, given: Mapping[str, Any], read: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        if name == "parallelize" and "axis" not in read:
            owner = TensorRef(c.owner(read["arg"]).id)
            place = c[owner].loop.index(read["arg"].id)
            given, read = {}, {"arg": owner, "axis": place, "parallel_type": read["parallel_type"]}
        elif name == "set_allocation_domain":
            order = [self._place(c[read["arg"]], axis.id) for axis in read["new_allocation_domain"]]
            read = {"arg": read["arg"], "order": order, "new_contiguity": read["new_contiguity"]}
        elif name.endswith("split"):
            self.is_whole &= isinstance(read["factor"], Const)
            factor, is_inner = getattr(read["factor"], "value", 0), name != "outer_split"
            name, read = "split", {**read, "factor": factor, "inner_split": read["inner_split"] and is_inner}
        elif name == "merge":
            rank = len(c[read["arg"]].loop) + 1
            outer = read["dim"] % rank
            read = {
                **read,
                "dim": outer,
                "axis_i": outer + 1 if read["axis_i"] is None else read["axis_i"] % rank,
            }
        elif name.startswith("cache"):
            self.is_whole &= read.get("propagate_allocation_domain", True)
            is_plain = read.get("op_type") is LoadStoreOpType.SET and read.get("cache_op") is None
            read = {key: read[key] for key in list(read)[: 1 if is_plain else 3]}
        data = {key: self._data(given.get(key), value) for key, value in read.items()}
        data |= {key: [] for key, value in data.items() if value is None and key.startswith("selected")}
        return f"sched.{'rfactor' if name == 'reduction_factor' else name}", data


def declaration(
    shape: list[int], contiguity: list[bool | None], dtype: Enumerator, is_cpu: bool, stride_order: list[int]
) -> dict[str, Any]:
    """The arguments of `define_tensor`."""
    layout = {"dtype": dtype, "is_cpu": is_cpu, "stride_order": stride_order}
    return {"shape": shape, "contiguity": contiguity, **layout}
