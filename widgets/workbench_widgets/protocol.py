"""All that Python and the browser say to each other. It is written here, and nowhere else.

Python shows things by setting the traits of `View`. The browser sends `Actions`, and asks `Questions`.
`make lint` turns this module into TypeScript declarations, and checks the JavaScript against them. The
tests hold each value that Python sends, and each of its handlers, to the same types.
"""

from __future__ import annotations

from typing import Any, Literal, NotRequired, Protocol, TypedDict

import ipywidgets
import traitlets

Line = list[tuple[str, str]]  # pairs of a style and a text
Entries = dict[str, Any]  # what a form's fields hold, by name
Pane = Literal["build", "schedule", "why", "facts"]


# The steps, and the pasted text.


class SourceLine(TypedDict):
    code: Line
    steps: list[int]
    mark: tuple[str, str] | None  # a verdict, as a word and a sentence


class Stop(TypedDict):
    line: int | None
    text: str
    values: list[tuple[str, str, str]]  # each name that is lacking or given, "size" or "type", and its value
    can_skip: bool


class Pasted(TypedDict):
    """How the present branch's text was read."""

    key: str  # it differs whenever the text does
    is_editable: bool
    inlining: str
    pick: str
    sizes: str
    skip: list[int]
    stop: Stop | None


class Branch(TypedDict):
    id: int
    end: int
    code: Line


class StepRow(TypedDict):
    id: int
    line: int | None
    code: Line
    reason: str | None
    report: list[tuple[str, list[str]]] | None
    others: list[Branch]
    beyond: list[int]


class Now(TypedDict):
    id: int
    code: Line
    line: int | None
    effect: str
    changed: list[int]
    changed_axes: list[int]


class SavedWork(TypedDict):
    name: str
    notebook: str
    time: float
    title: str


class Saved(TypedDict):
    offers: list[SavedWork]
    path: str | None
    failure: str | None


# A log of nvFuser's, a failure that the text reports, and a question to nvFuser.


class LogStage(TypedDict):
    number: int
    kind: str
    title: str
    about: str
    steps: list[int]
    failure: str


class Log(TypedDict):
    name: str
    stages: list[LogStage]


class Attempt(TypedDict):
    tensors: str
    accepted: str | None
    declined: list[tuple[str, str]]  # each scheduler, with its reason


class StageDetails(TypedDict):
    change: list[str]  # printed lines, each after its sign
    attempts: list[Attempt]
    cuts: list[tuple[str, str]]
    unchanged: list[str]
    assumed: list[str]
    parameters: str
    cuda: str


class NvfuserError(TypedDict):
    step: int
    line: int
    headline: str
    quote: str
    verdict: str
    why: str
    offers_asking: bool
    named: list[tuple[int, str]]
    tensors: list[int]
    axes: list[int]


class Caveat(TypedDict):
    text: str
    offers_asking: bool
    step: int | None  # the one that nvFuser's error is about


class Failure(TypedDict):
    errors: list[NvfuserError]
    caveat: Caveat | None


class Compilers(TypedDict):
    cards: list[str]
    releases: list[str]
    autoschedulers: list[str]  # Halide's


# The picture.


class Card(TypedDict):
    id: int
    x: float
    y: float
    svg: str
    width: float
    height: float
    loop_y: float
    gaps: list[float]
    label: str
    tensors: list[int]  # several, if it is folded
    axes: list[int]  # those that it draws
    kernel: int  # 0 where there is only one
    is_closed: bool  # it stands for the whole of that kernel


class Named(TypedDict):
    tensors: list[int]
    axes: list[int]


class Drawing(TypedDict):
    view: str
    width: float
    height: float
    cards: list[Card]
    arrows: str
    title: str
    sizes: str
    legend: list[tuple[str, str]]
    warnings: list[str]
    inputs: list[int]
    focus: list[int]
    walk: tuple[int, str, str] | None
    told: Named  # what the sentence of that step of promotion is about
    detail: str
    is_folding: bool
    opened: list[list[int]]
    kernels: list[tuple[int, bool]]  # those that were clicked, and whether each is open
    named: Named  # unfolded for an explanation or a search
    start: int  # it changes when the workbench starts from another fusion
    sought: str
    found: list[tuple[int, int | None, int | None]]  # a tensor, and perhaps an axis with its set


class Chosen(TypedDict):
    tensors: list[tuple[int, str]]  # all that there are to choose from
    tensor: int | None
    axis: int | None


