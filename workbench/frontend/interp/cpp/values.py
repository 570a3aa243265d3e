"""What C++ expressions evaluate to.

Numbers, strings, vectors and maps are Python's own. A pointer is the thing that it points to.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from workbench.arith.expr import Expr
from workbench.diagnostics import Kind, plural, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.interp.values import Unknown, blocked, not_understood
from workbench.ir.python_syntax import TensorRef


class OfFusion:
    """A value through which a call could change the fusion."""


class Data:
    """An array of a library, whose numbers are not known. Its class makes one of which nothing is known."""


class Parameter(Unknown):
    """A test's parameter, or a part of one. The variable that takes it can be given as a size."""


@dataclass(frozen=True, slots=True)
class Enumerator:
    enumeration: str
    name: str


class Braces(list[Any]):
    """`{…}` with no type yet."""


class Vector(list[Any]):
    """A sequence that converts what is put in it to the type of its items."""

    def __init__(self, items: Iterable[Any], item_type: str) -> None:
        super().__init__(items)
        self.item_type = item_type


class Set(list[Any]):
    """A set, in the order of insertion, but for numbers and strings: a `std::set` sorts those."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list) and len(self) == len(other) and all(each in other for each in self)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def settled(self) -> Set:
        if all(isinstance(item, int | float) for item in self) or all(type(x) is str for x in self):
            self.sort()
        return self


class Map(dict[Any, Any]):
    """A map that knows the type of its values, and what `map[key]` makes for a new key."""

    def __init__(self, entries: Iterable[tuple[Any, Any]], item_type: str, blank: Any) -> None:
        super().__init__(entries)
        self.item_type, self.blank = item_type, blank


class Window(list[Any]):
    """Items that are kept elsewhere, and are read and written there: a view, or an entry of a map."""

    def __init__(self, places: Iterable[Place]) -> None:
        self.places = list(places)
        super().__init__(place.value for place in self.places)


class View(Window):
    """A window whose copies look at the same items."""


@dataclass(slots=True)
class Record:
    """A struct of a library, or an object of one of the text's classes."""

    kind: str
    fields: dict[str, Any]
    definition: Class | None = None


@dataclass(frozen=True, slots=True)
class Cursor:
    """An iterator."""

    items: Sequence[Any]
    index: int

    def until(self, last: Cursor) -> list[Any]:
        return list(self.items[self.index : last.index])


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
            raise not_understood("The workbench cannot write through a reverse iterator. Use an index.")
        self.holder[self.key] = value

    def _require_alive(self) -> None:
        if isinstance(self.holder, list) and self.key >= len(self.holder):
            raise refusal(Kind.NO_SUCH_ITEM, "This refers to an item that has been removed from its vector.")


Scope = ChainMap[str, Place]


@dataclass(slots=True, eq=False)
class Closure:
    """One definition of a function, or a lambda."""

    parameters: list[Syntax]
    body: Syntax
    scope: Scope = field(repr=False)
    returns: str | None = ""  # None for a reference or a pointer, which is not copied
    template: Sequence[str] = ()  # the names of its template parameters
    initializers: Sequence[Syntax] = ()  # of a constructor

    def takes(self, count: int) -> bool:
        listed = [parameter for parameter in self.parameters if parameter.text != "void"]
        return sum("default_value" not in parameter.fields for parameter in listed) <= count <= len(listed)


@dataclass(slots=True, eq=False)
class Function(OfFusion):
    """A lambda, or the text's functions of one name."""

    overloads: list[Closure]


