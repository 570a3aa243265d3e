"""Runs a pasted fusion segment by segment: nvFuser's kernel where there is one, or else the reference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.arith.expr import Symbol, find
from workbench.audit.arguments import aliases, arguments_of, is_as_declared
from workbench.audit.expected import Expectation
from workbench.audit.pairing import Dim3, Pair, launch_of, paired, scheduled_launch
from workbench.backends.check import Report
from workbench.backends.lockstep import Fault, Machine, thread_name
from workbench.backends.reference.arithmetic import Arithmetic, Estimate, working
from workbench.backends.reference.compare import Coverage, wrong_elements
from workbench.backends.reference.evaluate import Evaluation
from workbench.backends.reference.streaming import Part
from workbench.backends.runtime.arrays import Array, corner, flat_view, on_host
from workbench.backends.runtime.call import Call, layout_of, make_call
from workbench.backends.runtime.memory import require_memory
from workbench.diagnostics import Diagnostic, Error, Kind, listed, plural, refusal
from workbench.frontend.nvfuser.cuda import QuotedKernel, translate
from workbench.ids import TensorId
from workbench.ir.history import History
from workbench.ir.limits import refusing_deep_recursion
from workbench.lower import thread_ir as tir
from workbench.lower.binding import unravel
from workbench.lower.kernel_ir import Allocate, Buffer, Role, find_statements
from workbench.lower.pipeline import lower

# These say that a kernel cannot be run, which is a problem in a report. Other errors are the caller's.
_UNREAD = (Kind.NOT_MODELLED, Kind.NOT_UNDERSTOOD, Kind.SYNTAX_ERROR, Kind.UNDEFINED_NAME)
_STOPS = (*_UNREAD, Kind.LAUNCH_TOO_LARGE, Kind.DIVERGENT_BARRIER)
_OTHER_SIZES = (
    "This fusion has symbolic sizes, and nvFuser specializes each kernel for the sizes that it was "
    "compiled with. If this check used other sizes than those, the failure may not be a bug in nvFuser."
)


def run_pasted(history: History, inputs: Sequence[Any], grid: Dim3, block: Dim3) -> list[Array]:
    """The outputs of nvFuser's kernels. A fault is raised, but the values are not compared."""
    report = Audit(history, inputs, grid, block).run(compares=False)
    if report.problems:
        raise Error(report.problems[0])
    return report.outputs


def check_pasted(history: History, inputs: Sequence[Any], grid: Dim3, block: Dim3) -> Report:
    return Audit(history, inputs, grid, block).run(compares=True)


@contextmanager
def reporting_stops(report: Report) -> Iterator[None]:
    """Make a refusal to run a kernel one of the report's problems."""
    try:
        yield
    except Error as error:
        if error.diagnostic.kind not in _STOPS:
            raise
        report.problems.append(error.diagnostic)


def diagnostic(fault: Fault, expected: str = "", tensors: tuple[TensorId, ...] = ()) -> Diagnostic:
    times = f" This happened {fault.times:,} times." * (fault.times > 1)
    return Diagnostic(fault.kind, f"{fault.sentence}{times}{expected}", tensors, line=fault.line)


def never_written(machine: Machine, used: Mapping[str, Array] | None = None) -> Iterator[Fault]:
    """`used` has the cells that hold elements, for each buffer in which others are only padding."""
    kernel = machine.kernel
    for buffer in (x for x in kernel.buffers if x.role is Role.OUTPUT):
        missing = np.flatnonzero(machine.storage.globals[buffer.name].writers == 0)
        if used and buffer.name in used:
            missing = np.intersect1d(missing, used[buffer.name])
        if missing.size:
            stores = (
                x for x in tir.statements(kernel.body) if any(c.buffer == buffer for c in tir.written(x))
            )
            rest = f" or {plural(missing.size - 1, 'other element')} of that output" * (missing.size > 1)
            line, sentence = next(stores, kernel).line, f"No thread wrote {buffer.label}[{missing[0]}]{rest}."
            yield Fault(Kind.UNINITIALISED_READ, line, sentence, buffer, None, int(missing[0]), True)


def unchecked(quoted: QuotedKernel, machine: Machine) -> Iterator[str]:
    """Notes on the code that a run says nothing of, such as the side of an unswitch that it did not take."""
    if stretches := [str(a) if a == b else f"{a} to {b}" for a, b in machine.unreached()]:
        yield (
            "No thread executed these lines at these sizes, "
            f"so they were not checked: {', '.join(stretches)}."
        )
    if dots := quoted.elisions(in_comments=True):
        yield f"The `...` on line {dots[0]} stands for omitted code, which was not checked."


