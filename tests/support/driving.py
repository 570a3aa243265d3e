"""Driving the widget without a browser: messages go in as the view sends them."""

import json
from unittest import mock

import workbench as wb


def small():
    f = wb.Fusion()
    f.output(wb.exp(f.input("x", (64, 512)), name="y"))
    return f


def gathered_product():
    """Three stages, the last of which reads rows that an input names."""
    f = wb.Fusion()
    a, b, rows = f.input("a", (12, 8)), f.input("b", (8, 10)), f.input("rows", [6], "int32")
    k = wb.reduce_axis(8)
    dot = wb.compute((12, 10), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="dot")
    act = wb.compute((12, 10), lambda i, j: wb.relu(dot[i, j]), name="act")
    f.output(wb.compute((6, 8), lambda i, j: act[rows[i], j] + act[rows[i], j + 2], name="y"))
    return f


def send(bench, action, waits=True, **details):
    """If it starts a paste or an automatic schedule, that is waited for and finished, as the browser does."""
    earlier = bench._results._change
    bench._view._handle_custom_msg(json.loads(json.dumps({"action": action, **details})), [])
    if waits and (change := bench._results._change) not in (None, earlier):
        change.thread.join()
        send(bench, "finish")


def paste(bench, code):
    send(bench, "paste", text=code, inlining="classic", pick="0", sizes="")


def ask(bench, question, **details):
    """The answer as the browser gets it, or the bytes of a file."""
    with mock.patch.object(bench._view, "send", wraps=bench._view.send) as sent:
        send(bench, "ask", ticket="only", question=question, **details)
    message, *buffers = sent.call_args.args
    assert "error" not in message, message["error"]
    return buffers[0][0] if buffers[0] else json.loads(json.dumps(message["answer"], allow_nan=False))


def select(bench, name, loop=None):
    tensor = bench.fusion[name]._ir
    send(bench, "select", tensor=tensor.id, axis=None if loop is None else tensor.loop[loop])


def _defaults(form):
    return {field["name"]: field["value"] for field in form["fields"]}


def submit(bench, name, /, **entered):
    pane = bench._view.schedule
    [form] = [form for group in pane["groups"] for form in group["forms"] if form["name"] == name]
    send(bench, "apply", form=name, tensor=pane["tensor"], values=_defaults(form) | entered)


def build(bench, name, /, **entered):
    send(bench, "build", form=name, values=_defaults(ask(bench, "catalogue")["forms"][name]) | entered)


def edit(bench, step, /, **entered):
    shown = ask(bench, "editor", step=step)
    values = _defaults(shown["form"]) | shown["values"] | entered
    send(bench, "change", step=step, form=shown["form"]["name"], tensor=shown.get("tensor"), values=values)


def text(line):
    return "".join(piece for _, piece in line)


def notices(bench):
    return [notice["text"] for notice in bench._view.notices]
