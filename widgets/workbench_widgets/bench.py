"""The workbench widget. The fusion holds the state; the widget shows it, and turns gestures into steps."""

from __future__ import annotations

import asyncio
import gc
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets

from workbench import Fusion
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.inspector import (
    Finding,
    HistoryEditor,
    HistoryView,
    PasteCall,
    StateView,
    accesses_of,
    compiler_choices,
    explain,
    index_view,
    log_outline,
    parse_mode,
    stage_details,
    tensor_in_question,
)
from workbench_widgets import gallery
from workbench_widgets.autosave import Autosave, Cell, load_saved, running_cell, saved_work
from workbench_widgets.formatting import as_diagnostic, highlighted
from workbench_widgets.forms import build, edit, schedule
from workbench_widgets.forms.schedule import Selection
from workbench_widgets.panes import pasting, picture, steps
from workbench_widgets.panes.asking import Asking
from workbench_widgets.panes.compare import comparison
from workbench_widgets.panes.export import html_page
from workbench_widgets.panes.failure import FailurePane
from workbench_widgets.panes.findings import Findings
from workbench_widgets.panes.results import Results
from workbench_widgets.protocol import View
from workbench_widgets.view import Backlog, Host, SavedPicture, Toolbar

if TYPE_CHECKING:
    import pandas as pd

