"""Each "Try it", followed in its notebook's widget. `claim` ties a test to the notebook's words."""

import json
import re

import pytest

import workbench as wb
from support.driving import ask, edit, notices, select, send, submit, text
from support.lab import TOUR, tour_cells
from support.notebooks import FOLDER, read
from support.student import Student, at_the_widget


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    monkeypatch.setattr("workbench.measure.timings.SECONDS_EACH", 0.01)


def column(table, name):
    return [row[table["columns"].index(name)] for row in table["rows"]]


def test_the_tour():
    you = Student(wb.paste(tour_cells()[1].partition("\n")[2]).explore(), read(TOUR))

    def cost():
        [label] = [x["label"] for x in ask(you.bench, "costs", tensor=you.id("scale")) if x["current"]]
        return label

    assert you.stage("run")["right"]
    you.claim("says *inline at 0*", "inline at 0" in you.card("scale"))
    you.claim("from 1,024 elements", cost().startswith("buffer 1,024 "))
    you.claim("the squeeze is the cause", "squeeze" in you.why("scale"))
    send(you.bench, "fix", offer=you.view.why[0]["fixes"][0]["offer"])
    you.claim("`scale` is inlined at 3", "inline at 3" in you.card("scale"))
    you.claim("to one, but each `exp` is now computed 600 times", cost().startswith("buffer 1 · work 600"))
    you.claim("open **Timings**", len(you.stage("run")["timings"]["rows"]) == 2)
    send(you.bench, "open", pane="schedule")
    you.apply("parallelize", "y", 0, parallel="BIDx")
    you.claim("now uses `blockIdx.x`", "cuda.blockIdx.x" in you.source())
    send(you.bench, "auto", target="cuda")
    you.claim("comes with its reason", you.view.steps[-1]["reason"])
    you.bench.close()


def test_iterdomains():
    with at_the_widget("iterdomains") as you:
        you.apply("split", "y", 1)
        you.claim("leave the factor at 4", you.extents("y") == [6, 3, 4])
        you.claim("still written row by row", you.writes("y")["cell"] == list(range(60)))
        you.apply("reorder", "y", 1, to=0)
        strip = [row * 10 + x for row in range(6) for x in range(4)]
        you.claim("finishes a strip of four columns", you.writes("y")["cell"][:24] == strip)


def test_disjoint_sets():
    with at_the_widget("disjoint_sets") as you:

        def numbers(tensor):
            return [you.set_number(tensor, loop) for loop in (1, 2)]

        def are_alone(tensor):
            others = " ".join(you.card(x.name) for x in you.f.tensors if x.name != tensor)
            return set(re.findall(r"#(\d+)", others)).isdisjoint(numbers(tensor))

        you.apply("split", "y", 1)
        you.claim("each is alone in its set", are_alone("y"))
        you.apply("split", "z", 1, factor="2")
        you.claim("are grey too", are_alone("z"))
        send(you.bench, "move", to="back")
        you.apply("split", "z", 1, factor="4")
        you.claim("the same colours as those of `y`", numbers("z") == numbers("y"))
        you.apply("propagate", "y")
        you.claim("to join those sets", numbers("e") == numbers("y"))


def test_inlining():
    with at_the_widget("inlining") as you:
        costs = ask(you.bench, "costs", tensor=you.id("e"))
        you.claim("shows a buffer of 32", costs[1]["label"].startswith("buffer 32 "))
        for position in (1, 2):
            send(you.bench, "inline", tensor=you.id("e"), position=position)
        you.claim("shrinks to one element", "e = local float32[1]" in you.loop_nest())
        you.apply("inline_most", "e")
        you.claim(
            "stop at position 1", you.f["total"].inline_position == 1 and "reduction" in you.why("total")
        )


def test_broadcasts():
    with at_the_widget("broadcasts") as you:
        blue = you.set_number("scale", 0)
        you.claim("They differ", you.set_number("y", 0) != blue)
        you.bench._toolbar.mode.value = "permissive"
        you.claim("the `6` joins the set", you.set_number("y", 0) == you.set_number("scale", 0) == blue)
        you.apply("merge", "y", 0)
        you.claim("the new cell `48`", you.extents("y") == [48])
        you.apply("split", "y", 0, factor="16")
        you.apply("propagate", "y")
        you.claim("has the loops `[1, 16]`", you.extents("scale") == [1, 16])
        send(you.bench, "inline", tensor=you.id("scale"), position=1)
        you.claim("promoted to the 3 of `y`", you.f["y"].axis(0).name in you.why("scale"))
        assert you.extents("y")[0] == 3


def test_threads():
    with at_the_widget("threads") as you:
        you.apply("parallelize", "y", 0, parallel="BIDx")
        you.apply("parallelize", "y", 2, parallel="TIDx")
        you.apply("parallelize_like", "y", 2)
        you.claim(
            "find `blockIdx.x` and `threadIdx.x`",
            {"blockIdx.x", "threadIdx.x"} <= set(re.findall(r"\w+Idx\.x", you.source())),
        )
        writes = you.writes("y")
        you.claim("writes one column", writes["thread"] == [cell % 8 for cell in writes["cell"]] != [])
        you.apply("parallelize", "y", 2, parallel="Serial")
        you.apply("parallelize", "y", 1, parallel="TIDx")
        you.claim("reports a missing sync", "sync is missing" in you.stage("run")["problems"][0]["text"])


