"""The `%%repro` cell magic."""

from __future__ import annotations

import keyword
from typing import Any

from IPython.core.error import UsageError

import workbench
from workbench_widgets.bench import Workbench

_USAGE = "Write it as: %%repro [name] [pick=1] [inlining=consumer_aware] [SIZE=128]"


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
        bench.remember_paste_options(fusion, options)
        ipython.push({name: fusion, f"{name}_bench": bench})
        return bench

    ipython.register_magic_function(repro, "cell")


def _arguments(line: str) -> tuple[str, dict[str, Any]]:
    words = line.split()
    name = words.pop(0) if words and "=" not in words[0] else "f"
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot be the name of a variable. {_USAGE}")
    options: dict[str, Any] = {}
    for word in words:
        key, _, value = word.partition("=")
        if not key.isidentifier() or not value or key == "text":
            raise UsageError(f"{word!r} is not an option with a value. {_USAGE}")
        options[key] = int(value) if value.isdecimal() else value.strip("\"'")
    return name, options
