"""The shapes and types of the arrays that a script makes with NumPy. Their data is never known."""

from __future__ import annotations

from typing import Any

# Where each function has its shape, and its type, among its arguments.
_MAKERS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("zeros", "ones", "empty", "ndarray"), (0, 1)),
    **dict.fromkeys(("random", "random_sample", "standard_normal"), (0, 1)),
    **dict.fromkeys(("uniform", "normal"), (2, None)),
    **dict.fromkeys(("randint", "integers"), (2, 3)),
    "full": (0, 2),
}


def shape_and_type(name: str, arguments: list[Any], options: dict[str, Any]) -> tuple[Any, Any] | None:
    """Both as the text gives them, or else the name of NumPy's default type. None if it makes no array.

    >>> shape_and_type("randint", [0, 9], {"size": (4, 3)}), shape_and_type("uniform", [0, 1], {})
    (((4, 3), 'int64'), None)
    """
    if name in ("rand", "randn"):
        return arguments, "float64"
    given: dict[Any, Any] = {**dict(enumerate(arguments)), **options}
    if (
        name not in _MAKERS
        or (shape := given.get("size", given.get("shape", given.get(_MAKERS[name][0])))) is None
    ):
        return None
    is_integer = "int" in name or (name == "full" and isinstance(given.get("fill_value", given.get(1)), int))
    return shape, given.get("dtype", given.get(_MAKERS[name][1])) or ("int64" if is_integer else "float64")