def test_reductions():
    with at_the_widget("reductions") as you:
        you.apply("split", "total", 1, factor="128")
        you.claim("the dashed cell `8`", you.extents("total") == [8, 8, 128])
        you.apply("rfactor", "total", 1)
        [new] = (tensor.name for tensor in you.f["total"].definition.inputs)
        you.claim("A new card appears", len(you.view.picture["cards"]) == 3)
        you.apply("parallelize", new, 0, parallel="BIDx")
        you.apply("parallelize", new, 2, parallel="TIDx")
        for form in ("propagate", "parallelize_like", "inline_most"):
            you.apply(form, new, 2)
        you.claim("the line `sum over TIDx`", "sum over TIDx" in you.loop_nest() and you.f.check().ok)


def test_coalescing():
    with at_the_widget("coalescing") as you:
        for types, words, sectors in [("TIDx BIDx", "` is 32.", 32), ("BIDx TIDx", "Now it is 4.", 4)]:
            for loop, parallel in enumerate(types.split()):
                you.apply("parallelize", "y", loop, parallel=parallel)
            if sectors == 32:
                writes = you.writes("y")
                you.claim("a whole row apart", writes["thread"] == [cell // 128 for cell in writes["cell"]])
            you.claim(
                words, set(map(float, column(you.stage("run")["counts"], "sectors_per_request"))) == {sectors}
            )


def test_stencils():
    with at_the_widget("stencils") as you:

        def facts():
            return json.dumps(ask(you.bench, "facts", tensor=you.id("across")))

        you.apply("split", "down", 0, factor="8")
        you.apply("compute_at", "across")
        you.claim("has `10 of 34` rows", "10 of 34" in facts())
        you.apply("compute_at", "across", position="2")
        you.claim("shrinks to 3 rows", "3 of 34" in facts())
        you.claim("computed 2.82 times", "2.82" in facts())


def test_tuning():
    with at_the_widget("tuning") as you:
        codes = [text(step["code"]) for step in you.view.steps]
        after = you.view.steps[codes.index("f.output(total)") + 1 :]
        you.claim("each with its reason", after and all(step["reason"] for step in after))
        assert you.stage("run")["right"]
        edit(you.bench, next(step["id"] for step in after if ".split(" in text(step["code"])), factor="2")
        you.claim("a row for each schedule", len(you.stage("run")["timings"]["rows"]) == 2)


def words_in(svg):
    return " ".join(re.sub("<[^>]*>", " ", svg).split())


def test_indices():
    with at_the_widget("indices") as you:

        def at(**point):
            view = ask(you.bench, "indices", tensor=you.id("y"), consumer=None, read=0, point=point)
            return view["element"], view["address"][1], view["predicates"][0]["holds"]

        you.claim("`i6` to 7 and `i5` to 2. The element is `y[2, 6]`", at(i6=7, i5=2) == ([2, 6], 26, True))
        you.claim(
            "predicate fails. The address would be `0 * 10 + 10`", at(i6=2, i5=2) == ([0, 10], 10, False)
        )
        you.claim("writes `y[1, 0]`, whose address is also 10", at(i6=3, i5=0) == ([1, 0], 10, True))


def test_swizzles():
    with at_the_widget("swizzles") as you:

        def addresses():
            return words_in(you.tab("addresses", you.id("tile"))["svg"])

        you.claim("each column has only one colour", "y reads it with 32-way conflicts" in addresses())
        you.apply("set_allocation_order", "tile", order="1, 0")
        you.claim("The read now has no conflict", "y reads it with no conflict" in addresses())
        you.claim("the write takes 32 turns", "written with 32-way conflicts" in addresses())
        send(you.bench, "undo")
        you.apply("swizzle", "tile", 0, mode="data")
        swizzled = addresses().partition("tile, swizzled")[2]
        you.claim("neither access has a conflict", swizzled.count("with no conflict") == 2)


def test_circular_buffering():
    with at_the_widget("circular_buffering") as you:
        you.claim("a prefetch distance of 2", "prefetch distance 2" in str(you.tab("copies")))
        you.apply("circular_buffer", "staged", stages="4")
        you.claim("The prefetch distance becomes 3", "prefetch distance 3" in str(you.tab("copies")))
        you.claim("has 512 elements", "shared float32[512]" in you.loop_nest())
        before = you.f.step
        select(you.bench, "staged")
        submit(you.bench, "circular_buffer", stages="4", prefetch="4")
        you.claim("The step is refused", you.f.step == before)
        you.claim("overwrite a slot that has not been read", "overwrites a slot" in notices(you.bench)[0])


def test_reading_nvfuser(monkeypatch):
    monkeypatch.chdir(FOLDER)
    with at_the_widget("reading_nvfuser") as you:
        stage = next(x for x in you.view.log["stages"] if x["title"] == "kernel 1 (reduction)")
        parameters = ask(you.bench, "log_stage", number=stage["number"])["parameters"]
        is_shown = re.search("Inner Reduction Domain.*vectorize / factor 4", parameters)
        you.claim("*Inner Reduction Domain* says `vectorize / factor 4`", is_shown)
        steps = "\n".join(you.f.history().code[stage["steps"]])
        you.claim(
            "adds copies of the input and the output, splits the sum, applies an rfactor, parallelizes, and "
            "finally inlines",
            re.search(
                r"adds T7_k1 and T8_k1.*T2\.split.*rfactor.*parallelize.*inline_at[^\n]*\Z", steps, re.S
            ),
        )
        cuda = "\n".join(map(text, you.tab("nvfuser")["lines"]))
        you.claim("Find `loadGlobalToLocal`", "loadGlobalToLocal" in cuda)
