"""Lesson 13."""

from functools import cache
from pathlib import Path

import workbench as wb
from exercises.inspecting import extents, memory, parallel_types
from workbench import goals

_LOGS = Path(__file__).parents[1] / "logs"


def _paste(name):
    return wb.paste((_LOGS / f"{name}.log").read_text(encoding="utf-8"))


@cache
def _end_of(title):
    return _paste("activation").log.stages.set_index("title").last_step[title]


def the_cast_solution(f):
    # The change of stage 1 removes the line with __to_double. Its row has the step to go to.
    f.goto(f.log.stages.last_step[1])


the_cast = wb.Exercise(
    "Where did the cast go?",
    """The script of this log casts a tensor to `Double`, but the kernel has no doubles. Find the stage that
    removed the cast, and go to the last step of that stage with `f.goto`.""",
    start=lambda: _paste("activation"),
    goals=[
        goals.that(
            "the fusion is at the end of the stage that removed the cast",
            lambda f: f.step == _end_of("ConsecutiveCastPass"),
        )
    ],
    mistakes=[
        wb.Mistake(
            "This step is in the middle of the definition. f.goto takes the number of a step, and not the "
            "number of a stage, so use the column last_step.",
            lambda f: f.step < _end_of("the fusion as defined"),
        ),
        wb.Mistake(
            "This is the fusion as it was defined, and it still has the cast. Go to a later stage.",
            lambda f: f.step == _end_of("the fusion as defined"),
        ),
        wb.Mistake(
            "The cast was already gone before this stage. Print the change of each earlier stage.",
            lambda f: f.step > _end_of("ConsecutiveCastPass"),
        ),
    ],
    hints=[
        "f.log.stages lists the stages, and print(f.log.stages.change[1]) shows what stage 1 changed.",
        "Look for a line that starts with - and mentions double.",
    ],
    solution=the_cast_solution,
)


def _activation():
    f = wb.Fusion()
    x = f.input("x", (96, 1024))
    y = f.output(wb.cast(wb.tanh(x, name="squashed"), "float16", name="y"))
    x.cache_after(name="loaded")
    y.cache_before(name="result")
    return f


def _extent(tensor, parallel):
    """The extent of the tensor's loop with this parallel type, or 1 if it has no such loop."""
    return dict(zip(parallel_types(tensor), extents(tensor), strict=True)).get(parallel, 1)


def _like_nvfuser(parallel, *names):
    return lambda f: all(_extent(f[name], parallel) == _CHOSEN[parallel] for name in names)


_CHOSEN = {"BIDx": 192, "TIDx": 128, "Vectorize": 4}  # the loops of T5 in activation.log


def by_hand_solution(f):
    # The parameters say "vectorization_factor: 4" and "BlckX: 128". The blocks take what is left.
    y = f["y"].merge(0).split(0, 4).split(0, 128).propagate()  # [192, 128, 4]
    y.parallelize(0, "BIDx").parallelize(1, "TIDx")
    f.parallelize_like(y)
    f["loaded"].parallelize(2, "Vectorize")
    y.parallelize(2, "Vectorize")
    f.inline_most()


by_hand = wb.Exercise(
    "nvFuser's schedule, by hand",
    """This is the fusion of `logs/activation.log` after its passes, with the copies `loaded` and `result`.
    Paste that log in another cell, and read what nvFuser chose. Then give this fusion the same blocks,
    threads and vectors. You can leave out nvFuser's unswitched loop.""",
    start=_activation,
    goals=[
        goals.that("y has as many blocks on BIDx as nvFuser's output", _like_nvfuser("BIDx", "y")),
        goals.that("y has as many threads on TIDx as nvFuser's output", _like_nvfuser("TIDx", "y")),
        goals.that("loaded and y have nvFuser's vector width", _like_nvfuser("Vectorize", "loaded", "y")),
        goals.kernels_at_most(1),
        goals.trips_at_most(4),
    ],
    mistakes=[
        wb.Mistake(
            "nvFuser prints the vector's loop before the threads' loop, but it reordered them. The vector "
            "must be adjacent in memory, so split it off first.",
            lambda f: "Vectorize" in parallel_types(f["y"]) and not f.indices("y").vector.real.all(),
        ),
        wb.Mistake(
            "You have only one block. 'Gridx: 1' in the parameters is not the size of the grid, so read the "
            "extent of blockIdx.x in the printed tensors.",
            lambda f: _extent(f["y"], "TIDx") > 1 and _extent(f["y"], "BIDx") == 1,
        ),
        wb.Mistake(
            "You split the rows one by one. nvFuser first merged all the axes into one.",
            lambda f: _extent(f["y"], "BIDx") == 96,
        ),
        wb.Mistake(
            "nvFuser vectorizes both copies: the load into loaded, and the store into y.",
            lambda f: ("Vectorize" in parallel_types(f["y"])) != ("Vectorize" in parallel_types(f["loaded"])),
        ),
    ],
    hints=[
        "Print the pasted log. The loops of its output T5 have all three numbers.",
        "Merge the axes, split off the vector, and then split off the threads. Lesson 7 has the other steps.",
    ],
    solution=by_hand_solution,
)


def the_error_solution(f):
    # T2 is in the registers of block x, but T3 reads it from block y. Put the rows on BIDx in both.
    f["T3"].parallelize(0, "BIDx")


the_error = wb.Exercise(
    "Fix: an error in a log",
    """nvFuser rejected this manual schedule. Read its error in `f.check()`, and fix the schedule. Keep one
    kernel, and keep a block for each row.""",
    start=lambda: _paste("row_sums_by_hand"),
    goals=[goals.kernels_at_most(1), goals.blocks_at_least(32), goals.trips_at_most(1)],
    mistakes=[
        wb.Mistake(
            "Shared memory does not reach across blocks, and the RAW flags of the error name a block index.",
            lambda f: memory(f, "T2") == "shared",
        ),
        wb.Mistake(
            "Global memory is what the error suggests, but then every block has to wait for all the others. "
            "Make the block that computes a row's sum also read it.",
            lambda f: memory(f, "T2") == "global",
        ),
        wb.Mistake(
            "T1 and T2 are now on different block indices, so the error has only moved. All three tensors "
            "need the same parallel type on their rows.",
            lambda f: parallel_types(f["T1"])[0] != parallel_types(f["T2"])[0],
        ),
        wb.Mistake(
            "With a serial loop, every block reads all the rows of T2, but it has computed only one.",
            lambda f: parallel_types(f["T3"]) == ["Serial"] and parallel_types(f["T2"])[0] == "BIDx",
        ),
    ],
    hints=[
        "The error prints two tensors. Compare the parallel types of their axes of 32.",
        "T2_l is in registers, so the block that writes an element must also be the block that reads it.",
    ],
    solution=the_error_solution,
)
