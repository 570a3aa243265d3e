"""Finds the Halide programs in a text's Python: generators, and scripts."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from workbench.repro.halide.language import Func
from workbench.repro.halide.model import Model
from workbench.repro.halide.offering import offers, settings_of
from workbench.repro.halide.python.operations import Declaration
from workbench.repro.halide.python.reader import Reader
from workbench.repro.markup import Region
from workbench.repro.program import Program
from workbench.repro.python.parsing import Statement, parse
from workbench.repro.python.statements import Jump
from workbench.repro.python.values import Bound, Class, Function, Instance

_MOST_SCRIPTS = 20
_USES = re.compile(
    r"\b(?:hl|halide)\.(?:Func|Var|RDom|vars|funcs|generator|OutputBuffer)\b|from halide import"
)
_BUILDS = re.compile(r"\b(?:Func|funcs|lambda_func)\(")
_CONTINUES = re.compile(r"\.(?:compute_(?:at|root)|vectorize|parallel|split|tile|gpu_tile|realize)\(")
_IMPORTS = re.compile(r"import halide\b|from halide import")
_OUTPUT = re.compile(r"\bOutput(?:Buffer|Scalar)\(")
_MAKES = re.compile(f"{_BUILDS.pattern}|{_OUTPUT.pattern}")


def programs(regions: Sequence[Region]) -> Iterator[Program]:
    if not any(_USES.search(region.text) for region in regions):
        return
    settings = settings_of(regions)
    for script in list(_scripts(regions))[:_MOST_SCRIPTS]:
        classes = [each for each in _nested(script) if _is_generator(each)]
        for statement in classes[:_MOST_SCRIPTS]:
            title = f"the Halide generator {getattr(statement.node, 'name', '')}"
            follow = partial(_follow_generator, script, statement)
            yield from offers("halide-python", title, statement.line, follow, settings)
        if not classes and (first := next((s for s in script if s.node and _mentions(s, _BUILDS)), None)):
            yield from offers("halide-python", None, first.line, partial(_follow_script, script), settings)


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


def _scripts(regions: Sequence[Region]) -> Iterator[list[Statement]]:
    """A script starts at an import of Halide. One fence goes on from another if it only schedules or runs."""
    script: list[Statement] = []
    is_built = is_scheduled = False
    for region in regions:
        text = region.text
        starts = not script or bool(_MAKES.search(text))
        if starts:
            is_wanted = bool(_USES.search(text) or _IMPORTS.search(text) or script)
        else:
            is_wanted = not is_built or bool(not is_scheduled and _CONTINUES.search(text) and ";" not in text)
        for statement in parse(region) if is_wanted else ():
            if is_built and (starts or (statement.node and _IMPORTS.match(statement.text))):
                yield script
                script = [s for s in script if isinstance(s.node, ast.Import | ast.ImportFrom)]
                is_built = is_scheduled = False
            starts = False
            script.append(statement)
            is_built |= bool(statement.node) and _mentions(statement, _MAKES)
            is_scheduled |= _mentions(statement, _CONTINUES)
    if script:
        yield script


def _follow_script(script: Sequence[Statement], m: Model) -> None:
    """A function that builds a pipeline, and that nothing calls, is called."""
    reader = Reader(m)
    with reader.reading(script[0]):
        with suppress(Jump):
            reader.follow(script)
        for function in list(reader.declared) if not m.definitions else ():
            if (
                isinstance(function, Function)
                and not function.was_called
                and _mentions(function.source, _BUILDS)
            ):
                result = reader.call_unbidden(function, [])
                if isinstance(result, Func) and result.definitions and (result,) not in m.pipelines:
                    m.use((result,))


def _follow_generator(script: Sequence[Statement], own: Statement, m: Model) -> None:
    reader = Reader(m)
    definitions = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign
    with reader.reading(own):
        for statement in _nested(script):
            is_before = statement.line <= own.line and isinstance(statement.node, definitions)
            if is_before or isinstance(statement.node, ast.FunctionDef):
                reader.follow([statement])
        for made in reader.generators:
            if made.source is own:
                _generate(reader, made)


def _generate(reader: Reader, made: Class) -> None:
    reader.generator = instance = Instance(members=made.members)
    for name, member in made.members.items():
        if isinstance(member, Declaration):
            instance.attributes[name] = reader.declare(name, member)
    for name in ("configure", "generate", "schedule"):
        if isinstance(method := reader.attribute(instance, name), Bound):
            reader.apply(method, [], {})
    reader.interface.finish()
