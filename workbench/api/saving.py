"""The `.fusion.json` format: the steps of a history, each with what it expanded into."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from workbench.diagnostics import Error, Kind, refusal, shown
from workbench.files import as_path, write_text
from workbench.ir.history import History, Node, Source
from workbench.ir.step import Step, take_step
from workbench.schedule.encoding import decode, encode

Item = TypeVar("Item")
_Twins = tuple[tuple[int, int, int], ...]

FORMAT = "fusion-workbench"
VERSION = 1
# The fields of a node that are left out of the file if empty.
_MARKS = {"reason": str, "replaces": int, "report": str, "target": str, "twins": _Twins, "stage": int}
_DAMAGE = (Error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError)


def save(history: History, path: str | os.PathLike[str]) -> None:
    write_text(as_path(path, "name.fusion.json"), dumps(history))


def dumps(history: History) -> str:
    header = {"format": FORMAT, "version": VERSION, "current": history.current.id}
    header["tip"] = history.branch()[-1].id
    header["undone"] = [node.id for node in history.undone]
    header["source"] = encode(history.source)
    if len(history.sources) > 1:
        header["sources"] = encode(tuple(history.sources))
    # One step to a line, so that files diff well.
    steps = ",\n".join(json.dumps(_entry(node), allow_nan=False) for node in history.nodes[1:])
    return f'{json.dumps(header)[:-1]}, "steps": [\n{steps}\n]}}\n'


def _entry(node: Node) -> dict[str, Any]:
    assert node.parent
    entry = {"after": node.parent.id, "line": node.line, "step": encode(node.step)}
    if node.paste:
        entry["paste"] = node.paste
    if node.primitives != (node.step,):
        entry["expansion"] = encode(node.primitives)
    marks = {name: getattr(node, name) for name in _MARKS}
    return entry | {name: encode(mark) for name, mark in marks.items() if mark not in (None, ())}


def load(path: str | os.PathLike[str]) -> History:
    try:
        data = as_path(path, "name.fusion.json").read_bytes()
    except OSError as error:
        raise refusal(Kind.CANNOT_LOAD, f"Cannot read {path}: {error.strerror}.") from error
    return loads(data, str(path))


def loads(text: str | bytes, name: str) -> History:
    """The history in the contents of a saved file. An error calls the file by `name`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        advice = "If it is a saved fusion, restore it from a copy. If it is a reproducer, paste it instead."
        raise refusal(Kind.CANNOT_LOAD, f"{name} is not JSON ({error}). {advice}") from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal(Kind.CANNOT_LOAD, f"{name} is not a saved fusion. Open a file that f.save wrote.")
    if (version := document.get("version")) != VERSION:
        message = f"{name} has format version {shown(version)}, and this workbench reads {VERSION}."
        raise refusal(Kind.CANNOT_LOAD, f"{message} Upgrade fusion-workbench.")
    history = History()
    with _reading(name, "in its header"):
        source = decode(document["source"], Source | None)
        history.sources = list(decode(document.get("sources", []), tuple[Source | None, ...]) or [source])
        if source not in history.sources:
            raise ValueError('its "source" is not among its "sources"')
        entries = list(document["steps"])
    for number, entry in enumerate(entries, 1):
        with _reading(name, f"at step {number}"):
            _replay(entry, history)
    with _reading(name, "in its header"):
        history.end_at(_numbered(history.nodes, document["tip"], "step"))  # any later step was deleted
        history.paste = history.sources.index(source)
        history.goto(_numbered(history.nodes, document["current"], "step"))
        history.undone = [_numbered(history.nodes, number, "step") for number in document.get("undone", ())]
    return history


@contextmanager
def _reading(name: str, place: str) -> Iterator[None]:
    """Turn whatever a damaged part of the file raises into a refusal that says where it is."""
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, Error | ValueError):
            reason = str(error).rstrip(".")
        else:  # Python's own message would be about the loader, and not about the file
            reason = "a field is missing, or holds the wrong kind of value"
        message = f"{name} is damaged {place}: {reason}. Restore it from a copy."
        raise refusal(Kind.CANNOT_LOAD, message) from error


def _replay(entry: dict[str, Any], history: History) -> None:
    earlier = range(len(history.nodes))
    history.paste = _numbered(range(len(history.sources)), entry.get("paste", 0), "pasted text")
    step = decode(entry["step"], Step)
    expansion = decode(entry["expansion"], tuple[Step, ...]) if "expansion" in entry else (step,)
    history.current = _numbered(history.nodes, entry["after"], "earlier step")
    taken = take_step(step, history.state, decode(entry["line"], int | None), expansion)
    marks = {name: decode(entry[name], _MARKS[name]) for name in _MARKS.keys() & entry.keys()}
    taken = replace(taken, reason=marks.get("reason"), twins=marks.get("twins", ()), stage=marks.get("stage"))
    if taken.stage is not None:
        log = history.source and history.source.log
        _numbered(log.stages if log else (), taken.stage, "stage of a log")
    node = history.append(taken, marks.get("replaces"), marks.get("report"), marks.get("target"))
    for number in (node.replaces or 0, *(first for _, first, _ in node.twins)):
        _numbered(earlier, number, "earlier step")


def _numbered(items: Sequence[Item], number: object, noun: str) -> Item:
    """Plain indexing would take -1 for the last item, and so open another history than the saved one."""
    if not isinstance(number, int) or not 0 <= number < len(items):
        raise ValueError(f"there is no {noun} {shown(number)}")
    return items[number]
