"""From a key press to the painted picture in JupyterLab, beside Graphviz drawing the same cards.

Graphviz's time is for turning `f.dot()` into SVG, with no analysis, no message and no browser.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import pygraphviz
from playwright.sync_api import sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.lab import running_lab

STEPS = 9

# Each of the last steps splits another tensor. The widget starts before them, so none has been drawn yet.
FUSION = """
import workbench as wb
f = wb.Fusion()
row, x = f.input("row", (1, "N")), f.input("x", ("M", "N"))
while len(f.tensors) < {tensors}:
    row = wb.exp(row)
    x = x * row + wb.broadcast(wb.squeeze(row, [0]), [True, False])
f.output(x).merge(0).split(0, 128).propagate()
for tensor in f.tensors[-{steps}:]:
    tensor.split(0, 2)
f.goto(f.step - {steps})
"""

ONE_STEP = """() => new Promise((done) => {
    const view = document.querySelector(".wb-view"), start = performance.now();
    const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    });
    observer.observe(view, {attributeFilter: ["data-step"]});
    view.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowRight", bubbles: true}));
})"""


def widget_ms(lab, source):
    with lab.notebook(source + "f.explore()") as page:
        page.locator(".wb-frame").scroll_into_view_if_needed()
        page.wait_for_selector(".wb-drawing .axis")
        times = []
        for _ in range(STEPS):
            page.wait_for_timeout(300)
            times.append(page.evaluate(ONE_STEP))
    return statistics.median(times)


def graphviz_ms(source):
    names = {}
    exec(source, names)
    dot, times = names["f"].dot(), []
    for _ in range(5):
        start = time.perf_counter()
        pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot")
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        running_lab(playwright, Path(folder)) as lab,
    ):
        print("tensors  key to paint, ms  Graphviz alone, ms  ratio")
        for tensors in (12, 102):
            source = FUSION.format(tensors=tensors, steps=STEPS)
            ours, theirs = widget_ms(lab, source), graphviz_ms(source)
            print(f"{tensors:7}  {ours:16.0f}  {theirs:18.0f}  {ours / theirs:5.2f}")


if __name__ == "__main__":
    main()
