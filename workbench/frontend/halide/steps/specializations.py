"""Which specialization of each stage is read: the one that Halide would run at the example values.

`paste(text, specialization=LINE)` reads the one on that line instead, and `specialization=0` reads none. All
the schedules of a stage give the same values, so any of them can be run at any sizes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.analysis.dataflow import reachable
from workbench.arith.expr import Call, Const, Expr, Symbol, all_of, call, find, rewrite
from workbench.arith.primitives import PRIMITIVES
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.halide.arithmetic import cast, constant
from workbench.frontend.halide.language import Definition, Directive, Param, Specialization, is_static
from workbench.frontend.halide.steps import defaults
from workbench.frontend.halide.steps.bounds import with_symbols
from workbench.frontend.halide.steps.tensors import Emission


class Branches:
    """`conditions` has, for each stage with a chosen specialization, the calls at which Halide runs that."""

    def __init__(self, emission: Emission) -> None:
        self.m, self.sizes = emission.m, emission.sizes
        self.conditions: dict[Definition, Expr] = {}
        # The one that is chosen inside each branch of a stage.
        self._chosen: dict[tuple[Definition, Specialization | None], Specialization] = {}
        lines = sorted({x.origin.line for stage in emission.stages for x in stage.specializations})
        self._asked = self.m.recording.given("specialization") if lines else None
        if self._asked and self._asked not in lines:
            choices = ", ".join(map(str, lines))
            message = (
                f"There is no specialize on line {self._asked}. Use one of the lines {choices}, "
                "or 0 for the general schedule."
            )
            raise refusal(Kind.BAD_ARGUMENT, message, line=lines[0])
        for stage in emission.stages:
            self._choose(stage)

    def directives(self) -> Iterator[Directive]:
        """A specialization has those of its parent that came before it, and then its own."""
        seen, taken = Counter[object](), {None, *self._chosen.values()}
        for directive in self.m.directives:
            seen[key := (directive.stage, directive.branch)] += 1
            inner = self._chosen.get(key)
            if directive.branch in taken and (not inner or seen[key] <= inner.inherited or directive.partner):
                yield directive

    def _choose(self, stage: Definition) -> None:
        branch, tests = None, list[Expr]()
        named = [each for each in stage.specializations if each.origin.line == self._asked]
        asked = reachable(named, lambda each: filter(None, [each.parent]))
        is_asked = bool(named) or self._asked == 0
        for each in stage.specializations:  # one that is nested comes after its parent
            condition, holds = self._in_symbols(each), None
            if each.parent is branch:
                holds = each in asked if is_asked else condition and self._at_examples(condition)
            if condition and holds is not None:
                tests.append(condition if holds else call("not", condition))
            if holds:
                self._chosen[stage, branch], branch = each, each
                self.conditions[stage] = all_of(test for test in tests if find(Symbol, test))
                why = "was asked for" if is_asked else "holds at the example values"
                reason = f"This specialization {why}, so its schedule is used at all sizes and values."
                self.m.assume(
                    f"{reason} For the general schedule, use wb.paste(text, specialization=0).", each.origin
                )
            else:
                why = "is not known to hold" if each.parent is branch and holds is None else "does not apply"
                why = "was not asked for" if is_asked else f"{why} at the example values"
                advice = f"To see it, use wb.paste(text, specialization={each.origin.line})."
                self.m.skip(f"This specialization {why}, so its schedule is not read. {advice}", each.origin)

    def _in_symbols(self, each: Specialization) -> Expr | None:
        """A Param that only chooses a schedule is no input, so its value is written in."""
        inputs = self.m.recording.state.inputs

        def rule(part: Expr) -> Expr:
            if (
                not isinstance(part, Param)
                or Symbol(name := self.sizes.names.of(part, part.name), part.dtype) in inputs
            ):
                return part
            value = defaults.of_param(self.sizes, name, part)
            return part if value is None else constant(value, part.dtype)

        if each.condition is None or not is_static(each.condition):
            return None
        try:
            return with_symbols(self.sizes.widener.value(rewrite(each.condition, rule)))
        except Error:  # as for the size of a Func that is no output of this pipeline
            return None

    def _at_examples(self, condition: Expr) -> bool | None:
        examples = self.m.recording.state.sizes

        def rule(part: Expr) -> Expr:
            if isinstance(part, Symbol) and part.name in examples:
                return constant(examples[part.name], part.dtype)
            numbers = [x.dtype.numpy.type(x.value) for x in part.children if isinstance(x, Const)]
            if not isinstance(part, Call) or len(numbers) < len(part.args):
                return part
            if part.function == "cast":
                return cast(part.args[0], part.dtype)
            function = PRIMITIVES[part.function].numpy
            return constant(function(*numbers).item(), part.dtype) if function else part

        with np.errstate(all="ignore"):
            known = rewrite(condition, rule)
        return bool(known.value) if isinstance(known, Const) else None