class Audit:
    """One call. `call.arrays` gains what each segment stores."""

    def __init__(
        self, history: History, inputs: Sequence[Any], grid: Dim3 = None, block: Dim3 = None
    ) -> None:
        self.state, self.pairs = paired(history)
        self._grid, self._block = grid, block
        if (grid, block) != (None, None) and sum(x.kernel is not None for x in self.pairs) > 1:
            message = (
                "grid= and block= apply only to a text with one kernel. This log has several, and gives "
                "the launch dimensions of each, so omit both arguments."
            )
            raise refusal(Kind.BAD_ARGUMENT, message)
        call = make_call(self.state, inputs)
        kept = tuple(x for x in call.binding.input_strides if is_as_declared(self.state[x[0]], call.binding))
        binding = replace(call.binding, input_strides=kept)
        self._arrays = {id_: on_host(array) for id_, array in call.arrays.items()}
        for id_ in dict(call.binding.input_strides).keys() - dict(kept).keys():
            self._arrays[id_] = layout_of(self.state, id_, binding).copy_of(self._arrays[id_])
        self.call = Call(self.state, binding, self._arrays, call.scalars)

    def prepared(self, pair: Pair) -> tuple[tir.ThreadKernel, Expectation]:
        assert pair.kernel
        binding = self.call.binding
        scheduled = scheduled_launch(self.state, binding, pair)
        launch = launch_of(pair.kernel, scheduled, self._grid, self._block)
        is_scheduled = any(self.state[id_].is_scheduled for id_ in pair.segment.tensors)
        is_same = (
            is_scheduled and launch == launch_of(pair.kernel, scheduled, None, None) if scheduled else False
        )
        kernel = translate(pair.kernel, arguments_of(self.state, binding, self.call.scalars, pair), launch)
        return kernel, Expectation(self.state, binding, pair, launch, is_same)

    @refusing_deep_recursion()
    def run(self, compares: bool) -> Report:
        """It ends with the first kernel that has a problem, since later ones would read what that left."""
        report = Report("the CPU, running nvFuser's CUDA", names_lines=True)
        if self.state.aliases:
            report.notes.append(
                "In-place outputs were written to separate arrays in this run. Use f.check() to look for "
                "races between an output and the input that it overwrites."
            )
        for pair in self.pairs:
            if pair.kernel is None:
                note = (
                    f"nvFuser generates no CUDA for {pair.title}, so the workbench computed its outputs "
                    "with the reference evaluator."
                )
                report.notes.append(note)
                self._evaluate(pair, pair.segment.outputs)
                continue
            with reporting_stops(report):
                report.problems += self._launch(pair, compares, report)
            if report.problems and pair is not self.pairs[-1]:
                report.notes.append(f"The segments after {pair.title} were not run.")
                break
        shapes = (tensor.shape for tensor in self.state.input_tensors)
        if any(x.kind not in _UNREAD for x in report.problems) and any(find(Symbol, *x) for x in shapes):
            report.notes.append(_OTHER_SIZES)
        if all(id_ in self._arrays for id_ in self.state.outputs):
            layouts = (
                (layout_of(self.state, x, self.call.binding), self._arrays[x]) for x in self.state.outputs
            )
            report.outputs = [layout.copy_of(array) for layout, array in layouts]
        return report

    def _reference(self, pair: Pair, with_bounds: bool) -> dict[TensorId, Estimate]:
        """What a segment should store, given what the segments before it did."""
        evaluation, segment = Evaluation(self.call, Arithmetic(with_bounds)), pair.segment
        done, unread = evaluation.done, set(segment.tensors)
        for given in (self.state[id_] for id_ in segment.inputs):
            array, shape = self._arrays[given.id], self.call.binding.stored_shape(given)
            done[given.id] = Estimate(
                working(corner(array, shape) if array.size else np.zeros(shape), given.dtype)
            )
        with np.errstate(all="ignore"):
            for tensor in (self.state[id_] for id_ in segment.tensors):
                if tensor.op and tensor.id not in done:
                    done.update(zip(tensor.op.outputs, evaluation.of_op(tensor), strict=True))
                unread.remove(tensor.id)
                for id_ in set(tensor.producers) - set(segment.outputs):
                    if unread.isdisjoint(self.state[id_].consumers):
                        del done[id_]
        return {id_: done[id_] for id_ in segment.outputs}

    def _evaluate(self, pair: Pair, wanted: Sequence[TensorId]) -> None:
        with np.errstate(all="ignore"):
            estimates = self._reference(pair, False)
            for id_ in wanted:
                self._arrays[id_] = layout_of(self.state, id_, self.call.binding).copy_of(
                    estimates[id_].value
                )

    def _flat(self, kernel: tir.ThreadKernel) -> dict[str, Array]:
        require_memory(
            sum(x.nbytes for x in kernel.buffers if x.role is not Role.INPUT), "Running this kernel"
        )
        flat = {}
        for buffer in (x for x in kernel.buffers if x.tensor is not None):
            assert buffer.tensor is not None
            given = self._arrays.get(buffer.tensor) if buffer.role is Role.INPUT else None
            layout = layout_of(self.state, buffer.tensor, self.call.binding)
            if given is None or not given.size:
                flat[buffer.name] = np.zeros(buffer.size, buffer.dtype.numpy)
            else:
                flat[buffer.name] = (layout.packed if layout.packing else flat_view)(given, buffer.size)
        return flat

    def _launch(self, pair: Pair, compares: bool, report: Report) -> list[Diagnostic]:
        kernel, expectation = self.prepared(pair)
        if views := aliases(self.state, pair, kernel):
            names = listed(self.state[id_].name for id_ in views)
            report.notes.append(
                f"nvFuser's kernel does not write {names}, which nvFuser returns as a view, so the "
                "workbench computed it with the reference evaluator."
            )
            kernel = replace(kernel, buffers=tuple(x for x in kernel.buffers if x.tensor not in views))
            self._evaluate(pair, views)
        flat = self._flat(kernel)
        machine = Machine(kernel, flat)
        outputs = {x.tensor: x for x in kernel.buffers if x.role is Role.OUTPUT and x.tensor is not None}
        layouts = {x.name: layout_of(self.state, id_, self.call.binding) for id_, x in outputs.items()}
        used = {name: layout.addresses for name, layout in layouts.items() if layout.packing}
        faults = [*machine.run(), *never_written(machine, used)]
        for id_, buffer in outputs.items():
            layout = layout_of(self.state, id_, self.call.binding)
            self._arrays[id_] = layout.view(flat[buffer.name].view(np.uint8))
        if compares:
            assert pair.kernel
            report.notes += unchecked(pair.kernel, machine)
            report.caveat = " ".join([report.caveat, *self._overruns(pair, machine)]).strip()
        if compares and not faults:
            estimates, coverage = self._reference(pair, True), Coverage()
            for place, id_ in enumerate(outputs):
                coverage.count(Part(place, estimates[id_], None))
            uncompared = coverage.caveat([self.state[id_] for id_ in outputs])
            report._uncompared = f"{report._uncompared} {uncompared}".strip()
            faults = [
                x
                for id_, buffer in outputs.items()
                for x in self._wrong(machine, buffer, id_, estimates[id_])
            ]
            if faults and (witness := faults[0].thread) is not None and expectation.is_same_launch:
                (again := Machine(kernel, self._flat(kernel), witness // kernel.launch.threads)).run()
                faults[:0] = expectation.strays(again.storage.accesses, witness)

        def blamed(fault: Fault) -> tuple[TensorId, ...]:
            return (
                (pair.tensors[fault.buffer.label].id,)
                if fault.buffer and fault.buffer.label in pair.tensors
                else ()
            )

        return [diagnostic(fault, expectation.words(fault), blamed(fault)) for fault in faults]

    def _overruns(self, pair: Pair, machine: Machine) -> list[str]:
        """CUDA does not say how large a shared buffer is, so there is only our own size to go by."""
        ours: dict[TensorId | None, int] = {}
        with suppress(Error):
            nest = lower(self.state, self.call.binding).passes["nest"] if machine.storage.shared_cells else ()
            ours = {x.buffer.tensor: x.buffer.size for x in find_statements(Allocate, nest)}
        return [
            (
                f"nvFuser's kernel uses {cells:,} elements of {name} in shared memory, but the workbench "
                f"allocates only {size:,}. It was not checked that nvFuser's launch "
                "reserves enough shared memory."
            )
            for name, cells in machine.storage.shared_cells.items()
            if name in pair.tensors and cells > (size := ours.get(pair.tensors[name].id, cells))
        ]

    def _wrong(self, machine: Machine, buffer: Buffer, id_: TensorId, estimate: Estimate) -> Iterator[Fault]:
        output = corner(self._arrays[id_], estimate.value.shape)
        count, first = wrong_elements(output, estimate, buffer.dtype) if output.size else (0, 0)
        if count:
            at = tuple(unravel(first, estimate.value.shape))
            layout = layout_of(self.state, id_, self.call.binding)
            strides = self.call.binding.strides(self.state[id_])
            index = int(layout.addresses[at] if layout.packing else np.dot(at, strides))
            line, thread = machine.writer(buffer, index) or (machine.kernel.line, None)
            who = (
                "Several threads"
                if thread is None
                else thread_name(machine.kernel.launch, thread).capitalize()
            )
            sentence = (
                f"{who} stored {output[at]} in {buffer.label}[{index}], which is element {list(at)}, but "
                f"the reference gives {estimate.value[at]}. {count:,} of "
                f"{output.size:,} elements are incorrect."
            )
            yield Fault(Kind.WRONG_VALUE, line, sentence, buffer, thread, index, True)
