"""Notes on each traced op which line of the user's code called it.

`torch.export` keeps only the frames of methods called `forward`, which leaves out every plain function.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_LIBRARIES = (str(Path(torch.__file__).parent / "_").rstrip("_"), str(Path(__file__).parent))
_KEY = "workbench_line"


@dataclass(frozen=True, slots=True)
class Line:
    file: str
    number: int
    is_in_lambda: bool

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def variable(self) -> str | None:
        """The name that the line assigns to: `y` for `y = x * 2`."""
        found = re.match(r"(\w+)\s*[-+*/]?=[^=]", self.text)
        return found[1] if found and not self.is_in_lambda else None

    def __str__(self) -> str:
        place = f"line {self.number} of {Path(self.file).name}"
        return f"{place}, `{self.text:.120}`" if self.text else place


def users_line(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    """The first of these frames, innermost first, that is neither PyTorch's nor the tracer's.

    The search ends at the tracer's method `results`, which calls the user's function.
    """
    for frame, number in frames:
        code = frame.f_code
        if not code.co_filename.startswith(_LIBRARIES):
            return Line(code.co_filename, number, code.co_name == "<lambda>")
        if code.co_qualname.endswith(".results"):
            break
    return None


def line_of(node: torch.fx.Node) -> Line | None:
    line: Line | None = node.meta.get("custom", {}).get(_KEY)
    return line


class LineRecorder(TorchFunctionMode):  # type: ignore[misc]
    """While it is active, the nodes that tracing makes carry their `Line`, and so do their decompositions."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.fx.traceback.annotate({_KEY: users_line(walk_stack(currentframe()))}):
            return function(*args, **(kwargs or {}))
