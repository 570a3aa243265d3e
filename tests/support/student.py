"""A student who follows a lesson's "Try it" in its widget."""

import json
import re
from contextlib import contextmanager

from support.course import LESSONS, sources
from support.driving import notices, select, send, submit, text


class Student:
    def __init__(self, bench, notebook):
        self.bench, self.view, self.f = bench, bench._view, bench.fusion
        [self._steps] = [cell for cell in sources(notebook, "markdown") if "## Try it" in cell]

    def claim(self, words, holds):
        assert words in self._steps
        assert holds, words

    def apply(self, form, tensor, loop=None, **entered):
        """Click a card or one of its cells, choose a form, change only these entries, and press Apply."""
        before = self.f.step
        select(self.bench, tensor, loop)
        submit(self.bench, form, **entered)
        assert self.f.step != before, notices(self.bench)

    def id(self, tensor):
        return self.f[tensor]._ir.id

    def card(self, tensor):
        [svg] = [card["svg"] for card in self.view.picture["cards"] if card["id"] == self.id(tensor)]
        return " ".join(re.sub("<[^>]*>", " ", svg).split())

    def set_number(self, tensor, loop):
        name = self.f[tensor].axis(loop).name
        return re.findall(rf"{name}\{{ \d+ \}} #(\d+)", self.card(tensor))[-1]

    def extents(self, tensor):
        return [axis.extent for axis in self.f[tensor].loop_domain]

    def why(self, tensor):
        select(self.bench, tensor)
        send(self.bench, "open", pane="why")
        return json.dumps(self.view.why, ensure_ascii=False)

    def stage(self, do, **details):
        send(self.bench, "stage", do=do, **details)
        results = self.bench._results
        (results._lister if do == "make" else results._runs[-1]).thread.join()
        return self.view.results

    def tab(self, form, *details):
        return self.stage("make", form=form, details=list(details))["kernel"]["made"][form]

    def loop_nest(self):
        return "\n".join(map(text, self.tab("loop_nest")["passes"]["nest"]["lines"]))

    def source(self):
        return "\n".join(map(text, self.tab("source")["lines"]))

    def writes(self, tensor):
        return self.tab("threads", self.id(tensor), 1, 0, 0)


@contextmanager
def at_the_widget(lesson):
    """Runs a lesson's cells as far as the one that ends in `explore()`."""
    names = {}
    for cell in sources(LESSONS[lesson], "code"):
        *before, last = cell.splitlines()
        if last.endswith(".explore()"):
            exec("\n".join(before), names)
            bench = eval(last, names)
            yield Student(bench, LESSONS[lesson])
            return bench.close()
        exec(cell, names)
