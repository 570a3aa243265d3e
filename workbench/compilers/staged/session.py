"""The one process of each compiler, which is kept between questions since TVM takes seconds to import."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workbench.backends.cpu.launch import thread_count
from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.compilers.process import Outcome, Worker
from workbench.diagnostics import Error, Kind, refusal
from workbench.export.staged import WRITERS

_SECONDS_TO_START, _SECONDS_BETWEEN_TRIES = 300, 0.05


@dataclass
class Session:
    """`name` is that of the compiler's module, of its extra and of its form of export."""

    name: str
    error: Kind
    missing: Kind
    threads_variable: str
    version: str = ""
    _worker: Worker | None = None
    _lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def title(self) -> str:
        return WRITERS[self.name].TITLE

    @property
    def is_installed(self) -> bool:
        return find_spec(self.name) is not None

    def require_installed(self) -> None:
        if not self.is_installed:
            raise self._not_there(f"{self.title} is not installed.")

    @contextmanager
    def held(self) -> Iterator[None]:
        """No other thread's request comes between those that are made in here."""
        while not self._lock.acquire(timeout=_SECONDS_BETWEEN_TRIES):
            raise_if_cancelled()
        try:
            yield
        finally:
            self._lock.release()

    def ask(self, request: Mapping[str, Any], seconds: float) -> Outcome:
        """After a crash, a hang or an interruption, the next request gets a new process."""
        with self.held():
            try:
                if self._worker is None or not self._worker.is_alive:
                    self._start()
                assert self._worker
                return self._worker.ask(request, seconds)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def forget(self) -> None:
        """In a forked child, the worker is the parent's. It is kept in reach so that nothing cleans it up."""
        _inherited.append(self._worker)
        self._worker, self._lock = None, threading.RLock()

    def _start(self) -> None:
        self.close()
        self.require_installed()
        command = [sys.executable, "-u", str(Path(__file__).with_name("worker.py")), self.name]
        environment = {self.threads_variable: str(thread_count()), **os.environ}
        self._worker = Worker(self.title, command, environment)
        outcome = self._worker.ask({"action": "start"}, _SECONDS_TO_START)
        if "version" not in outcome.answer:
            raise self._not_there(f"Cannot load {self.title}: {outcome.fault or outcome.answer['message']}")
        self.version = outcome.answer["version"]

    def _not_there(self, what: str) -> Error:
        advice = f'Install it with pip install "fusion-workbench[{self.name}]".'
        return refusal(self.missing, f'{what} {advice} f.export("{self.name}") works without it.')


SESSIONS = {
    "halide": Session("halide", Kind.HALIDE_ERROR, Kind.NO_HALIDE, "HL_NUM_THREADS"),
    "tvm": Session("tvm", Kind.TVM_ERROR, Kind.NO_TVM, "TVM_NUM_THREADS"),
}
_inherited: list[Worker | None] = []

for _session in SESSIONS.values():
    atexit.register(_session.close)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_session.forget)
