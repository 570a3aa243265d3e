"""Asks nvFuser about a history, and reads its log as any other."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from typing import Any

from workbench.backends.runtime.cancel import raise_if_cancelled
from workbench.compilers.nvfuser import spelling
from workbench.compilers.nvfuser.install import find_python
from workbench.compilers.nvfuser.question import Question, question_of
from workbench.compilers.nvfuser.session import Progress, Reply, Session
from workbench.compilers.process import time_limit
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend import read
from workbench.ir.history import Assumption, History

Interpreter = str | os.PathLike[str] | None


def ask(
    history: History,
    inputs: tuple[Any, ...],
    card: str | None,
    python: Interpreter,
    seconds: float,
    progress: Progress | None,
) -> History:
    """The history that nvFuser's log gives. Its text is the script that was compiled, and then the log."""
    seconds, progress = time_limit(seconds), progress or (lambda stage: None)
    question = question_of(history, inputs)
    with Session(find_python(python), card, question.is_legacy, progress) as session:
        question, reply = first_reply(session, question, seconds)
    progress("Reading the log")
    answer = read_reply(session, question, reply)
    raise_if_cancelled()
    notes = list(reply.notes)
    if history.source and (skipping := history.source.skip_note):
        notes.append(f"nvFuser was given a paste with skipped statements. {skipping}")
    if notes and answer.source:
        assumptions = (*(Assumption(1, "nvFuser", note) for note in notes), *answer.source.assumptions)
        answer.source = replace(answer.source, assumptions=assumptions)
    return answer


def first_reply(session: Session, question: Question, seconds: float) -> tuple[Question, Reply]:
    """If this release lacks one of a script's calls, it is sent the export instead, and a note says so."""
    reply = session.logged(question, seconds)
    if reply.lacks and question.as_export:
        lack = f"nvFuser {session.version} has no {reply.lacks}"
        note = f"{lack}, so it was given the workbench's exported script instead of the pasted one."
        question = replace(question.as_export(), options=question.options)
        reply = session.logged(question, seconds)
        reply = replace(reply, notes=(note, *reply.notes))
    if reply.lacks:
        message = (
            f"The Python API of nvFuser {session.version} has no {reply.lacks}, which this fusion needs."
        )
        raise refusal(
            Kind.CANNOT_EXPORT,
            f"{message} Choose another release with python=, or remove the step that needs it.",
        )
    return question, reply


def read_reply(session: Session, question: Question, reply: Reply) -> History:
    """A log gives neither the inputs' sizes nor a pad's value, so the script stands before it."""
    printed = "\n".join(part for part in (reply.log.rstrip(), *reply.errors) if part)
    script = spelling.script(question, session.module)
    text = f"```python\n# {session.title}\n{script}```\n\n```\n{printed}\n```\n"
    try:
        history = read(text)
        last = history.source.programs[-1] if history.source else None
        return _answered(read(text, pick=last.pick) if last and last.pick else history)
    except Error as error:
        if error.diagnostic.kind == Kind.CANCELLED:
            raise
        with tempfile.NamedTemporaryFile(prefix="nvfuser-", suffix=".log", delete=False) as file:
            file.write(text.encode())
        message = (
            f"The workbench could not read nvFuser's log, and saved it to {file.name}. "
            f"{error.diagnostic.message}"
        )
        raise refusal(error.diagnostic.kind, " ".join([message, *reply.errors[:1]])) from None


def _answered(history: History) -> History:
    """An error in the answer is about this very fusion, even if nvFuser failed before it printed any."""
    if source := history.source:
        failures = tuple(replace(x, is_logged=x.is_logged or x.is_nvfusers) for x in source.failures)
        history.source = replace(source, failures=failures)
    return history
