"""The ATen ops that `from_torch` translates. PyTorch's own decompositions reduce the others to these.

To add an op, write a function in one of the modules below, and list it in that module's table. It takes the
`Call`, then the op's own arguments. Its result is cast to the type that PyTorch gives it.
"""

from collections.abc import Callable
from typing import Any

from workbench.pytorch import ordered, pointwise, reductions, views, windows

TRANSLATIONS: dict[str, Callable[..., Any]] = {
    name if "." in name else f"aten.{name}": translation
    for module in (ordered, pointwise, reductions, views, windows)
    for name, translation in module.TABLE.items()
}
