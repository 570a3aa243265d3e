"""The part of `Fusion` that runs, checks and times it. Each method uses `example_inputs()` if given none."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from workbench.api.automatic import Automatic
from workbench.api.stopping import stop_problem, warn_if_stopped
from workbench.backends.call_cache import run_again
from workbench.diagnostics import Error, Kind, refusal
from workbench.ops.arguments import integer

if TYPE_CHECKING:
    import pandas as pd

    from workbench.backends.check import Report
    from workbench.backends.listing import Listing
    from workbench.backends.runtime.arrays import Array
    from workbench.backends.runtime.call import Call
    from workbench.lower.binding import Binding
    from workbench.lower.pipeline import Lowered


class Running(Automatic):
    def example_inputs(self, seed: int = 0) -> list[Any]:
        """Random arrays of the sizes that the fusion names, or of small awkward ones."""
        from workbench.backends.runtime.examples import example_inputs

        return example_inputs(self._state, abs(integer(seed, "The seed")))

    def run(self, *inputs: Any, backend: str = "auto") -> list[Array]:
        """The outputs, as NumPy arrays. A schedule that would compute anything else is refused.

        `backend` is "cuda", "cpu", "simulator" or "reference"; "auto" is "cuda" where there is a GPU.
        """
        warn_if_stopped(self)
        if (outputs := run_again(self._state, backend, inputs)) is not None:
            return outputs
        from workbench.backends.runners import make_runner, resolve_backend

        # On the host, a read out of bounds could end the process.
        call, is_on_host = self._call(inputs), resolve_backend(backend) != "cuda"
        runner = make_runner(call.testing_promises() if is_on_host else call, backend)
        if backend != "reference":
            self._mention_serial()
        outputs = runner.run()
        runner.remember(backend, inputs)
        return outputs

    def check(self, *inputs: Any, backend: str = "auto", force: bool = False) -> Report:
        """Look for faults in the schedule, run it under the checker, and compare its values with NumPy's.

        `force` runs a schedule that was found faulty all the same, under the checker, to show what happens.
        A paste that stopped is checked as far as it was read, and is never ok.
        """
        from workbench.backends.check import check

        report = check(self._call(inputs), backend, force)
        if stop := stop_problem(self):
            report.problems.append(stop)
        return report

    def kernel(self, *inputs: Any) -> Listing:
        """What the schedule lowers to for these inputs: `.loop_nest`, `.source`, `.ptx` and `.resources`."""
        from workbench.backends.listing import Listing

        warn_if_stopped(self)
        return Listing(self._lowered(inputs))

    def time(self, *inputs: Any, backend: str = "auto", registers: bool = False) -> pd.DataFrame:
        """One row of `wb.compare`."""
        return compare({f"step {self.step}": self}, *inputs, backend=backend, registers=registers)

    def _lowered(self, inputs: Sequence[Any]) -> Lowered:
        from workbench.backends.runtime.call import lower_binding

        return lower_binding(self._state, self._binding(inputs))[1]

    def _binding(self, inputs: Sequence[Any]) -> Binding:
        """The sizes and strides of a call. Those of the example inputs are found without allocating any."""
        from workbench.backends.runtime.call import example_binding

        self._require_outputs("run")
        return self._call(inputs).binding if inputs else example_binding(self._state)

    def _call(self, inputs: Sequence[Any]) -> Call:
        from workbench.backends.runtime.call import make_call

        self._require_outputs("run")
        return make_call(self._state, inputs or self.example_inputs())


def compare(
    fusions: Mapping[str, Running], *inputs: Any, backend: str = "auto", registers: bool = False
) -> pd.DataFrame:
    """Time schedules in turns, on the same inputs, and check their values. The result has a row for each.

    One that is refused or fails has its reason in `problem`. `registers` fills that column with no GPU too,
    which takes a second or so for each.
    """
    from workbench.measure.timings import Candidate, as_table, time_candidates, timed_backend

    if (
        not isinstance(fusions, Mapping)
        or not fusions
        or not all(isinstance(f, Running) for f in fusions.values())
    ):
        raise refusal(
            Kind.BAD_ARGUMENT, 'compare needs fusions by name, as in wb.compare({"tiled": f, "plain": g}).'
        )
    backend = timed_backend(backend)
    model = next((f for f in fusions.values() if f._state.outputs), None)
    given = inputs or (model.example_inputs() if model else ())
    candidates, refusals = [], []
    for name, fusion in fusions.items():
        warn_if_stopped(fusion)
        try:
            stop = stop_problem(fusion)
            candidates.append(Candidate(str(name), fusion._call(given), problem=stop.message if stop else ""))
        except Error as error:
            candidates.append(Candidate(str(name), problem=error.diagnostic.message))
            refusals.append(error)
    if len(refusals) == len(candidates):  # then it is the inputs that are at fault
        raise refusals[0]
    return as_table(time_candidates(candidates, backend, registers))
