"""What nvFuser is sent. The expected calls are those that Python itself makes of the same script."""

import gzip
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from support.paths import ROOT
from workbench.compilers.nvfuser import spelling
from workbench.compilers.nvfuser.question import from_script, question_of
from workbench.compilers.nvfuser.spelling import DIRECT, LEGACY

SCRIPT = """
with FusionDefinition() as fd:
    x = fd.define_tensor([N, 8], True)
    eight = fd.define_scalar(8, dtype=DataType.Index)
    same = fd.ops.cast(x, DataType.Float)
    row = fd.ops.sum(same, axes=[1], keep_dim=True)
    wide = fd.ops.expand(row, [fd.ops.size(x, 0), eight])
    fd.add_output(fd.ops.mul(wide, float("nan")))
"""
SCHEDULE = "    wide.merge(1, 0)\n    wide.axis(0).parallelize(ParallelType.block_x)\n"
CALLS = [
    "T0 = fd.define_tensor(shape=[8, 8], contiguity=[True, True], dtype=DataType.Float, is_cpu=False, "
    "stride_order=[])",
    "S1 = fd.define_scalar(8, dtype=DataType.Index)",
    "T2 = fd.ops.cast(T0, dtype=DataType.Float)",
    "T3 = fd.ops.sum(T2, dims=[1], keepdim=True)",
    "S4 = fd.ops.size(T0, dim=0)",
    "T5 = fd.ops.expand(T3, shape=[S4, S1])",
    "T6 = fd.ops.mul(T5, float('nan'))",
    "fd.add_output(T6)",
]


def sent(fusion, *inputs, module=DIRECT):
    script = spelling.script(question_of(fusion._history, inputs), module)
    return [line.strip() for line in script.splitlines() if "fd." in line or line.startswith("    T")]


def test_a_script_keeps_what_the_steps_fold_away_also_once_saved():
    f = wb.paste(SCRIPT, N=8)
    assert sent(f) == sent(pickle.loads(pickle.dumps(f))) == [*CALLS, "fd.execute(inputs)"]


def test_the_picked_script_is_sent():
    f = wb.paste(SCRIPT.replace("sum", "max") + SCRIPT, pick=1, N=8)
    assert sent(f)[:-1] == CALLS


def test_a_changed_definition_is_exported():
    f = wb.paste(SCRIPT, N=8)
    f.output(wb.sin(f["x"]))
    assert "sin(" in "".join(sent(f))
    f.undo()
    f.undo()
    assert sent(f)[:-1] == CALLS


def test_a_schedule_is_spelt_for_each_generation_and_goes_with_an_undo():
    f = wb.paste(SCRIPT + SCHEDULE, N=8)
    direct = ["T5.merge(1, 0)", "T5.axis(0).parallelize(ParallelType.block_x)", "fd.manual_execute(inputs)"]
    assert sent(f) == CALLS + direct
    assert sent(f, module=LEGACY)[len(CALLS) + 1 : -2] == [
        "fd.sched.reorder(T5, {1: 0, 0: 1})",
        "fd.sched.merge(T5, 0)",
        "fd.sched.parallelize(T5, 0, ParallelType.block_x)",
    ]
    f.undo()
    f.undo()
    assert sent(f) == [*CALLS, "fd.execute(inputs)"]


def test_a_schedule_that_nvfuser_lacks_is_refused_with_the_way_back():
    f = wb.Fusion()
    t = f.input("x", (8,)) + 1
    f.output(t * 2)
    f.segment(t)
    with pytest.raises(wb.Error, match=r"call f.goto\(4\) and ask again"):
        sent(f)


@pytest.mark.parametrize("module", [DIRECT, LEGACY])
@pytest.mark.parametrize("path", sorted((ROOT / "tests/data/reproducers").glob("fd_*")), ids=lambda x: x.stem)
def test_the_calls_read_back_as_the_same_fusion_and_are_allowed(path, module):
    f = wb.paste(path.read_text())
    question = question_of(f._history, ())
    assert question.as_export, "the script's own calls are to be sent"
    again = wb.paste(spelling.script(question, module))
    for key in ("loop", "inline_position"):
        ours, theirs = ([x.get(key) for x in each.describe()["tensors"].values()] for each in (f, again))
        assert ours == theirs
    request = spelling.request(question, module)
    for call in request["definition"] + request["schedule"]:
        assert call["method"] in spelling.METHODS


