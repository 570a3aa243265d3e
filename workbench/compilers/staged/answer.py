"""What Halide or TVM made of a fusion, beside what the workbench makes of it."""

from __future__ import annotations

import html
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from workbench.backends.runtime.arrays import Array
from workbench.backends.runtime.call import Call
from workbench.compilers.staged.replay import Replay, Settings
from workbench.diagnostics import Diagnostic
from workbench.ir.history import History
from workbench.lower.kernel_ir import Allocate, Program, Role, find_statements
from workbench.reduce.bisect import Culprit

if TYPE_CHECKING:
    import pandas as pd

_WIDEST_COLUMN = 70
_HALIDE_ALLOCATION = re.compile(r"^\s*allocate ([\w.]+)\[(\w+)(?: \* (.*))?\](?: in (\w+))?", re.MULTILINE)
_TVM_ALLOCATION = re.compile(r'(\w+) = T\.alloc_(\w+)\(\((.*?),?\)(?:, "(\w+)")?(?:, scope="(.*?)")?')


@dataclass(eq=False)
class Answer:
    """The result of `Fusion.ask_halide` or `Fusion.ask_tvm`.

    Attributes:
        compiler: The compiler's name and version.
        target: The target that it compiled for.
        step: The number of the step that was compiled.
        code: The script that the compiler was given.
        problems: A `Diagnostic` for each error, crash, timeout or incorrect value.
        culprit: The step that caused the problem, if that is known.
        loop_nest: The compiler's loop nest. Like `lowered` and `outputs`, it is empty after an early failure.
        our_loop_nest: The workbench's loop nest, for comparison.
        lowered: The compiler's lowered code.
        outputs: The arrays that the compiler's code computed.
        checked: The fraction of the output elements that were compared with NumPy's.
        schedule: The C++ schedule that a Halide autoscheduler printed.
        fusion: A fusion that has the autoscheduler's schedule as steps.
        notes: Further remarks, such as where the script differs from the schedule.
    """

    _history: History
    _settings: Settings
    compiler: str  # as in "Halide 21.0.0"
    target: str
    step: int  # that was asked about
    code: str  # the program that it was given, as a script
    our_loop_nest: str
    notes: list[str]
    problems: list[Diagnostic] = field(default_factory=list)
    culprit: Culprit | None = None  # the step that caused its problem
    loop_nest: str = ""
    lowered: str = ""
    outputs: list[Array] = field(default_factory=list)
    schedule: str = ""  # the C++ that an autoscheduler printed
    fusion: Any = None  # a `wb.Fusion` with that schedule as steps
    checked: float = 0.0  # the share of the outputs' elements that were compared
    _uncompared: str = ""  # the elements that the comparison says nothing about
    _buffers: dict[str, list[str]] = field(default_factory=dict)  # ours and theirs, by name

    @property
    def ok(self) -> bool:
        """Whether the compiler compiled and ran the fusion, and its values match NumPy's."""
        return bool(self.checked) and not self.problems

    def __bool__(self) -> bool:
        return self.ok

    @property
    def summary(self) -> str:
        if self.problems:
            where = f"At step {self.culprit.step}, {self.culprit.code}: " if self.culprit else ""
            return where + self.problems[0].message
        if self._uncompared:
            verdict = ", and no result differs from the reference" if self.checked else " and runs it"
            return f"{self.compiler} compiles it{verdict}. {self._uncompared}"
        if self.outputs and not self.checked:
            return (
                f"{self.compiler} compiles and runs it, but leaves a buffer unwritten. Its results may "
                "depend on what that memory held before, so they do not count as correct."
            )
        if not self.checked:
            return f"{self.compiler} lowers it for {self.target}. It was not run, so no values were compared."
        sample = f", in a sample of {self.checked:.2%} of the elements" if self.checked < 1 else ""
        return f"{self.compiler} compiles it, and its results match the reference{sample}."

    @property
    def allocations(self) -> pd.DataFrame:
        """A table of the type, size and memory of each intermediate buffer, here and in the real compiler."""
        import pandas as pd

        rows = [[name, *sides] for name, sides in self._buffers.items()]
        return pd.DataFrame(rows, columns=["buffer", "ours", "theirs"])

    def __repr__(self) -> str:
        ours, theirs = (text.splitlines() for text in (self.our_loop_nest, self.loop_nest))
        rows = [("the workbench", self.compiler), *zip_longest(ours, theirs, fillvalue="")]
        sizes = [
            (f"{name}: {a or 'none'}", f"{name}: {b or 'none'}") for name, (a, b) in self._buffers.items()
        ]
        rows += [("", ""), *(sizes if self.lowered else ((ours, "") for ours, _ in sizes))] if sizes else []
        width = min(max(len(left) for left, _ in rows), _WIDEST_COLUMN)
        table = [f"{_cut(left, width):{width}} | {right}".rstrip() for left, right in rows]
        return "\n".join([*self._verdict(), "", *table])

    def _repr_html_(self) -> str:
        said = "".join(f'<p style="white-space: pre-wrap">{html.escape(x)}</p>' for x in self._verdict())
        sides = [("The workbench", self.our_loop_nest), (self.compiler, self.loop_nest)]
        columns = "".join(
            f'<div style="flex: 1; overflow: auto"><b>{html.escape(title)}</b>'
            f"<pre>{html.escape(text)}</pre></div>"
            for title, text in sides
        )
        table = self.allocations.to_html(index=False) if self._buffers else ""
        return f'{said}<div style="display: flex; gap: 2em">{columns}</div>{table}'

    def _verdict(self) -> list[str]:
        unchecked = "not-checked" if self.outputs else "not-run"
        kind = self.problems[0].kind if self.problems else "ok" if self.ok else unchecked
        others = [f"{problem.kind}: {problem.message}" for problem in self.problems[1:]]
        return [f"{kind}: {self.summary}", *others, *(f"note: {note}" for note in self.notes)]

    def _runner(self, call: Call) -> Replay:
        """For `wb.compare`, which may have other inputs than the question had."""
        return Replay(self._history, call, self._settings)


