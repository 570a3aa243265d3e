"""Notices what the traced function's result depends on that `torch.export` would assume without a guard."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SQUEEZES = (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_)
# Each returns a view if the strides of its operand allow it, and otherwise a copy.
_VIEWS_OR_COPIES = (
    *(torch.reshape, torch.flatten, torch.ravel),
    *(getattr(torch.Tensor, name) for name in ("reshape", "reshape_as", "flatten", "ravel", "contiguous")),
)


class Assumptions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._versions: list[tuple[torch.Tensor, int]] = []

    @property
    def depends_on_strides(self) -> bool:
        """Whether an in-place update reaches one tensor or two, as the strides decide."""
        return any(tensor._version != version for tensor, version in self._versions)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _SQUEEZES:
            _guard_squeeze(*args, **kwargs)
        result = function(*args, **kwargs)
        if function in _VIEWS_OR_COPIES or (function is torch.Tensor.to and "memory_format" in kwargs):
            self._versions += [(x, x._version) for x in (args[0] if args else kwargs["input"], result)]
        return result


def _guard_squeeze(input: torch.Tensor, *axes: Any, **named: Any) -> None:
    """A squeeze keeps a symbolic size, but would drop it in a call where it is 1. Testing it adds a guard."""
    listed = torch.utils._pytree.tree_leaves((axes, named)) or range(input.ndim)
    for axis in listed if input.ndim else ():
        bool(input.shape[axis] == 1)