class Cost(TypedDict):
    position: int
    allowed: bool
    current: bool
    label: str
    title: str


class Comparison(TypedDict):
    steps: list[tuple[int, str]]
    chosen: tuple[int, int]
    pictures: tuple[str, str]
    differing: tuple[list[int], list[int]]
    rows: list[tuple[bool, Line | None, Line | None]]


# Forms.


class Field(TypedDict):
    name: str
    kind: str
    value: Any
    rare: NotRequired[bool]
    example: NotRequired[str]
    options: NotRequired[list[tuple[Any, str]]]
    host: NotRequired[str | None]  # the field that names the tensor whose `loops` this one counts
    loops: NotRequired[dict[str, list[str]]]


class Form(TypedDict):
    name: str
    help: str
    fields: list[Field]


class FormGroup(TypedDict):
    title: str
    folded: bool
    forms: list[Form]


class ScheduleForms(TypedDict, total=False):
    tensor: int
    groups: list[FormGroup]


class Catalogue(TypedDict):
    ops: list[tuple[str, list[str]]]
    forms: dict[str, Form]
    gallery: list[tuple[str, str]]


class EditedStep(TypedDict):
    step: int
    tensors: list[str]
    form: Form | None
    values: NotRequired[Entries]
    tensor: NotRequired[int]


# Findings, kernels and runs.


class Fix(TypedDict):
    code: str
    does: str
    lacking: str  # what nvFuser lacks for it
    offer: int


class Finding(TypedDict):
    step: int
    tone: Literal["note", "limit", "error"]
    title: str
    text: str
    points: list[tuple[str, str]]
    fixes: list[Fix]
    tensors: list[int]
    axes: list[int]
    crossed: NotRequired[int]  # the tensor on whose map of threads it can be seen
    examples: NotRequired[list[str]]  # it leads to the gallery, and above all to these


class Asking(TypedDict):
    step: int
    doing: str
    is_answered: bool
    problem: Finding | None


class Table(TypedDict):
    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]


class Remarks(TypedDict, total=False):
    sizes: str
    faults: list[str]


class Code(Remarks):
    lines: list[Line]
    loops: NotRequired[list[list[int]]]  # each as the axes that it stands for
    origins: NotRequired[list[tuple[list[int], list[int]]]]  # for each line, its loops and its tensors
    buffers: NotRequired[dict[str, int]]  # the tensor that each name in the code stands for
    folded: NotRequired[int | None]  # the line at which the helpers start


class CudaRemark(TypedDict):
    title: str
    text: str
    line: int | None  # in the pasted text
    tensors: list[int]


class NvfuserCode(Code):
    numbers: list[int]  # of each line, in the pasted text
    differences: list[CudaRemark]
    is_of_this_step: bool


class NvfuserVerdict(TypedDict):
    summary: str
    problems: list[CudaRemark]
    notes: list[str]


class Passes(Remarks):
    passes: dict[str, Code]


class MapWindow(TypedDict):
    rows: int
    columns: int
    top: int
    left: int
    height: int
    width: int


class MarkedThread(TypedDict):
    name: str
    cells: list[int]


class Crossing(TypedDict):
    """An element that one thread reads from another, with no sync."""

    element: list[int]
    cell: int | None
    writer: MarkedThread
    reader: MarkedThread


class Touches(Remarks):
    """The accesses to a window of one tensor, in order of time. Each is an entry of the five lists."""

    shape: list[int]
    window: MapWindow
    cell: list[int]
    moment: list[int]
    block: list[int]
    thread: list[int]
    access: list[int]
    launches: list[tuple[str, list[int], list[int]]]  # for each access: its kernel, grid and block
    moments: list[str]
    notes: list[str]
    crossed: list[int]  # the tensors that have a crossing
    crossing: Crossing | None


class Access(TypedDict):
    label: str
    tensor: int
    consumer: int | None  # None for the write
    read: int


class IndexLoop(TypedDict):
    name: str
    size: int
    value: int
    parallel: str


class IndexNode(TypedDict):
    axis: int
    name: str
    tensor: str
    extent: str
    size: int
    holes: int  # that its split adds after its `size` elements
    via: str
    sources: list[int]  # the earlier nodes that its index follows from
    raw: str
    formula: str
    value: int | None  # None where data decides it


class IndexTest(TypedDict):
    condition: str
    holds: bool | None
    reason: str


