"""Notes on each traced op which line of the user's code called it.

`torch.export` keeps only the frames of methods called `forward`, which leaves out every plain function.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable
from dataclasses import dataclass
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

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    @property
    def variable(self) -> str | None:
        """The name that the line assigns to: `y` for `y = x * 2`."""
        found = re.match(r"(\w+)\s*[-+*/]?=[^=]", self.text)
        return found[1] if found else None

    def __str__(self) -> str:
        place = f"line {self.number} of {Path(self.file).name}"
        return f"{place}, `{self.text:.120}`" if self.text else place


def users_line(frames: Iterable[tuple[FrameType, int]]) -> Line | None:
    """The first of these frames, innermost first, that is neither PyTorch's nor the tracer's."""
    lines = (Line(frame.f_code.co_filename, number) for frame, number in frames)
    return next((line for line in lines if not line.file.startswith(_LIBRARIES)), None)


def line_of(node: torch.fx.Node) -> Line | None:
    line: Line | None = node.meta.get("custom", {}).get(_KEY)
    return line


class LineRecorder(TorchFunctionMode):  # type: ignore[misc]
    """While it is active, the nodes that tracing makes carry their `Line`, and so do their decompositions."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.fx.traceback.annotate({_KEY: users_line(walk_stack(None))}):
            return function(*args, **(kwargs or {}))
