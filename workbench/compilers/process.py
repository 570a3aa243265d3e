"""A compiler in another process, which may crash, hang or be cancelled without harm to this one."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.diagnostics import Kind, refusal, shown

MOST_LOG_BYTES = 64 << 20
_POLL_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class Outcome:
    """All that a worker printed for one request, and its answer, or else a sentence on why there is none."""

    log: str
    answer: Mapping[str, Any]
    fault: str | None = None
    is_hang: bool = False


def time_limit(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) > 0:
        raise refusal(Kind.BAD_ARGUMENT, f"seconds must be a number above 0, not {shown(seconds)}.")
    return float(seconds)


class Worker(ExitStack):
    """A process that answers requests in turn. Leaving its `with` block kills it and all that it started.

    It runs in a folder of its own. For each line on its standard input, it reads `request.json` there, and
    renames its answer to `answer.json`. If it hands the request to a child, and that dies, it answers
    `{"status": the child's exit status}`. What it prints is the log.
    """

    def __init__(self, title: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__()
        self._title = title
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-")))
            printed = stack.enter_context((self._folder / "log").open("ab"))
            self._log = stack.enter_context((self._folder / "log").open("rb"))
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=printed,
                cwd=self._folder,
                env={**environment, "TMPDIR": str(self._folder)},
                start_new_session=True,
            )
            stack.enter_context(self._process)
            stack.callback(self._kill)
            self.push(stack.pop_all())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self, request: Mapping[str, Any], seconds: float, on_line: Callable[[str], None] | None = None
    ) -> Outcome:
        """Send a request and wait for its answer. After `seconds`, the worker is killed."""
        answer_file, deadline = self._folder / "answer.json", time.monotonic() + seconds
        answer_file.unlink(missing_ok=True)
        (self._folder / "request.json").write_text(json.dumps(request), encoding="utf-8")
        assert self._process.stdin
        with suppress(BrokenPipeError):  # it has died already, which the loop finds
            self._process.stdin.write(b"\n")
        log, reported = bytearray(), 0
        while True:
            raise_if_cancelled()
            # These come before the log is read, so that the log is whole if either holds.
            status, is_answered = self._process.poll(), answer_file.exists()
            log += self._log.read(MOST_LOG_BYTES + 1 - len(log))
            if on_line and (end := log.rfind(b"\n", reported) + 1):
                for line in log[reported:end].decode(errors="replace").splitlines():
                    on_line(line)
                reported = end
            answer = json.loads(answer_file.read_bytes()) if is_answered else {}
            if len(log) > MOST_LOG_BYTES:
                fault = f"{self._title} printed over {MOST_LOG_BYTES >> 20} MB, and was stopped."
            elif is_answered:
                death = self._ending(answer["status"]) if "status" in answer else None
                return Outcome(log.decode(errors="replace"), answer, death)
            elif status is not None:
                fault = self._ending(status)
            elif time.monotonic() > deadline:
                fault = f"{self._title} did not finish in {seconds:g} seconds, and was stopped."
            else:
                time.sleep(_POLL_SECONDS)
                continue
            self._kill()
            return Outcome(log.decode(errors="replace"), {}, fault, status is None)

    def _ending(self, status: int) -> str:
        if status < 0:
            return f"{self._title} crashed: {signal.strsignal(-status)} (signal {-status})."
        return f"{self._title} crashed: it exited with status {status}, and gave no answer."

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a dead group
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