def _cut(line: str, width: int) -> str:
    return line if len(line) <= width else f"{line[: width - 1]}…"


def paired_buffers(ours: Program | None, theirs: str) -> dict[str, list[str]]:
    """A description of each intermediate buffer on either side, from our program and from their code."""
    found = defaultdict[str, list[str]](lambda: ["", ""])
    if ours:
        inner = (x.buffer for kernel in ours.kernels for x in find_statements(Allocate, kernel.body))
        for buffer in (x for x in (*ours.buffers, *inner) if x.role is Role.TEMPORARY):
            found[buffer.name][0] = f"{buffer.dtype}[{buffer.size}] {buffer.memory}"
    for name, dtype, sizes, where in _HALIDE_ALLOCATION.findall(theirs):
        found[name][1] = f"{dtype}[{_product(sizes, ' * ')}] {where}".strip()
    for name, kind, sizes, dtype, scope in _TVM_ALLOCATION.findall(theirs):
        where = scope or ("global" if kind == "buffer" else kind)
        own = name if name in found else name.removesuffix(f"_{where}")  # as `set_scope` renames it
        found[own][1] = f"{dtype or 'float32'}[{_product(sizes, ', ')}] {where}"
    return dict(found)


def _product(sizes: str, separator: str) -> str:
    """
    >>> _product("10 * 46", " * "), _product("t3 * 46", " * "), _product("", ", ")
    ('460', 't3 * 46', '1')
    """
    factors = [re.sub(r"T\.int64\((\d+)\)", r"\1", x) for x in sizes.split(separator) if x]
    return str(math.prod(map(int, factors))) if all(map(str.isdecimal, factors)) else sizes