@dataclass(slots=True, eq=False)
class Class:
    """A class of the text that has no base."""

    syntax: Syntax
    scope: Scope = field(repr=False)
    template: Sequence[str] = ()
    field_types: dict[str, str] = field(default_factory=dict)
    methods: dict[str, list[Closure]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Jump:
    """How a statement ended, if not by falling through. With `condition`, it may have fallen through too."""

    kind: str
    value: Any = None
    condition: Unknown | None = None


def further(earlier: Jump | None, later: Jump | None) -> Jump | None:
    """The further of two jumps, where the earlier one may have been taken."""
    if earlier is None or later is None:
        return earlier or later
    furthest = max(earlier, later, key=lambda jump: ["skip", "continue", "break", "return"].index(jump.kind))
    return replace(furthest, condition=earlier.condition)


def is_key(value: Any) -> bool:
    """Whether a map can be looked up by it."""
    return not isinstance(value, list | dict | Record | Cursor | Unknown)


def item(container: Any, key: Any) -> Place:
    if isinstance(container, Unknown):
        return Place([replace(container, name=None)])
    if isinstance(container, dict) and is_key(key):
        typed = container if isinstance(container, Map) else Map((), "", Unknown("this item was never set"))
        container.setdefault(key, copied(typed.blank))
        return Place(container, key, typed.item_type)
    if isinstance(key, Unknown):
        raise blocked("Cannot evaluate this index", key)
    if not isinstance(container, list | tuple) or not isinstance(key, int):
        raise not_understood(
            "Cannot evaluate this subscript. Only a vector with an integer index, or a map, can be indexed."
        )
    if not 0 <= key < len(container):
        raise refusal(
            Kind.NO_SUCH_ITEM, f"There is no item {key} in a vector of {plural(len(container), 'item')}."
        )
    if isinstance(container, Window):
        return container.places[key]
    return Place(container, key, container.item_type if isinstance(container, Vector) else "")


def entries(of: dict[Any, Any]) -> list[Window]:
    """The pairs of a map, in the order of a loop over it."""
    return [Window([Place([key]), item(of, key)]) for key in Set(of).settled()]


def member(owner: Any, name: str) -> Place:
    if isinstance(owner, Record) and name in owner.fields:
        return Place(owner.fields, name, owner.definition.field_types[name] if owner.definition else "")
    if isinstance(owner, list | tuple) and len(owner) == 2 and name in ("first", "second"):
        return item(owner, int(name == "second"))
    if isinstance(owner, Cursor):
        return member(item(owner.items, owner.index).value, name)
    if isinstance(owner, Data | Unknown):
        return Place([_any_part(owner)])
    return Place([Unknown(f"the workbench does not recognize the field {name}", of_fusion(owner))])


def parts(value: Any, count: int) -> list[Any]:
    """What a structured binding takes apart."""
    if isinstance(value, Data | Unknown):
        return [_any_part(value)] * count
    listed = list(value.fields.values()) if isinstance(value, Record) else value
    if not isinstance(listed, list | tuple) or len(listed) != count:
        raise not_understood(f"This value cannot be unpacked into {plural(count, 'name')}.")
    return listed if isinstance(listed, list) else list(listed)


def _any_part(whole: Data | Unknown) -> Any:
    return type(whole)() if isinstance(whole, Data) else replace(whole, name=None)


def contents(value: Any) -> Iterator[Any]:
    """The value and all that is in it, the keys of a map included."""
    yield value
    if isinstance(value, Record | dict):
        value = value.fields.values() if isinstance(value, Record) else (*value, *value.values())
    elif not isinstance(value, list | tuple):
        return
    for each in value:
        yield from contents(each)


def of_fusion(value: Any) -> bool:
    kinds = OfFusion | TensorRef | Expr
    return any(x.of_fusion if isinstance(x, Unknown) else isinstance(x, kinds) for x in contents(value))


def weight(value: Any) -> int:
    return sum(1 for _ in contents(value))


def copied(value: Any) -> Any:
    """Containers are values in C++."""
    if isinstance(value, Vector):
        return Vector(map(copied, value), value.item_type)
    if isinstance(value, View):
        return value
    if isinstance(value, list):
        return (Set if isinstance(value, Set) else list)(map(copied, value))
    if isinstance(value, Map):
        return Map(((key, copied(each)) for key, each in value.items()), value.item_type, value.blank)
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return replace(value, fields=copied(value.fields)) if isinstance(value, Record) else value
