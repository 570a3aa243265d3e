"""Stopping a run from another thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.diagnostics import Kind, refusal

_event: ContextVar[threading.Event | None] = ContextVar("cancel", default=None)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Whatever this thread runs, checks or times in the block stops soon after `event` is set."""
    token = _event.set(event)
    try:
        yield
    finally:
        _event.reset(token)


def raise_if_cancelled() -> None:
    if (event := _event.get()) and event.is_set():
        raise refusal(Kind.CANCELLED, "The run was cancelled.")
