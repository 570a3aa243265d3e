"""Which specialization of each stage is read: the one that Halide would run at the example values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.arith.expr import Call, Const, Expr, Symbol, all_of, call, find, rewrite
from workbench.arith.primitives import PRIMITIVES
from workbench.diagnostics import Error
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
        self._chosen: dict[
            tuple[Definition, Specialization | None], Specialization
        ] = {}  # inside each branch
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
        for each in stage.specializations:  # one that is nested comes after its parent
            condition = self._in_symbols(each)
            holds = self._at_examples(condition) if condition and each.parent is branch else None
            if condition and holds is not None:
                tests.append(condition if holds else call("not", condition))
            if holds:
                self._chosen[stage, branch], branch = each, each
                self.conditions[stage] = all_of(test for test in tests if find(Symbol, test))
                reason = "This specialization holds at the example values, so its schedule is the one read."
                self.m.assume(reason, each.origin)
            else:
                self.m.skip(self._why_not(each, each.parent is branch and holds is None), each.origin)

    def _why_not(self, each: Specialization, is_open: bool) -> str:
        names = [self.sizes.names.of(x, x.name) for x in find(Param, *filter(None, [each.condition]))]
        advice = f" Paste with {names[0]}=… for one that does." if names else ""
        why = "is not known to hold" if is_open else "does not apply"
        return f"This specialization {why} at the example values, so its schedule is not read.{advice}"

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
