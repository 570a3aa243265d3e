"""Fusion Workbench: see, step through and run tensor schedules."""

import typing as _typing

from workbench.api import translation as _translation
from workbench.api.abstract_tensor import AbstractTensor as AbstractTensor
from workbench.api.fusion import Fusion as Fusion
from workbench.api.fusion import check_cuda as check_cuda
from workbench.api.fusion import compare as compare
from workbench.api.fusion import load as load
from workbench.api.fusion import paste as paste
from workbench.api.measuring import plot as plot
from workbench.api.measuring import sweep as sweep
from workbench.api.ops import *  # noqa: F403
from workbench.api.ordered import *  # noqa: F403
from workbench.api.pointwise import *  # noqa: F403
from workbench.api.random import *  # noqa: F403
from workbench.api.stopping import PasteStoppedWarning as PasteStoppedWarning
from workbench.api.stopping import paste_limits as paste_limits
from workbench.api.tensor import Tensor as Tensor
from workbench.diagnostics import Error as Error
from workbench.pytorch import from_torch as from_torch
from workbench.teaching import goals as goals
from workbench.teaching.exercise import Exercise as Exercise
from workbench.teaching.mistakes import Mistake as Mistake

if not _typing.TYPE_CHECKING:  # type checkers go by the imports, and cannot read a computed list
    __all__ = ["goals", *(name for name, value in globals().items() if callable(value))]

    def __getattr__(name: str) -> _typing.NoReturn:
        _translation.explain_foreign_name("workbench", name)
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def load_ipython_extension(ipython: _typing.Any) -> None:
    """`%load_ext workbench` offers the `%%repro` cell magic."""
    ipython.extension_manager.load_extension("workbench_widgets")