_FROM_FORMS = ("apply", "build")
_TAKE_STEPS = (*_FROM_FORMS, "change", "inline", "delete", "auto")
_OF_THE_PICTURE = ("look", "search")
_REMARKS = {Kind.LEFT_OUT: "limit", Kind.FACT: "note"}  # the tones of notices on what did go ahead
_open: dict[Workbench, Cell | None] = {}  # each with the cell that made it


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """Step through a fusion, schedule it and run it. A step taken here or in a cell shows in both."""

    def __init__(self, fusion: Fusion, mode: str = "exact") -> None:
        if not isinstance(fusion, Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"A workbench needs a Fusion, not {fusion!r}.")
        self._toolbar, self._view = Toolbar(parse_mode(mode).value), View()
        self._host, self._backlog = Host(view=self._view), Backlog(self._view, self._toolbar)
        super().__init__([self._toolbar.box, self._host])
        self.add_class("wb-workbench")
        self._fusion, self._history, self._editor = fusion, HistoryView(fusion), HistoryEditor(fusion)
        self._findings, self._picture = Findings(), picture.PictureSettings()
        self._results = Results(fusion, self._editor, self._findings, self._show_results)
        self._failure, self._asking = FailurePane(fusion), Asking(fusion, self._findings, self._show_results)
        self._saved_picture, self._cell = SavedPicture(fusion, self._view), running_cell()
        self._autosave = Autosave(self._history, self._cell)
        self._chosen: tuple[int | None, int | None] = (None, None)  # a tensor, and an axis of it
        self._chosen_name = ""
        self._axis_before: int | None = None
        self._last_message: dict[str, Any] = {}
        self._lock = threading.RLock()  # cells, clicks and runs each come on their own thread
        self._is_busy = self._is_stale = False
        self._rest_until = 0.0
        self._view.pane = "schedule" if fusion.step else "build"
        self._open_on_question()
        self._close_superseded()
        self._connect()
        self._show_results()
        self._refresh()

    @property
    def fusion(self) -> Fusion:
        return self._fusion

    @property
    def timings(self) -> pd.DataFrame:
        """The rows of `Fusion.time` from every run, each with its fusion and the step that differs."""
        return self._results.timings()

    @property
    def trials(self) -> pd.DataFrame:
        """The rows of `Fusion.tune` from every Tune so far, even a cancelled one, told apart by `run`."""
        return self._results.trials()

    def run(self) -> None:
        """Press Run, and wait for the end."""
        with self._lock:
            run = self._results.check()
            self._show_results()
        try:
            run.thread.join()
        finally:
            run.cancelled.set()  # if the cell was interrupted

    def close(self) -> None:
        """It draws nothing, since ipywidgets also calls it while Python shuts down."""
        if self in _open:
            del _open[self]
            self._unsubscribe()
            self._results.cancel()
            self._asking.drop()
            self._host.close()
            self._view.close()
            self._toolbar.close()
        super().close()

    def __repr__(self) -> str:
        return f"Workbench on a {self._fusion!r}"

    def _ipython_display_(self) -> None:
        bundle = self._repr_mimebundle_() | {"text/plain": "A workbench. Run this cell to use it."}
        self._saved_picture.show_under(bundle, self._toolbar.mode.value)

    def _close_superseded(self) -> None:
        """Close the earlier workbenches on this fusion, except those that another cell is known to show."""
        for other, cell in list(_open.items()):
            is_elsewhere = self._cell and cell and not self._cell.is_rerun_of(cell)
            if other.fusion is self._fusion and not is_elsewhere:
                other.close()

    def _connect(self) -> None:
        bar = self._toolbar
        for to, button in bar.moves.items():
            button.on_click(lambda _, to=to: self._act(lambda: self._move(to)))
        bar.slider.observe(lambda change: self._act(lambda: self._slide(change.new)), "value")
        bar.mode.observe(lambda _: self._refresh(), "value")
        bar.run.on_click(lambda _: self._act(lambda: self._on_stage("run")))
        bar.cancel.on_click(lambda _: self._act(lambda: self._on_stage("cancel")))
        self._view.on_msg(lambda _view, message, buffers: self._on_message(message, buffers))
        self._unsubscribe = self._history.subscribe(self._on_step)
        _open[self] = self._cell

    def _on_message(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """`seen` is the step that the browser was showing. A file's contents come as a buffer."""
        details: dict[str, Any] = message | ({"contents": bytes(buffers[0])} if buffers else {})
        action, seen = details.pop("action"), details.pop("seen", None)
        if action == "ask":
            self._answer(**details)
            return
        if action == "stage" and details["do"] in _OF_THE_PICTURE:
            self._redraw(**details)
            return
        if action == "finish" and not self._results.is_change_ready:
            return  # another view of the widget has asked already, and what came of that stays in view
        # While the kernel is busy a click seems to do nothing, so the user may well click again.
        is_repeat = message == self._last_message and seen not in (None, self._fusion.step)
        if action in _TAKE_STEPS:
            if is_repeat:
                return
            self._last_message = message
        self._act(lambda: self._receive(action, **details))

    def _answer(self, ticket: str, question: str, at: int | None = None, **details: Any) -> None:
        """What only some pane wants is asked for when it is wanted, and changes nothing.

        A question that is about the step `at` gets None once the fusion has moved on.
        """
        with self._lock:
            try:
                answer = self._questions()[question](**details) if at in (None, self._fusion.step) else None
            except Exception as error:
                self._view.send({"ticket": ticket, "error": str(as_diagnostic(error))})
            else:
                is_file = isinstance(answer, bytes)
                self._view.send({"ticket": ticket, "answer": None if is_file else answer}, [answer][:is_file])

    def _questions(self) -> dict[str, Callable[..., Any]]:
        fusion, mode = self._fusion, self._toolbar.mode.value
        return {
            "catalogue": lambda: build.catalogue() | {"gallery": gallery.blurbs()},
            "refusals": self._refusals,
            "costs": partial(picture.inlining_costs, fusion),
            "facts": lambda tensor: self._findings.facts(StateView(fusion), tensor),
            "accesses": partial(accesses_of, fusion),
            "indices": partial(index_view, fusion),
            "fix_cost": partial(self._findings.cost, fusion),
            "log_stage": partial(stage_details, fusion),
            "log_text": self._history.log_text,
            "compilers": compiler_choices,
            "idle": lambda: True,  # messages are taken in order, so all before this one are done
            "backlog": self._backlog.resend,
            "editor": partial(edit.editor, fusion),
            "comparison": partial(comparison, fusion, mode),
            "script": lambda: highlighted(fusion.export("python").rstrip(), "python"),
            "cell": lambda: f"{fusion.export('python')}f.explore()",
            "pasted_text": partial(pasting.text, fusion),
            "saved": lambda: [work.shown() for work in saved_work()],
            "file": self._file,
            "markdown": lambda: fusion.markdown(self._results.report()),
            "snapshot": partial(self._saved_picture.renew, mode),
        }

    def _refusals(self, tensor: int, axis: int | None, forms: list[str]) -> dict[str, str]:
        state = StateView(self._fusion)
        return schedule.refusals(Selection(state, state[tensor], axis), forms)

    def _file(self, kind: str, bare: bool = False) -> bytes:
        fusion, mode = self._fusion, self._toolbar.mode.value
        writers: dict[str, Callable[[], str]] = {
            "fusion.json": self._history.dumps,
            "html": partial(html_page, fusion, mode),
            "py": partial(fusion.export, "python"),
            "cpp": partial(fusion.export, "cpp"),
            "halide.py": partial(fusion.export, "halide"),
            "tvm.py": partial(fusion.export, "tvm"),
        }
        made = writers[kind]() if kind in writers else self._picture.export(fusion, mode, kind, bare)
        return made.encode() if isinstance(made, str) else made

    def _receive(self, action: str, **details: Any) -> object:
        outcome = self._actions()[action](**details)
        self._view.accepted += action in _FROM_FORMS
        if action == "finish":
            self._show_results()
        return outcome

    def _actions(self) -> dict[str, Callable[..., object]]:
        fusion, editor = self._fusion, self._editor
        return {
            "move": self._move,
            "goto": fusion.goto,
            "undo": editor.undo,
            "redo": editor.redo,
            "auto": self._auto_schedule,
            "shrink": self._shrink,
            "finish": self._results.finish_change,
            "select": self._select,
            "open": lambda pane: setattr(self._view, "pane", pane),
            "apply": lambda form, tensor, values: schedule.send(fusion, schedule.FORMS[form], tensor, values),
            "inline": partial(picture.move_inline_position, fusion),
            "build": self._build,
            "example": self._example,
            "nothing": lambda: self._start_from(Fusion(), "build"),
            "restore": lambda name: self._start_from(load_saved(name)),
            "load": lambda name, contents: self._start_from((contents, name)),
            "paste": lambda text, inlining, pick, sizes: self._read(
                pasting.from_box(fusion, text, inlining, pick, sizes), is_from_form=True
            ),
            "rewrite": lambda text: self._read(PasteCall.of(fusion).edited(text), is_from_form=True),
            "fix_paste": lambda values=None, skip=None: self._read(pasting.fixed(fusion, values, skip)),
            "pick": lambda pick: self._read(PasteCall.of(fusion, pick)),
            "change": lambda step, **form: editor.replace(step, edit.replacement(fusion, step, **form).step),
            "delete": partial(editor.replace, new=None),
            "fix": partial(self._findings.take_fix, fusion),
            "stage": self._on_stage,
            "dismiss": lambda: None,
        }

    def _on_stage(self, do: str, **details: Any) -> None:
        """A message from the right-hand side: the picture's controls, or the drawer under it."""
        self._stage_actions()[do](**details)
        self._show_results()

    def _stage_actions(self) -> dict[str, Callable[..., object]]:
        return {
            "look": self._set_picture,
            "search": lambda text: self._set_picture(sought=text),
            "make": self._results.list_kernel,
            "run": self._results.check,
            "race": self._results.compare,
            "tune": self._results.tune,
            "drop_change": self._results.drop_change,
            "bisect": self._results.bisect,
            "minimize": self._results.minimize,
            "take": self._results.take,
            "cancel": self._results.cancel,
            "ask_nvfuser": self._asking.ask,
            "ask_compiler": self._results.ask_compiler,
            "take_answer": self._take_answer,
            "drop_answer": self._asking.drop,
        }

    def _redraw(self, do: str, **details: Any) -> None:
        """Another look at the same state leaves the notices and the other panes as they are."""
        with self._lock:
            before = self._picture
            try:
                self._stage_actions()[do](**details)
                self._view.picture = self._picture.pane(self._fusion, self._toolbar.mode.value)
            except Exception as error:
                self._picture, problem = before, as_diagnostic(error)
                self._refresh(lambda: problem)

    def _set_picture(self, **settings: Any) -> None:
        self._picture = replace(self._picture, **settings)

    def _move(self, to: str) -> None:
        branch = self._history.branch()
        here, last = branch.index(self._fusion.step), len(branch) - 1
        self._slide({"first": 0, "back": max(here - 1, 0), "forward": min(here + 1, last), "last": last}[to])

    def _slide(self, place: int) -> None:
        self._fusion.goto(self._history.branch()[place])

    def _select(self, tensor: int | None, axis: int | None = None) -> None:
        if axis != self._chosen[1]:
            self._axis_before = self._chosen[1]
        self._chosen = tensor, axis
        self._chosen_name = "" if tensor is None else StateView(self._fusion).names().get(tensor, "")

    def _build(self, form: str, values: dict[str, Any]) -> None:
        """What is made is selected, so that the next op starts from it."""
        send = partial(build.send, form=build.FORMS[form], entries=values, old={})
        preview = StateView(self._fusion).preview(send)
        self._fusion.apply(preview.step)
        if preview.made is not None:
            self._select(preview.made)

    def _example(self, title: str) -> None:
        self._start_from(gallery.example(title))
        self._results.labels.name(self._fusion.step, title)

    def _read(self, call: PasteCall, is_from_form: bool = False) -> None:
        def show(pasted: Fusion) -> None:
            self._start_from(pasted)
            self._view.accepted += is_from_form

        self._aside("Reading the text", partial(pasting.read, call), show)

    def _auto_schedule(self, target: str) -> None:
        def scheduled(copy: Fusion) -> Fusion:
            copy.auto_schedule(target)
            return copy

        self._aside("Scheduling", partial(scheduled, self._fusion.copy()), self._editor.start_from)

    def _shrink(self, elements: int) -> None:
        before = self._fusion.copy()

        def show(small: Fusion) -> Diagnostic:
            if small.describe() == before.describe():
                return Diagnostic(
                    Kind.FACT, f"No tensor has over {elements:,} elements, so nothing is shrunk."
                )
            self._editor.start_from(small)
            return Diagnostic(Kind.FACT, f"No tensor now has over {elements:,} elements. Ctrl+Z goes back.")

        self._aside("Shrinking", partial(before.shrink, elements), show)

    def _aside(self, doing: str, make: Callable[[], Fusion], then: Callable[[Fusion], object]) -> None:
        """What can take long is made on a thread, where it can be cancelled."""
        self._results.change(doing, make, then)
        self._show_results()

    def _start_from(self, other: Fusion | tuple[bytes, str], pane: str = "schedule") -> None:
        """The notebook's own fusion takes the steps, so it stays in step, and keeps its old ones."""
        self._editor.start_from(other)
        self._select(None)
        self._picture, self._view.pane = self._picture.restarted(), pane
        self._open_on_question()
        self._results.forget()
        self._show_results()

    def _take_answer(self, unasked: bool = False) -> None:
        if answer := self._asking.take(unasked):
            self._start_from(answer)

    def _open_on_question(self) -> None:
        """Open Why on the tensor that a reported error, or else the pasted text, is about."""
        culprit = self._failure.culprit()
        if (tensor := tensor_in_question(self._fusion) if culprit is None else culprit) is not None:
            self._select(tensor)
            self._view.pane = "why"

    def _on_step(self) -> None:
        """A cell that takes many steps spends at most a fifth of its time on redrawing."""
        with self._lock:
            if self._is_busy:
                return
            if time.monotonic() < self._rest_until and (loop := _running_loop()):
                if not self._is_stale:
                    loop.call_soon(lambda: self._refresh() if self._is_stale else None)
                self._is_stale = True
            else:
                self._refresh()

    def _act(self, gesture: Callable[[], object]) -> None:
        """Do what a click or a key asks for. Its steps are saved before they are shown."""

        def saved() -> object:
            self._autosave.before_gesture()
            try:
                return gesture()
            finally:
                self._autosave.after_gesture()

        self._refresh(saved)

    def _refresh(self, action: Callable[[], object] = lambda: None) -> None:
        """Do something and show the result. An error is shown too, and loses nothing."""
        with self._lock:
            if self._is_busy:  # showing moves the slider, which calls back
                return
            self._is_busy, self._is_stale, started = True, False, time.monotonic()
            try:
                with self._view.hold_sync():
                    errors = [*_attempt(action), *_attempt(self._show_steps), *self._show_state()]
                    notices = [Finding(x, _REMARKS.get(x.kind, "error")) for x in errors]
                    self._view.notices = [self._findings.show(StateView(self._fusion), x) for x in notices]
            finally:
                self._is_busy = False
                self._rest_until = time.monotonic() + 4 * (time.monotonic() - started)

    def _show_steps(self) -> None:
        view, fusion, history, branch = self._view, self._fusion, self._history, self._history.branch()
        self._toolbar.show_place(branch.index(fusion.step), len(branch) - 1)
        view.source, view.programs = steps.source(history), steps.programs(fusion)
        view.steps, view.now = steps.steps(history), steps.about(history, fusion.step)
        view.log = log_outline(fusion)
        view.pasted = pasting.pane(fusion)
        view.stopped, view.saved = str(fusion.stopped or ""), self._autosave.pane()

    def _show_state(self) -> list[Diagnostic]:
        """A pane that cannot be made is left blank, never as it was for another state."""
        view, state, mode = self._view, StateView(self._fusion), self._toolbar.mode.value
        (id_, axis), at = self._chosen, None
        if tensor := state.find(id_, self._chosen_name):
            at = Selection(state, tensor, axis if axis in tensor.axes else None)
        chosen = {"tensor": at and at.tensor.id, "axis": at and at.axis}
        view.selection = {"tensors": list(state.names().items()), **chosen}
        panes: dict[str, Callable[[], object]] = {
            "failure": self._failure.banner,
            "picture": lambda: self._picture.pane(self._fusion, mode),
            "schedule": lambda: schedule.pane(at) if at and view.pane == "schedule" else {},
            # Explaining tries out every fix, so it waits until its pane is open.
            "why": lambda: self._why(at, mode) if at and view.pane == "why" else [],
        }
        errors = []
        for name, make in panes.items():
            try:
                with _collector_paused():
                    setattr(view, name, make())
            except Exception as error:
                setattr(view, name, view.trait_defaults(name))
                errors.append(as_diagnostic(error))
        return errors

    def _why(self, at: Selection, mode: str) -> list[dict[str, Any]]:
        found = explain(at.state, at.tensor.id, at.axis, self._axis_before, mode)
        return [self._findings.show(at.state, finding) for finding in self._failure.with_diagnosis(found)]

    def _show_results(self) -> None:
        with self._lock:
            self._toolbar.show_running(self._results.running is not None)
            self._view.results, self._view.asking = self._results.pane(), self._asking.pane()


def _attempt(action: Callable[[], object]) -> list[Diagnostic]:
    """What the action has to say: its error, or a diagnostic that it returns."""
    try:
        outcome = action()
    except Exception as error:  # raised in a click's handler, it would go only to the server's log
        return [as_diagnostic(error)]
    return [outcome] if isinstance(outcome, Diagnostic) else []


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Analysing a large state makes so many lasting objects that Python would search its whole heap for
    garbage every few steps, which takes longer than the analysis."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
