"""Finds the Halide programs in a text's Python: generators, and scripts."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from operator import attrgetter

from workbench.frontend.halide.language import Func, Origin
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.offering import offers, settings_of
from workbench.frontend.halide.python.dialect import Declaration, HalideDialect
from workbench.frontend.interp.python.calls import call_test
from workbench.frontend.interp.python.nesting import Statement, titled
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.python.values import Bound, Function, Instance, Jump
from workbench.frontend.recording import STANDS_APART
from workbench.frontend.text.markup import Region
from workbench.frontend.text.program import Program
from workbench.frontend.text.sentences import excerpt
from workbench.frontend.text.signs import HALIDE_PYTHON

_MOST_SCRIPTS = 20
_BUILDS = re.compile(r"\b(?:Func|funcs|lambda_func)\(")
_CONTINUES = re.compile(r"\.(?:compute_(?:at|root)|vectorize|parallel|split|tile|gpu_tile|realize)\(")
_SCHEDULED = re.compile(r"(\w++)\.(?:compute_(?:at|root)|vectorize|parallel|split|tile|gpu_tile)\(")
_FUNC_NAMES = re.compile(r"^[ \t]*([\w, ]{1,200})= .*\b(?:Func|funcs|lambda_func)\(", re.MULTILINE)
_IMPORTS = re.compile(r"import halide\b|from halide import")
_OUTPUT = re.compile(r"\bOutput(?:Buffer|Scalar)\(")
_MAKES = re.compile(f"{_BUILDS.pattern}|{_OUTPUT.pattern}")


@dataclass
class _Script:
    statements: list[Statement] = field(default_factory=list)
    apart: list[Statement] = field(default_factory=list)  # steps that a later part of the thread suggests
    text: str = ""  # the end of its code
    is_built: bool = False
    is_run: bool = False

    def add(self, statement: Statement) -> None:
        self.statements.append(statement)
        code = "\n".join(part.text for part in statement.parts() if part.is_code)
        self.text = f"{self.text}\n{code}"[-20_000:]
        self.is_built |= bool(_MAKES.search(code))
        self.is_run |= self.is_built and ".realize(" in code

    def successor(self) -> _Script:
        return _Script([x for x in self.statements if isinstance(x.node, ast.Import | ast.ImportFrom)])


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    settings = settings_of(regions)
    for found in list(_scripts(regions))[:_MOST_SCRIPTS]:
        script = found.statements
        classes = [each for each in _nested(script) if _is_generator(each)]
        for statement in classes[:_MOST_SCRIPTS]:
            title = f"the Halide generator {getattr(statement.node, 'name', '')}"
            follow = partial(_follow_generator, script, statement)
            yield from offers("halide-python", title, statement.line, follow, settings)
        if not classes and (first := next((s for s in script if _mentions(s, _BUILDS)), None)):
            follow = partial(_follow_script, found)
            for program in offers("halide-python", None, first.line, follow, settings):
                yield replace(program, title=titled(program.title, script, [program.line]))


def _mentions(statement: Statement, sign: re.Pattern[str]) -> bool:
    return statement.mentions(sign, lambda: None)


def _nested(statements: Sequence[Statement]) -> Iterator[Statement]:
    """With those in the bodies of damaged lines, as when the first line of a listing lost its indent."""
    for statement in statements:
        yield statement
        if statement.node is None:
            yield from _nested(statement.body)


def _is_generator(statement: Statement) -> bool:
    return isinstance(statement.node, ast.ClassDef) and _mentions(statement, _OUTPUT)


def _scripts(regions: Sequence[Region]) -> Iterator[_Script]:
    """A script starts at an import of Halide, or where a later fence builds its Funcs again."""
    script = _Script()
    found = {line: list(run) for line, run in groupby(parse(*regions), attrgetter("region"))}
    for region in regions:
        statements, text = found.get(region.line, []), region.text
        if not script.statements and not HALIDE_PYTHON.search(text) and not _IMPORTS.search(text):
            continue
        if script.is_built and _MAKES.search(text):
            if script.is_run or _OUTPUT.search(script.text + text) or _funcs(script.text) & _funcs(text):
                yield script
                script = script.successor()
        elif script.is_built and not _goes_on(script, statements):
            script.apart += [each for each in statements if each.is_code and _CONTINUES.search(each.text)]
            continue
        for statement in statements:
            if script.is_built and statement.node and _IMPORTS.match(statement.text):
                yield script
                script = script.successor()
            script.add(statement)
    if script.statements:
        yield script


def _funcs(text: str) -> set[str]:
    return {name for names in _FUNC_NAMES.findall(text) for name in re.findall(r"\w+", names)}


def _goes_on(script: _Script, statements: Sequence[Statement]) -> bool:
    """Whether a later fence holds the rest of a script, and not a quotation, C++ or another schedule."""
    code = [part.text for each in statements for part in each.parts() if part.is_code]
    text = "\n".join(code)
    if all(line in script.text for line in code) or any(line.endswith(";") for line in code):
        return False
    if script.is_run:
        return bool(_CONTINUES.search(text)) and not _SCHEDULED.search(script.text)
    again = set(_SCHEDULED.findall(script.text)) & set(_SCHEDULED.findall(text))
    return not again or ".realize(" in text


def _follow_script(script: _Script, m: Model) -> None:
    """A function that builds a pipeline, and that nothing calls, is called."""
    py = HalideDialect(m).py
    for statement in script.apart:
        m.skip(STANDS_APART, Origin(statement.line, excerpt(statement.text)))
    with py.reading(script.statements[0]):
        with suppress(Jump):
            py.follow(script.statements)
        functions = [] if m.definitions else [x for x in py.declared if isinstance(x, Function)]
        for function in (x for x in functions if not x.was_called and _mentions(x.source, _BUILDS)):
            result = call_test(py, function, [])
            if isinstance(result, Func) and result.definitions and (result,) not in m.pipelines:
                m.use((result,))


def _follow_generator(script: Sequence[Statement], own: Statement, m: Model) -> None:
    dialect = HalideDialect(m)
    definitions = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign
    with dialect.py.reading(own):
        for statement in _nested(script):
            is_before = statement.line <= own.line and isinstance(statement.node, definitions)
            if is_before or isinstance(statement.node, ast.FunctionDef):
                dialect.py.follow([statement])
        for made in (made for made in dialect.generators if made.source is own):
            dialect.generator = instance = Instance(members=made.members)
            for name, member in made.members.items():
                if isinstance(member, Declaration):
                    instance.attributes[name] = dialect.declare(name, member)
            for name in ("configure", "generate", "schedule"):
                if isinstance(method := dialect.attribute(instance, name), Bound):
                    dialect.apply(method, [], {})
            dialect.interface.finish()
