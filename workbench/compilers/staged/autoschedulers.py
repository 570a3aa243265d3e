"""Reads the C++ that one of Halide's autoschedulers prints, as directives for our own export's Python."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from workbench.export.staged import HalideWriter
from workbench.export.staged.writer import comments, paragraphs
from workbench.ir.transforms import Tail

AUTOSCHEDULERS = ("Mullapudi2016", "Adams2019", "Li2018", "Anderson2021")

_DECLARATION = re.compile(r"(R?Var) ([\w$]+)")
_ASSIGNMENT = re.compile(r"(?:Func |auto )?([\w$]+) ?= ?(.*)")
_NAME = re.compile(r"(?<![.\w$])[A-Za-z_][\w$.]*?(?:::\w+)?(?![\w$:])(?!\.[xyzw]\b)")
_TAILS = {"Auto", "GuardWithIf", *(tail.title().replace("_", "") for tail in Tail)}


def scheduled_script(
    writer: HalideWriter, name: str, source: str, funcs: Mapping[str, str | None]
) -> tuple[str, list[str]]:
    """The algorithm with that schedule, to be pasted, and a note on each directive that it leaves out.

    `funcs` has our variable for each Func in the C++.
    """
    translation = _Translation(writer, funcs)
    directives = list(translation.statements(source))
    algorithm = [line.text for line in (*writer.algorithm, *writer.bounds)]
    heading = comments([f"This schedule was chosen by Halide's {name} autoscheduler.", *translation.notes])
    ending = [f"pipeline.compile_to_callable([{', '.join(writer.arguments)}])"]
    script = paragraphs(heading, writer.IMPORTS[:1], algorithm, translation.declarations, directives, ending)
    return script, translation.notes


class _Translation:
    """The C++ has only declarations and chains of calls, which become Python word by word."""

    def __init__(self, writer: HalideWriter, funcs: Mapping[str, str | None]) -> None:
        self._names, self._known = writer.names, dict(funcs)
        self._rvars: set[str] = set()
        self.declarations: list[str] = []
        self.notes: list[str] = []
        for rvar in writer.rvars:
            self._known |= {rvar.replace(".", sign): rvar for sign in "$_."}

    def statements(self, source: str) -> Iterator[str]:
        code = re.sub(r"//.*|^\s*[{}]\s*$", "", source, flags=re.MULTILINE)
        chains = re.sub(r"\s+(?=\.)", "", code)
        for statement in map(str.strip, re.split(r"[;\n]", chains)):  # Li2018 leaves out some semicolons
            if declared := _DECLARATION.match(statement):
                self._rvars.update([declared[2]] if declared[1] == "RVar" else [])
            elif statement and not re.search(r"get_pipeline\(|pipeline\.get_func\(", statement):
                yield from self._chain(statement)

    def _chain(self, statement: str) -> Iterator[str]:
        assigned = _ASSIGNMENT.fullmatch(statement)
        chain = assigned[2] if assigned else statement
        owners = re.findall(r"(?:^|_at\(|\.in\()([\w$]+)", chain)
        if hidden := [owner for owner in owners if not self._known.get(owner)]:
            self.notes.append(
                f"{hidden[0]} is internal to a boundary condition, so this directive is omitted: {statement}"
            )
            return
        python = _NAME.sub(lambda name: self._variable(name[0]), chain)
        python = re.sub(r"(?<=[{,])\{(.*?)\}", r"(\1)", python)  # the pairs of an rfactor
        python = python.replace(".in(", ".in_(").replace("{", "[").replace("}", "]")
        python = re.sub(r"reorder\(\[(.*?)\]\)", r"reorder(\1)", python)
        if assigned:
            self._known[assigned[1]] = variable = self._names.new(assigned[1])
            python = f"{variable} = {python}"
        yield python

    def _variable(self, name: str) -> str:
        if "::" in name or name in _TAILS:
            return f"hl.{name.replace('::', '.') if '::' in name else f'TailStrategy.{name}'}"
        if re.fullmatch(r"_\d", name):
            return f"hl.{name}"
        if re.fullmatch(r"i\d+", name):
            return name
        if not (variable := self._known.get(name)):
            kind = "RVar" if name in self._rvars or re.fullmatch(r"r\d+", name) else "Var"
            variable = self._known[name] = self._names.new(re.sub(r"^(?=[ir]\d+(_|$))", "v", name))
            self.declarations.append(f'{variable} = hl.{kind}("{variable}")')
        return variable
