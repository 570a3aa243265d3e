"""The workbench widget. The fusion holds the state; the widget shows it, and turns gestures into steps."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import ipywidgets

from workbench import Fusion, paste
from workbench.analysis.id_model.graphs import parse_mode
from workbench.api import saving
from workbench.diagnostics import Diagnostic, Kind, refusal
from workbench.ir.history import History
from workbench_widgets import advice, building, gallery, revisions
from workbench_widgets.autosave import Autosave, load_saved
from workbench_widgets.cells import running_cell
from workbench_widgets.fields import Selection, read_integer, read_sizes
from workbench_widgets.findings import Findings, as_diagnostic
from workbench_widgets.forms import FORMS, schedule_pane
from workbench_widgets.grafting import graft
from workbench_widgets.questions import Questions
from workbench_widgets.snapshot import Snapshot
from workbench_widgets.stage import Stage
from workbench_widgets.timeline import Timeline
from workbench_widgets.toolbar import Toolbar
from workbench_widgets.trying import tried
from workbench_widgets.undoing import Undoing
from workbench_widgets.view import View

if TYPE_CHECKING:
    import pandas as pd

_REMARKS = (Kind.LEFT_OUT,)  # about something that did go ahead
_FROM_FORMS = ("apply", "build")
_TAKE_STEPS = (*_FROM_FORMS, "change", "inline", "delete", "auto")


class Workbench(ipywidgets.VBox):  # type: ignore[misc]
    """Step through a fusion, schedule it and run it. A step taken here or in a cell shows in both."""

    def __init__(self, fusion: Fusion, mode: str = "exact") -> None:
        if not isinstance(fusion, Fusion):
            raise refusal(Kind.BAD_ARGUMENT, f"A workbench needs a Fusion, not {fusion!r}.")
        self._toolbar, self._view = Toolbar(parse_mode(mode)), View()
        super().__init__([self._toolbar.box, self._view])
        self.add_class("wb-workbench")
        self._fusion = fusion
        self._timeline, self._findings = Timeline(fusion), Findings()
        self._stage = Stage(self._findings, self._show_results)
        self._snapshot, self._undoing = Snapshot(fusion), Undoing(fusion)
        self._autosave = Autosave(fusion._history, running_cell())
        self._chosen: tuple[int | None, int | None] = (None, None)  # a tensor, and an axis of it
        self._chosen_name = ""
        self._axis_before: int | None = None
        self._paste_options: dict[str, dict[str, Any]] = {}  # by text, for reading another of its programs
        self._last_message: dict[str, Any] = {}
        self._lock = threading.RLock()  # cells, clicks and runs each come on their own thread
        self._is_busy = self._is_stale = False
        self._rest_until = 0.0
        self._view.pane = "schedule" if fusion.step else "build"
        self._connect()
        self._show_results()
        self._refresh(self._report_stop)

    @property
    def fusion(self) -> Fusion:
        return self._fusion

    @property
    def timings(self) -> pd.DataFrame:
        """The rows of `Fusion.time` from every run so far, with the last step of each schedule."""
        return self._stage.timings()

    @property
    def trials(self) -> pd.DataFrame:
        """The rows of `Fusion.tune` from every Tune so far, even a cancelled one, told apart by `run`."""
        return self._stage.trials()

    def run(self) -> None:
        """Press Run, and wait for the end."""
        with self._lock:
            run = self._stage.start(self._fusion)
        try:
            run.thread.join()
        finally:
            run.cancelled.set()  # if the cell was interrupted

    def close(self) -> None:
        """It draws nothing, since ipywidgets also calls it while Python shuts down."""
        if hasattr(self, "_stage") and self._on_step in self._fusion._listeners:
            self._fusion._listeners.remove(self._on_step)
            self._stage.cancel()
            self._view.close()
        super().close()

    def __repr__(self) -> str:
        return f"Workbench on a {self._fusion!r}"

    def _ipython_display_(self) -> None:
        bundle = self._repr_mimebundle_() | {"text/plain": "A workbench. Run this cell to use it."}
        self._snapshot.show_under(bundle, self._toolbar.mode.value)

    def _connect(self) -> None:
        bar = self._toolbar
        for to, button in bar.moves.items():
            button.on_click(lambda _, to=to: self._act(lambda: self._move(to)))
        bar.slider.observe(lambda change: self._act(lambda: self._slide(change.new)), "value")
        bar.mode.observe(lambda _: self._refresh(), "value")
        bar.run.on_click(lambda _: self._act(lambda: self._stage.start(self._fusion)))
        bar.cancel.on_click(lambda _: self._act(lambda: self._to_stage(do="cancel")))
        self._view.on_msg(lambda _view, message, buffers: self._on_message(message, buffers))
        self._fusion._listeners.append(self._on_step)

    def _on_message(self, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """`seen` is the step that the browser was showing. A file's contents come as a buffer."""
        details: dict[str, Any] = message | ({"contents": bytes(buffers[0])} if buffers else {})
        action, seen = details.pop("action"), details.pop("seen", None)
        if action == "ask":
            self._answer(**details)
            return
        # While the kernel is busy a click seems to do nothing, so the user may well click again.
        is_repeat = message == self._last_message and seen not in (None, self._fusion.step)
        if action in _TAKE_STEPS:
            if is_repeat:
                return
            self._last_message = message
        self._act(lambda: self._receive(action, **details))

    def _answer(self, ticket: str, question: str, **details: Any) -> None:
        """What only some pane wants is asked for when it is wanted, and changes nothing."""
        with self._lock:
            mode = self._toolbar.mode.value
            questions = Questions(self._fusion, mode, self._stage, self._snapshot, self._findings)
            try:
                answer = questions.answer(question, **details)
            except Exception as error:
                self._view.send({"ticket": ticket, "error": str(as_diagnostic(error))})
            else:
                is_file = isinstance(answer, bytes)
                self._view.send({"ticket": ticket, "answer": None if is_file else answer}, [answer][:is_file])

    def _receive(self, action: str, **details: Any) -> object:
        fusion, undoing = self._fusion, self._undoing
        actions: dict[str, Callable[..., object]] = {
            "move": self._move,
            "goto": fusion.goto,
            "undo": undoing.undo,
            "redo": undoing.redo,
            "auto": fusion.auto_schedule,
            "select": self._select,
            "open": lambda pane: setattr(self._view, "pane", pane),
            "apply": lambda form, tensor, values: FORMS[form].send(fusion, tensor, values),
            "inline": partial(advice.inline, fusion),
            "build": self._build,
            "example": lambda title: self._start_from(gallery.example(title)._history),
            "nothing": lambda: self._start_from(History(), "build"),
            "restore": lambda name: self._start_from(load_saved(name)),
            "load": lambda name, contents: self._start_from(saving.loads(contents, name)),
            "paste": self._paste,
            "pick": self._pick,
            "change": lambda **form: undoing.as_one_change(lambda: revisions.change(fusion, **form)),
            "delete": lambda step: undoing.as_one_change(lambda: revisions.delete(fusion, step)),
            "fix": partial(self._findings.take, fusion),
            "stage": self._to_stage,
            "dismiss": lambda: None,
        }
        outcome = actions[action](**details)
        self._view.accepted += action in _FROM_FORMS
        return outcome

    def _move(self, to: str) -> None:
        history = self._fusion._history
        branch, here = history.branch(), history.current
        node = {"first": branch[0], "back": here.parent, "forward": history.next(here), "last": branch[-1]}[
            to
        ]
        self._fusion.goto((node or here).id)

    def _slide(self, place: int) -> None:
        self._fusion.goto(self._fusion._history.branch()[place].id)

    def _select(self, tensor: int | None, axis: int | None = None) -> None:
        if axis != self._chosen[1]:
            self._axis_before = self._chosen[1]
        self._chosen = tensor, axis
        self._chosen_name = next((t.name for t in self._fusion._state if t.id == tensor), "")

    def _build(self, form: str, values: dict[str, Any]) -> None:
        """What is made is selected, so that the next op starts from it."""
        count = len(self._fusion._state.tensors)
        step = tried(self._fusion._state, lambda fusion: building.send(fusion, form, values, {})).step
        assert step
        self._fusion.apply(step)
        if len(self._fusion._state.tensors) > count:
            self._select(self._fusion._state.results[0])

    def _paste(self, text: str, inlining: str, pick: str, sizes: str) -> None:
        given = read_sizes(sizes) if sizes.strip() else {}
        self._read(text, {**given, "inlining": inlining, "pick": read_integer(pick)})

    def _pick(self, pick: int) -> None:
        if source := self._fusion._history.source:
            self._read(source.text, self._paste_options.get(source.text, {}) | {"pick": pick})

    def _read(self, text: str, options: dict[str, Any]) -> None:
        pasted = paste(text, **options)._history
        self._remember_options(pasted, options)
        self._start_from(pasted)

    def _remember_options(self, pasted: History, options: dict[str, Any]) -> None:
        if pasted.source:
            self._paste_options[pasted.source.text] = options

    def _start_from(self, other: History, pane: str = "schedule") -> None:
        """The notebook's own fusion takes the steps, so it stays in step, and keeps its old ones."""
        self._undoing.as_one_change(lambda: graft(self._fusion._history, other))
        self._select(None)
        self._stage.reset()
        self._view.pane = pane
        self._fusion._changed()
        self._report_stop()

    def _to_stage(self, **details: Any) -> None:
        self._stage.receive(self._fusion, **details)
        self._show_results()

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
                    node = self._fusion._history.current
                    self._view.notices = [
                        self._findings.show(node, error, "limit" if error.kind in _REMARKS else "error")
                        for error in errors
                    ]
            finally:
                self._is_busy = False
                self._rest_until = time.monotonic() + 4 * (time.monotonic() - started)

    def _show_steps(self) -> None:
        history = self._fusion._history
        branch = history.branch()
        self._toolbar.show_place(branch.index(history.current), len(branch) - 1)
        self._view.source, self._view.programs = self._timeline.source(), self._timeline.programs()
        self._view.steps, self._view.now = self._timeline.steps(), self._timeline.about(history.current)
        self._view.stopped = str(self._fusion.stopped or "")
        self._view.saved = self._autosave.pane()

    def _show_state(self) -> list[Diagnostic]:
        """A pane that cannot be made is left blank, never as it was for another state."""
        view, fusion, at = self._view, self._fusion, self._selection()
        view.selection = {
            "tensors": [(tensor.id, tensor.name) for tensor in fusion._state.order],
            "tensor": at and at.tensor.id,
            "axis": at and at.axis,
        }
        mode, is_why = self._toolbar.mode.value, view.pane == "why"
        panes: dict[str, Callable[[], object]] = {
            "picture": lambda: self._stage.picture(fusion, mode),
            "schedule": lambda: schedule_pane(at) if at and view.pane == "schedule" else {},
            # Explaining tries out every fix, so it waits until its pane is open.
            "why": lambda: self._findings.why(fusion, at, mode, self._axis_before) if at and is_why else [],
        }
        errors = []
        for name, make in panes.items():
            try:
                setattr(view, name, make())
            except Exception as error:
                setattr(view, name, view.trait_defaults(name))
                errors.append(as_diagnostic(error))
        return errors

    def _report_stop(self) -> None:
        if stopped := self._fusion.stopped:
            raise refusal(stopped.kind, f"The paste stopped, and all before that is kept. {stopped}")

    def _show_results(self) -> None:
        with self._lock:
            self._toolbar.show_running(self._stage.is_running)
            self._view.results = self._stage.results()

    def _selection(self) -> Selection | None:
        """What was chosen, while it exists; or else the last output, which schedules tend to start from."""
        state, (id_, axis) = self._fusion._state, self._chosen
        if not state.order:
            return None
        if namesake := state.named(self._chosen_name):  # on another branch it may have another id
            id_ = namesake.id
        while id_ is not None and id_ in state.gone:  # the selection follows an inlined formula
            id_ = next(iter(state.gone[id_].into), None)
        if id_ is None or id_ not in state:
            id_ = state.outputs[-1] if state.outputs else state.order[-1].id
        return Selection(state, state[id_], axis if axis in state[id_].axes else None)


def _attempt(action: Callable[[], object]) -> list[Diagnostic]:
    """What the action has to say: its error, or a diagnostic that it returns."""
    try:
        outcome = action()
    except Exception as error:  # raised in a click's handler, it would go only to the server's log
        return [as_diagnostic(error)]
    return [outcome] if isinstance(outcome, Diagnostic) else []


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None
