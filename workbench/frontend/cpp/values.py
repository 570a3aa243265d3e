"""What expressions evaluate to.

Numbers, strings, vectors and maps are Python's own. A `TensorView*` is a `TensorRef`, and a scalar `Val*` an
`Expr`. A pointer is the thing that it points to.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.cpp.syntax import Syntax
from workbench.frontend.interp.values import Unknown, not_understood
from workbench.frontend.nvfuser.views import REFUSED, View
from workbench.ids import AxisId, TensorId
from workbench.ir.python_syntax import TensorRef


class AnotherFusion(Exception):
    """The fusion has been run, and the text goes on to build a new one."""


class OfFusion:
    """A value through which a call could change the fusion."""


class Parameter(Unknown):
    """A test's parameter, or a part of one. The variable that takes it can be given as a size."""


@dataclass(frozen=True, slots=True)
class Array:
    """An ATen value. Only its shape and its layout matter, where those are known."""

    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    offset: int = 0

    @property
    def view(self) -> View:
        if self.shape is None:
            raise ValueError("the shape of the array is not known")
        return View(self.shape, strides=self.strides, offset=self.offset)

    def viewed(self, change: Callable[[View], View]) -> Array:
        """The array after a change of view. It is unknown if this one is, or if ATen would refuse."""
        try:
            layout = change(self.view).layout
        except REFUSED:
            return Array()
        return Array(layout.shape, layout.strides, layout.offset)


@dataclass(frozen=True, slots=True)
class Enumerator:
    enumeration: str
    name: str


@dataclass(frozen=True, slots=True)
class TheFusion(OfFusion):
    pass


@dataclass(frozen=True, slots=True)
class AxisRef(OfFusion):
    """An `IterDomain*`."""

    tensor: TensorId
    id: AxisId


@dataclass(slots=True, eq=False)
class FreeScalar(OfFusion):
    """A `Val*` with no value. It becomes an input when first used, by when a variable has named it."""

    dtype: DType
    name: str | None = None


class Braces(list[Any]):
    """`{…}` with no type yet."""


class Set(list[Any]):
    """A set, in the order of insertion, but for numbers: a `std::set` sorts those."""

    def settled(self) -> Set:
        if all(isinstance(item, int | float) for item in self):
            self.sort()
        return self


@dataclass(slots=True)
class Record:
    """A struct."""

    kind: str
    fields: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Cursor:
    """An iterator."""

    items: Sequence[Any]
    index: int


@dataclass(slots=True)
class Place:
    """Where a value is kept: a variable, an item or a field. References share one."""

    holder: Any
    key: Any = 0
    type: str = ""

    @property
    def value(self) -> Any:
        self._require_alive()
        return self.holder[self.key]

    def put(self, value: Any) -> None:
        self._require_alive()
        if isinstance(self.holder, tuple):
            raise not_understood("The reader cannot write through a reverse iterator. Use an index.")
        self.holder[self.key] = value

    def _require_alive(self) -> None:
        if isinstance(self.holder, list) and self.key >= len(self.holder):
            raise refusal(Kind.NO_SUCH_ITEM, "This refers to an item that its vector no longer has.")


Scope = ChainMap[str, Place]


@dataclass(slots=True, eq=False)
class Closure(OfFusion):
    """A lambda or a function of the text."""

    parameters: list[Syntax]
    body: Syntax
    scope: Scope = field(repr=False)
    returns: str = ""

    def takes(self, count: int) -> bool:
        listed = [parameter for parameter in self.parameters if parameter.text != "void"]
        return sum("default_value" not in parameter.fields for parameter in listed) <= count <= len(listed)


def item(container: Any, key: Any) -> Place:
    if isinstance(container, Array):
        return Place([container.viewed(lambda view: view.select(0, key))])
    if isinstance(container, Unknown):
        return Place([replace(container, name=None)])
    if isinstance(container, dict) and not isinstance(key, list | dict | Record | Cursor | Unknown):
        container.setdefault(key, Unknown("this item was never set"))
        return Place(container, key)
    if isinstance(key, Unknown):
        raise not_understood(f"Cannot tell which item this is: {key.why}.", key.wanted)
    if not isinstance(container, list | tuple) or not isinstance(key, int):
        raise not_understood("Cannot tell which item this is.")
    if not 0 <= key < len(container):
        raise refusal(
            Kind.NO_SUCH_ITEM, f"There is no item {key} in a vector of {plural(len(container), 'item')}."
        )
    return Place(container, key)


def of_fusion(value: Any) -> bool:
    if isinstance(value, Unknown):
        return value.of_fusion
    if isinstance(value, Record | dict):
        return of_fusion(list(value.fields.values() if isinstance(value, Record) else value.items()))
    if isinstance(value, list | tuple):
        return any(map(of_fusion, value))
    return isinstance(value, OfFusion | TensorRef | Expr)


def weight(value: Any) -> int:
    """How many values there are in it."""
    if isinstance(value, Record | dict):
        value = list((value.fields if isinstance(value, Record) else value).values())
    return 1 + sum(map(weight, value)) if isinstance(value, list) else 1


def copied(value: Any) -> Any:
    """Containers are values in C++."""
    if isinstance(value, list):
        return (Set if isinstance(value, Set) else list)(map(copied, value))
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return Record(value.kind, copied(value.fields)) if isinstance(value, Record) else value
