"""A step as code that a user can paste into a cell, where the fusion is `f` and no tensor has a variable."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from workbench.arith.expr import Symbol
from workbench.diagnostics import Error, Fix
from workbench.ir.python_syntax import handle
from workbench.ir.state import State
from workbench.ir.step import Step
from workbench.schedule.builder import InOrder, in_turn
from workbench.schedule.encoding import encode


def pasteable(state: State, step: Fix) -> str:
    """One line that takes a scheduling step from `state`. It needs only `f` and `wb`, and assigns nothing.

    >>> from workbench.schedule.policies.propagate import Propagate
    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8,)), name="y"))
    >>> pasteable(f._state, Propagate(y._id, selected=(0,)))
    "f['y'].propagate(selected=[f['x']])"
    """
    assert isinstance(step, Step)
    if isinstance(step, InOrder):
        return "; ".join(pasteable(x.before, x.step) for x in in_turn(state, step.steps).transitions)
    if not step.is_internal:
        with suppress(SyntaxError, NameError):  # a formula names a size, for which a cell has no variable
            return _call(state, step)
    return f"f.apply({encode(step)!r})"


def _call(state: State, step: Step) -> str:
    call = ast.parse(step.format_call(state), mode="eval").body
    assert isinstance(call, ast.Call)
    if any(names := step.fields.get("names", ())):
        keyword, given = ("names", list(names)) if names[1:] else ("name", names[0])
        call.keywords.append(ast.keyword(keyword, ast.parse(repr(given), mode="eval").body))
    return ast.unparse(_LookUp(state).visit(call))


class _LookUp(ast.NodeTransformer):
    """Replaces the variable of each tensor and scalar input with a look-up in `f`."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._scalars = {x.name: place for place, x in enumerate(state.inputs) if isinstance(x, Symbol)}

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in ("f", "wb", "float"):
            return node
        if node.id in self._scalars:
            return ast.parse(f"f.inputs[{self._scalars[node.id]}]", mode="eval").body
        if not self._state.named(node.id):
            raise NameError(node.id)
        return ast.parse(handle(node.id), mode="eval").body


def fix_lines(state: State, fixes: tuple[Fix, ...]) -> list[str]:
    """The lines that are printed under a diagnostic.

    A policy may be refused halfway, with a fix for a tensor that it had just made. That fix is left out.
    """
    lines = []
    for fix in fixes:
        with suppress(Error):
            lines.append(f"  fix: {pasteable(state, fix)}")
    return lines


@contextmanager
def noting_fixes(state: State) -> Iterator[None]:
    """Add the fixes of an error to its traceback, as notes. Its message stays as it is."""
    try:
        yield
    except Error as error:
        for line in fix_lines(state, error.diagnostic.fixes):
            error.add_note(line)
        raise
