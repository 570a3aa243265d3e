"""The `.fusion.json` format: the steps of a history, each with what it expanded into."""

from __future__ import annotations

import json
import os
from typing import Any

from workbench.files import as_path, write_text
from workbench.fusion.encoding import decode, encode
from workbench.ir.diagnostics import Error, refusal
from workbench.ir.history import History, Node, Source
from workbench.ir.step import Step

FORMAT = "fusion-workbench"
VERSION = 1
# The fields of a node that are left out of the file if empty.
_MARKS = {"reason": str, "replaces": int, "report": str, "twins": tuple[tuple[int, int, int], ...]}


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
        raise refusal("cannot-load", f"Cannot read {path}: {error.strerror}.") from error
    return loads(data, str(path))


def loads(text: str | bytes, name: str) -> History:
    """The history in the contents of a saved file. An error calls the file by `name`."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(
            "cannot-load", f"{name} is not JSON ({error}). For a reproducer, use wb.paste."
        ) from error
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal("cannot-load", f"{name} is not a saved fusion. Open a file that f.save wrote.")
    if document.get("version") != VERSION:
        message = (
            f"{name} has format version {document.get('version')!r}, and this workbench reads {VERSION}."
        )
        raise refusal("cannot-load", f"{message} Upgrade fusion-workbench.")
    history = History()
    try:
        _replay(document, history)
    except (
        Error,
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        message = f"{name} is damaged at step {len(history.nodes)}: {error}. Restore it from a copy."
        raise refusal("cannot-load", message) from error
    return history


def _replay(document: dict[str, Any], history: History) -> None:
    source = decode(document["source"], Source | None)
    history.sources = list(decode(document.get("sources", []), tuple[Source | None, ...]) or [source])
    for entry in document["steps"]:
        history.paste = range(len(history.sources))[entry.get("paste", 0)]
        step = decode(entry["step"], Step)
        expansion = decode(entry["expansion"], tuple[Step, ...]) if "expansion" in entry else (step,)
        history.current = history.nodes[entry["after"]]
        node = history.apply(step, decode(entry["line"], int | None), expansion)
        for name in _MARKS.keys() & entry.keys():
            setattr(node, name, decode(entry[name], _MARKS[name]))
        if not 0 <= (node.replaces or 0) < node.id:
            raise ValueError("it replaces a step that does not come before it")
    history.goto(history.nodes[document["tip"]])
    history.current.next = None  # any step after the tip was deleted
    history.paste = history.sources.index(source)
    history.goto(history.nodes[document["current"]])
    history.undone = [history.nodes[number] for number in document.get("undone", ())]
