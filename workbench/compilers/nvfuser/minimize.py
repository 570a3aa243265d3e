"""Takes calls out of a script for as long as nvFuser still fails at the same assertion.

It edits the calls and not the workbench's steps: a fault in nvFuser often needs what the steps fold away,
such as a size that is taken from a tensor, or a reshape that is concretised.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis.sizes import example_sizes
from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Const
from workbench.compilers.nvfuser import spelling
from workbench.compilers.nvfuser.ask import Interpreter, first_reply, read_reply
from workbench.compilers.nvfuser.install import find_python
from workbench.compilers.nvfuser.question import ExampleArray, Question, question_of
from workbench.compilers.nvfuser.session import SECONDS_TO_COMPILE, Reply, Session, signature
from workbench.compilers.process import time_limit
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.frontend.nvfuser.python.transcript import FusionCall, Value, declaration, enumerator
from workbench.ir.history import History
from workbench.ir.strides import ArrayLayout
from workbench.reduce.minimize import halving_runs


def minimize(
    history: History, card: str | None, python: Interpreter, seconds: float
) -> tuple[History, Diagnostic, str, bool]:
    """The smaller fusion, its error, its script, and whether the search ended within `seconds`."""
    seconds = time_limit(seconds)
    question = question_of(history, ())
    with Session(find_python(python), card, question.is_legacy, lambda stage: None) as session:
        question, reply = first_reply(session, question, max(seconds, SECONDS_TO_COMPILE))
        if not reply.errors:
            message = f"There is nothing to minimize: nvFuser {session.version} compiles this with no error."
            raise refusal(Kind.NOTHING_TO_MINIMIZE, f"{message} Choose the release that fails with python=.")
        error, deadline = reply.errors[0], time.monotonic() + seconds

        def fails(candidate: Question) -> bool:
            nonlocal error
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            other = session.compile(candidate, left)
            if time.monotonic() >= deadline:  # being cut short is no hang of nvFuser's
                raise TimeoutError
            if same := [found for found in other.errors if signature(found) == signature(error)]:
                error = same[0]
            return bool(same)

        search = Search(question, fails)
        is_complete = search.run()
    script = spelling.script(search.question, session.module)
    small = read_reply(session, search.question, Reply("", (error,)))
    reported = small.source.failures if small.source else ()
    problem = Diagnostic(Kind.NVFUSER_ERROR, reported[0].quote if reported else error)
    return small, problem, script, is_complete


class Search:
    """`fails` says whether a question still has the fault. It raises `TimeoutError` to end the search."""

    def __init__(self, question: Question, fails: Callable[[Question], bool]) -> None:
        self.question, self._fails = question, fails
        self._tried: set[str] = set()

    def run(self) -> bool:
        """Whether no edit was left to try."""
        try:
            before = None
            while before is not self.question:
                before = self.question
                self._try(_pruned(self.question))
                self._drop(lambda call: call.method == "add_output", _without_calls)
                self._drop(_is_op, _without_ops)
                self._drop(lambda call: call.method.startswith("sched."), _without_calls)
                self._bypass()
        except TimeoutError:
            return False
        return True

    def _try(self, candidate: Question) -> bool:
        key = repr((candidate.calls, candidate.arguments))
        has_output = any(call.method == "add_output" for call in candidate.calls)
        if not has_output or key in self._tried or _weight(candidate) >= _weight(self.question):
            return False
        self._tried.add(key)
        if is_kept := self._fails(candidate):
            self.question = candidate
        return is_kept

    def _drop(
        self, is_chosen: Callable[[FusionCall], bool], without: Callable[[Question, set[int]], Question]
    ) -> None:
        for run in halving_runs(lambda: [at for at, x in enumerate(self.question.calls) if is_chosen(x)]):
            self._try(without(self.question, set(run)))

    def _bypass(self) -> None:
        """Read an operand of the same shape and type in place of an op's result."""
        for call in [x for x in reversed(self.question.calls) if _is_op(x) and len(x.results) == 1]:
            present = next((each for each in self.question.calls if each.results == call.results), None)
            wanted = _form(self.question, call.results[0])
            for operand in present.operands() if present else ():
                if operand.tensor is not None and _form(self.question, operand) == wanted:
                    calls = [_renamed(each, {call.results[0]: operand}) for each in self.question.calls]
                    if self._try(_pruned(replace(self.question, calls=calls))):
                        break