class Derivation(TypedDict):
    """One access, with the numbers of one iteration."""

    loops: list[IndexLoop]
    nodes: list[IndexNode]
    name: str
    element: list[int | None]
    address: tuple[str, int | None]
    predicates: list[IndexTest]
    dropped: list[IndexTest]
    tile: tuple[str, bool] | None  # the test of an unswitched tile
    choices: list[str]  # the value that each variable takes in that test, and why
    vector: list[IndexTest]
    widest: int | None
    sizes: str
    notes: list[str]


class AddressMap(TypedDict):
    svg: str


class ShardPicture(TypedDict):
    svg: str


class CopyPictures(TypedDict):
    svgs: list[str]
    refusals: list[str]  # why a copy has no picture


class KernelForms(TypedDict, total=False):
    ir: Code
    loop_nest: Passes
    source: Code
    ptx: Code
    resources: Table
    nvfuser: NvfuserCode
    nvfuser_check: NvfuserVerdict
    threads: Touches
    addresses: AddressMap
    copies: CopyPictures
    devices: ShardPicture


class Kernel(TypedDict):
    step: int
    map: list[int] | None  # what the map of threads was made for
    addressed: int | None  # the tensor that the map of addresses was made for
    made: KernelForms
    missing: dict[str, str]  # why a form cannot be had


class Search(TypedDict):
    trials: int
    seconds_left: float
    best: str


class Change(TypedDict):
    title: str
    is_ready: bool  # then the browser sends "finish"


class Verdict(TypedDict, total=False):
    """What a run has found so far."""

    kind: str
    number: int
    step: int
    doing: str
    progress: tuple[int, int]
    stopped: str | None
    right: bool
    summary: str
    problems: list[Finding]
    notes: list[str]
    arrays: list[list[str]]
    timing: Table | None
    rivals: Table | None
    counts: Table | None
    # Of a check:
    forced: bool
    can_force: bool
    only_nvfuser_fails: bool  # the workbench found no fault of its own
    serial: bool
    # Of states that are timed in turns:
    steps: list[int]
    groups: list[str]
    # Of a tuning, a bisection or a minimization:
    seconds: float
    offer: str  # the label of the button that takes the fusion to what was found
    taken: int | None  # the step that it leads to, once that exists
    code: list[Line]
    # Of a question to Halide or TVM:
    compiler: str
    autoscheduler: str | None
    sides: list[tuple[str, list[Line]]]  # a title and a loop nest, for the workbench and for the compiler
    buffers: Table | None
    # Of a tuning:
    search: Search
    stays: str  # why the fusion does not move to the best trial by itself
    cut_short: bool


class Runs(Verdict):
    """The latest run's verdict, if there is one, and the tables of all."""

    before: Verdict | None  # of the run that this one waited for
    waiting: list[str]
    change: Change | None  # a paste or a schedule that is being made
    timings: Table | None
    contests: list[Verdict]
    timed_steps: list[int]
    has_copies: bool  # a tensor has a circular buffer, or is copied with TMA
    has_devices: bool  # a tensor has a mesh, or a DID axis
    has_cuda: bool  # the pasted text quotes a kernel of nvFuser's
    busy: str
    kernel: Kernel | None


BLANK_DRAWING: dict[str, Any] = {
    **dict.fromkeys(("width", "height", "start"), 0),
    **dict.fromkeys(("arrows", "title", "sizes", "sought"), ""),
    **{name: [] for name in ("cards", "legend", "warnings", "focus", "inputs", "found", "opened", "kernels")},
    "view": "tensors",
    "walk": None,
    "detail": "full",
    "is_folding": False,
    **{name: {"tensors": [], "axes": []} for name in ("named", "told")},
}


def _shown(shape: object, blank: object) -> Any:
    return traitlets.Any(blank).tag(sync=True, shape=shape)


class View(ipywidgets.Widget):  # type: ignore[misc]
    """What the browser shows. Each pane's data is a trait, so only what changed is sent."""

    source = _shown(list[SourceLine], [])
    pasted = _shown(Pasted | None, None)
    programs = _shown(list[tuple[int, str, bool]], [])
    steps = _shown(list[StepRow], [])
    now = _shown(Now, {})
    picture = _shown(Drawing, BLANK_DRAWING)
    selection = _shown(Chosen, {})
    schedule = _shown(ScheduleForms, {})
    why = _shown(list[Finding], [])
    notices = _shown(list[Finding], [])
    results = _shown(Runs, {})
    log = _shown(Log | None, None)
    failure = _shown(Failure | None, None)
    asking = _shown(Asking | None, None)
    saved = _shown(Saved, {})
    stopped = _shown(str, "")  # where and why the present branch's paste stopped
    accepted = _shown(int, 0)  # how many forms have led to a step
    pane = _shown(Pane, "schedule")


