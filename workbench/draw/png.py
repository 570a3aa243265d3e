"""DOT as a bitmap."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pygraphviz

from workbench.draw.layout import graphviz_lock

_DOTS_PER_INCH, _LONGEST_SIDE = 144, 16_000
_STANDARD_ERROR = 2


def png_of(dot: str) -> bytes:
    """A picture with a side of over `_LONGEST_SIDE` pixels is scaled down."""
    with graphviz_lock, _without_font_warnings():
        graph = pygraphviz.AGraph(string=dot)
        graph.graph_attr.update(dpi=_DOTS_PER_INCH, size=_LONGEST_SIDE // _DOTS_PER_INCH, pad=0.2)
        return bytes(graph.draw(format="png", prog="dot"))


@contextmanager
def _without_font_warnings() -> Iterator[None]:
    """The fontconfig in Graphviz's wheel complains of newer systems' files, which a notebook shows in red."""
    with tempfile.TemporaryFile() as caught:
        saved = os.dup(_STANDARD_ERROR)
        os.dup2(caught.fileno(), _STANDARD_ERROR)
        try:
            yield
        finally:
            os.dup2(saved, _STANDARD_ERROR)
            os.close(saved)
            caught.seek(0)
            os.write(_STANDARD_ERROR, b"".join(line for line in caught if not line.startswith(b"Fontconfig")))