@pytest.mark.parametrize("seed", range(10))
def test_each_operand_is_the_result_that_the_script_passed(seed):
    """All the scalars here equal 4, and many are one expression to the reader."""
    rng = random.Random(seed)
    lines, tensors, scalars = (
        ["T0 = fd.define_tensor([-1, 4], True)", "S1 = fd.ops.size(T0, 1)"],
        ["T0"],
        ["S1"],
    )
    for at in range(2, 20):
        t, s, r = rng.choice(tensors), rng.choice(scalars), rng.choice(scalars)
        kind, call = rng.choice(
            [
                ("S", "define_scalar(4)"),
                ("S", f"ops.size({t}, {rng.randrange(2)})"),
                ("S", f"ops.maximum({s}, {r})"),
                ("T", f"ops.add({t}, {s})"),
                ("T", f"ops.cast({t}, DataType.Float)"),
            ]
        )
        lines.append(f"{kind}{at} = fd.{call}")
        (tensors if kind == "T" else scalars).append(f"{kind}{at}")
    lines.append(f"fd.add_output({tensors[-1]})")
    expected = []

    class Recorder:
        def __getattr__(self, name):
            def call(*arguments):
                expected.append((name, [x.number for x in arguments if isinstance(x, SimpleNamespace)]))
                return SimpleNamespace(number=len(expected) - 1)

            return self if name == "ops" else call

    exec("\n".join(lines), {"fd": Recorder(), "DataType": Recorder()})
    calls = from_script("\n".join(lines)).calls
    assert [(x.method.removeprefix("ops."), [y.number for y in x.operands()]) for x in calls] == expected


def inputs_sent(fusion, *inputs):
    data = spelling.request(question_of(fusion._history, inputs), DIRECT)["inputs"]
    return [(x["shape"], x["strides"], x["offset"]) if isinstance(x, dict) else x for x in data]


def test_example_inputs_keep_their_strides_and_are_never_allocated():
    f = wb.Fusion()
    f.output(f.input("x", (1 << 24, 1 << 20), strides=(1, (1 << 24) + 4), offset=3) * f.scalar("scale"))
    f.set_sizes(scale=0.5)
    assert inputs_sent(f) == [((1 << 24, 1 << 20), (1, (1 << 24) + 4), 3), 0.5]


def test_arrays_give_their_sizes_strides_and_alignment():
    f = wb.Fusion()
    f.output(f.input("x", ("M", "N"), contiguity=False) * f.scalar("scale"))
    array = np.zeros((6, 20), np.float32)
    assert inputs_sent(f, array[:, 1::2], np.float64(2)) == [((6, 10), (20, 2), 1), 2.0]
    with pytest.raises(wb.Error, match="declared float32"):
        inputs_sent(f, array.astype(np.float64), 2)


def test_an_output_is_laid_out_alike_in_both_generations():
    f = wb.Fusion()
    y = f.output(wb.sum(f.input("x", (2, 3, 4, 5)), [1], name="y")).set_allocation_order([3, 0, 1, 2])
    [expected] = f.run(*f.example_inputs(), backend="cpu")
    for module in (DIRECT, LEGACY):
        again = wb.paste(spelling.script(question_of(f._history, ()), module))
        assert again.run(backend="cpu")[0].strides == expected.strides, y


def test_an_answer_has_the_arguments_of_its_script_and_asks_the_same_again():
    text = gzip.decompress((ROOT / "tests/data/logs/asked_with_a_scalar.md.gz").read_bytes()).decode()
    asked = pickle.loads(pickle.dumps(wb.paste(text)))
    array, scale = asked.example_inputs()
    assert (array.shape, scale) == ((40, 96), 0.5)
    assert spelling.script(question_of(asked._history, ()), DIRECT) in text
    asked.set_sizes(i0=7)
    assert inputs_sent(asked) == [((7, 96), (96, 1), 0), 0.5]


@pytest.mark.parametrize("source", ["fd.define_tensor([8], True)", "fd.ops.iota(8, 0, 1, DataType.Int)"])
def test_a_script_imports_torch_only_to_make_its_inputs(source):
    text = f"x = {source}\nfd.add_output(fd.ops.neg(x))"
    for script in (
        spelling.script(from_script(text), spelling.DIRECT),
        wb.paste(text).export("nvfuser_direct"),
    ):
        assert ("import torch" in script) == ("define_tensor" in source)