class Actions(Protocol):
    """`bench.send(name, details)`. The outcome shows in the traits."""

    def move(self, to: str) -> None: ...
    def goto(self, step: int) -> None: ...
    def undo(self) -> None: ...
    def redo(self) -> None: ...
    def auto(self, target: str) -> None: ...
    def select(self, tensor: int | None, axis: int | None = None) -> None: ...
    def open(self, pane: str) -> None: ...
    def apply(self, form: str, tensor: int, values: Entries) -> None: ...
    def inline(self, tensor: int, position: int) -> None: ...
    def build(self, form: str, values: Entries) -> None: ...
    def example(self, title: str) -> None: ...
    def nothing(self) -> None: ...
    def restore(self, name: str) -> None: ...
    def load(self, name: str, contents: bytes) -> None: ...  # bytes travel as the message's buffer
    def paste(self, text: str, inlining: str, pick: str, sizes: str) -> None: ...
    def rewrite(self, text: str) -> None: ...
    def fix_paste(self, values: dict[str, str] | None = None, skip: list[int] | None = None) -> None: ...
    def shrink(self, elements: int) -> None: ...
    def finish(self) -> None: ...
    def pick(self, pick: int) -> None: ...
    def change(self, step: int, form: str, values: Entries, tensor: int | None = None) -> None: ...
    def delete(self, step: int) -> None: ...
    def fix(self, offer: int) -> None: ...
    def dismiss(self) -> None: ...


class StageActions(Protocol):
    """`bench.stage(name, details)`, from the picture's controls and from the drawer under it."""

    def look(
        self,
        view: str = ...,
        focus: list[int] = ...,
        promotion_step: int | None = ...,
        detail: str = ...,
        room: tuple[int, int] = ...,
        fold: bool = ...,
        opened: list[list[int]] = ...,
        kernels: list[tuple[int, bool]] = ...,
        named: Named = ...,
    ) -> None: ...
    def search(self, text: str) -> None: ...
    def make(self, form: str, details: list[int] = ...) -> None: ...
    def run(self, force: bool = False) -> None: ...
    def race(self, steps: list[int], by_fusion: bool = False) -> None: ...
    def tune(self) -> None: ...
    def drop_change(self) -> None: ...
    def bisect(self) -> None: ...
    def minimize(self) -> None: ...
    def take(self, number: int = 0, unasked: bool = False) -> None: ...
    def cancel(self) -> None: ...
    def ask_nvfuser(self, card: str | None, release: str | None) -> None: ...
    def ask_compiler(self, compiler: str, autoscheduler: str | None = None) -> None: ...
    def take_answer(self, unasked: bool = False) -> None: ...
    def drop_answer(self) -> None: ...


class Questions(Protocol):
    """`await bench.ask(name, details)`. With `at`, a step, the answer is None once the fusion has moved."""

    def catalogue(self) -> Catalogue: ...
    def refusals(self, tensor: int, axis: int | None, forms: list[str]) -> dict[str, str]: ...
    def costs(self, tensor: int) -> list[Cost]: ...
    def facts(self, tensor: int) -> list[tuple[str, list[Finding]]]: ...
    def accesses(self, tensor: int) -> list[Access]: ...
    def indices(self, tensor: int, consumer: int | None, read: int, point: dict[str, int]) -> Derivation: ...
    def fix_cost(self, offer: int) -> str: ...
    def log_stage(self, number: int) -> StageDetails: ...
    def log_text(self) -> str: ...
    def compilers(self) -> Compilers: ...
    def idle(self) -> bool: ...
    def backlog(self) -> None: ...
    def editor(self, step: int) -> EditedStep: ...
    def comparison(self, listing: str, left: int | None, right: int) -> Comparison: ...
    def script(self) -> list[Line]: ...
    def cell(self) -> str: ...
    def pasted_text(self) -> str: ...
    def saved(self) -> list[SavedWork]: ...
    def file(self, kind: str, bare: bool = False) -> bytes: ...
    def markdown(self) -> str: ...
    def snapshot(self) -> None: ...