def _is_op(call: FusionCall) -> bool:
    return call.method.startswith("ops.") and any(result.tensor is not None for result in call.results)


def _weight(question: Question) -> tuple[int, int]:
    return sum(map(_is_op, question.calls)), len(question.calls)


def _form(question: Question, value: Value) -> tuple[list[int], DType]:
    """A tensor's shape at the example sizes, and its type."""
    assert value.tensor is not None
    tensor, sizes = question.state[value.tensor], example_sizes(question.state)
    return [evaluate(size, sizes) or 0 for size in tensor.shape], tensor.dtype


def _renamed(call: FusionCall, names: Mapping[Value, Value]) -> FusionCall:
    def renamed(argument: Any) -> Any:
        if isinstance(argument, list):
            return [renamed(item) for item in argument]
        return names.get(argument, argument) if isinstance(argument, Value) else argument

    return replace(call, arguments={name: renamed(argument) for name, argument in call.arguments.items()})


def _without_calls(question: Question, places: set[int]) -> Question:
    return _pruned(replace(question, calls=[x for at, x in enumerate(question.calls) if at not in places]))


def _without_ops(question: Question, places: set[int]) -> Question:
    """Their results become inputs, and an op that only they read becomes an output."""
    cut = [question.calls[at] for at in sorted(places)]
    gone = {result for call in cut for result in call.results}
    inputs, calls = dict(question.inputs), list[FusionCall]()
    for at, call in enumerate(question.calls):
        if at in places:
            for result in call.results:
                declared, inputs[result] = _as_input(question, result)
                calls.append(declared)
        elif call.method != "add_output" or gone.isdisjoint(call.operands()):
            calls.append(call)
    computed = {result for call in calls if _is_op(call) for result in call.results}
    read = {x for call in calls if _is_op(call) or call.method == "add_output" for x in call.operands()}
    ends = dict.fromkeys(x for call in cut for x in call.operands() if x in computed and x not in read)
    last = next((at for at, call in enumerate(calls) if call.schedules), len(calls))
    calls[last:last] = [FusionCall("add_output", {"output": end}) for end in ends]
    return _pruned(replace(question, calls=calls, inputs=inputs))


def _as_input(question: Question, value: Value) -> tuple[FusionCall, ExampleArray]:
    assert value.tensor is not None
    tensor, (lengths, _) = question.state[value.tensor], _form(question, value)
    expanded = [at for at in tensor.expanded if lengths[at] != 1]
    shape = [n if isinstance(x, Const) or n == 1 else -1 for x, n in zip(tensor.shape, lengths, strict=True)]
    contiguity = [None if n == 1 or at in expanded else True for at, n in enumerate(lengths)]
    arguments = declaration(shape, contiguity, enumerator(tensor.dtype), False, [])
    layout = ArrayLayout.dense(lengths, expanded=expanded)
    return FusionCall("define_tensor", arguments, (value,)), ExampleArray(layout, tensor.dtype)


def _pruned(question: Question) -> Question:
    """Without what no output needs, and without the calls that schedule it."""
    needed: set[Value] = set()
    for call in reversed(question.calls):
        if call.method == "add_output" or not needed.isdisjoint(call.results):
            needed.update(call.operands())
    return replace(question, calls=list(_possible(question.calls, needed)))


def _possible(calls: Sequence[FusionCall], needed: Collection[Value]) -> Iterator[FusionCall]:
    made: set[Value] = set()
    for call in calls:
        if selected := call.arguments.get("selected_tensors"):
            if not (kept := [tensor for tensor in selected if tensor in made]):
                continue  # as an empty list would stand for all
            call = replace(call, arguments={**call.arguments, "selected_tensors": kept})
        is_wanted = not call.method.startswith(("ops.", "define_")) or any(x in needed for x in call.results)
        if is_wanted and made.issuperset(call.operands()):
            made.update(call.results)
            yield call
