"""From a click on Step forward to the painted picture in JupyterLab, beside Graphviz drawing the same cards.

Graphviz's time is for turning `f.dot()` into SVG, with no analysis, message or browser.
On a busy machine, read the CPU column: the page's main thread until the paint, and the kernel's process.
"Unfolded" has Fold turned off, as for a fusion in which no two tensors are alike.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import pygraphviz

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.lab import Lab, command, running_chromium, running_server

STEPS = 7
PAUSE_MS = 700
TARGETS_MS = {12: 100, 300: 250}

FUSION = """
import workbench as wb
f = wb.Fusion()
row, x = f.input("row", (1, "N")), f.input("x", ("M", "N"))
for _ in range(({tensors} - 2) % 5):
    x = wb.neg(x)
while len(f.tensors) < {tensors}:
    row = wb.exp(row)
    x = x * row + wb.broadcast(wb.squeeze(row, [0]), [True, False])
f.output(x).merge(0).split(0, 128).propagate()
"""

# The widget starts before each kind's steps, so none of their states has been drawn yet.
KINDS = {
    "split one tensor": ("", "tensor.split(0, 2)"),
    "parallelize, inlined": ("f.inline_most()", "tensor.parallelize(1, 'TIDx')"),
    "inline or uninline all": ("", "f.uninline_all() if number % 2 else f.inline_most()"),
    "split one, unfolded": ("", "tensor.split(0, 2)"),
}

CELL = "import os\nif os.path.exists('case.py'):\n    exec(open('case.py').read())"

ONE_STEP = """() => new Promise((done) => {
    const view = document.querySelector(".wb-view"), start = performance.now();
    const before = view.dataset.step;
    const watcher = new MutationObserver(() => {
        if (view.dataset.step === before) return;
        watcher.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    });
    watcher.observe(view, {attributeFilter: ["data-step"]});
    document.querySelector(".wb-toolbar [title^='Step forward']").click();
})"""

KERNEL_CPU = """async () => {
    const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session;
    const user_expressions = {cpu: "__import__('time').process_time()"};
    const reply = await kernel.requestExecute({code: "", silent: true, user_expressions}).done;
    return reply.content.user_expressions.cpu.data["text/plain"];
}"""


def source_of(tensors, before, step):
    steps = f"for number, tensor in enumerate(f.tensors[-{STEPS}:]):\n    {step}"
    return f"{FUSION.format(tensors=tensors)}{before}\n{steps}\n"


def show(page, folder, source):
    """Run the notebook's one cell again, on this source."""
    (folder / "case.py").write_text(f"{source}f.goto(f.step - {STEPS})\ndisplay(f.explore())")
    page.evaluate("document.querySelector('.wb-view')?.classList.add('is-old')")
    command(page, "notebook:run-all-cells")
    page.locator(".wb-view:not(.is-old) .wb-frame").scroll_into_view_if_needed()
    page.wait_for_selector(".wb-drawing .axis")


def widget_ms(page):
    """The time of each click, and the mean CPU time. The kernel's includes what panes ask after the paint."""
    browser = page.context.new_cdp_session(page)
    browser.send("Performance.enable", {"timeDomain": "threadTicks"})

    def page_seconds():
        metrics = browser.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    page.wait_for_timeout(2000)  # for the saved picture, which is renewed after a pause
    times, cpu = [], -float(page.evaluate(KERNEL_CPU))
    for _ in range(STEPS):
        before = page_seconds()
        times.append(page.evaluate(ONE_STEP))
        cpu += page_seconds() - before
        page.wait_for_timeout(PAUSE_MS)
    browser.detach()
    return times, (cpu + float(page.evaluate(KERNEL_CPU))) / STEPS * 1e3


def graphviz_ms(source, fold):
    names = {}
    exec(source, names)
    dot, start = names["f"].dot(fold=fold), time.perf_counter()
    pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
    return (time.perf_counter() - start) * 1e3


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        running_chromium() as browser,
        running_server(Path(folder)) as server,
        Lab(browser, *server).notebook(CELL, size=(1366, 768)) as page,
    ):
        print("tensors  step                    median ms  worst   CPU  target  Graphviz alone  ratio  load")
        for tensors, target in TARGETS_MS.items():
            for kind, parts in KINDS.items():
                source = source_of(tensors, *parts)
                show(page, Path(folder), source)
                if kind.endswith("unfolded"):
                    page.get_by_role("button", name="Fold tensors").click()
                (times, cpu), theirs = widget_ms(page), graphviz_ms(source, not kind.endswith("unfolded"))
                ours = statistics.median(times)
                print(
                    f"{tensors:7}  {kind:22}  {ours:9.0f}  {max(times):5.0f}  {cpu:4.0f}  {target:6}  "
                    f"{theirs:14.0f}  {ours / theirs:5.2f}  {os.getloadavg()[0]:4.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
