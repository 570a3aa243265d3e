"""Work on a thread of its own, so that the notebook can still hear Cancel."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator

from workbench.backends.runtime.cancel import cancelled_by, raise_if_cancelled
from workbench.diagnostics import Diagnostic
from workbench_widgets.findings import as_diagnostic


class Job:
    """`phases` yields what it is about to do. `report` is called each time, and at the end."""

    def __init__(self, phases: Iterator[str], report: Callable[[], None]) -> None:
        self.doing = "Starting"  # empty once it is over
        self.failure: Diagnostic | None = None
        self.cancelled = threading.Event()
        self.thread = threading.Thread(target=self._work, name="workbench run", daemon=True)
        self._phases_left, self._report = phases, report

    def _work(self) -> None:
        try:
            with cancelled_by(self.cancelled):
                for phase in self._phases_left:
                    raise_if_cancelled()
                    self.doing = phase
                    self._report()
        except Exception as error:
            self.failure = as_diagnostic(error)
        finally:
            self.doing = ""
            self._report()
