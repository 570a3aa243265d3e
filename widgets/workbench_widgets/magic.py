"""The `%%repro` cell magic."""

from __future__ import annotations

import keyword
import re
from typing import Any

from IPython.core.error import UsageError

import workbench
from workbench_widgets.bench import Workbench
from workbench_widgets.panes.pasting import read_options

_USAGE = (
    "Write it as: %%repro [name] [pick=1] [inlining=consumer_aware] [skip=12,15] [SIZE=128] [dtype=float16]"
)


def load_ipython_extension(ipython: Any) -> None:
    def repro(line: str, cell: str) -> Workbench:
        """Read the cell as a reproducer, and show it in a workbench. It is parsed, never executed.

        %%repro [name] [option=value ...]

        The fusion is bound to `name`, by default `f`, and the widget to `name_bench`.
        The options are those of `workbench.paste`.
        """
        name, options = _arguments(line)
        try:
            fusion = workbench.paste(cell, **options)
        except workbench.Error as error:
            raise UsageError(str(error)) from None
        bench = Workbench(fusion)
        ipython.push({name: fusion, f"{name}_bench": bench})
        return bench

    ipython.register_magic_function(repro, "cell")


def _arguments(line: str) -> tuple[str, dict[str, Any]]:
    named = re.match(r"\s*([^\s=]++)(?!\s*=)", line)
    name, rest = (named[1], line[named.end() :].strip()) if named else ("f", line.strip())
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot be the name of a variable. {_USAGE}")
    try:
        options = read_options(rest)
    except workbench.Error as error:
        raise UsageError(f"{error} {_USAGE}") from None
    if "text" in options or len(options) < rest.count("="):
        raise UsageError(f"Cannot read {rest!r} as options of the form name=value. {_USAGE}")
    return name, options
