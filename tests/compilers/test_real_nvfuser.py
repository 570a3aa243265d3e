"""The live path, which `make test-nvfuser` runs."""

import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.paths import ROOT
from workbench.compilers.nvfuser import installed, spelling
from workbench.compilers.nvfuser.ask import first_reply, read_reply
from workbench.compilers.nvfuser.install import find_python
from workbench.compilers.nvfuser.question import from_script, question_of
from workbench.compilers.nvfuser.session import Session

pytestmark = pytest.mark.nvfuser
REPRODUCERS = ROOT / "tests" / "data" / "reproducers"

DIRECT_SCHEDULE = """
with FusionDefinition() as fd:
    x = fd.define_tensor([6, 10, 64], True)
    y = fd.ops.sum(fd.ops.mul(x, 2.0), [1])
    fd.add_output(y)
    cached = x.cache_after()
    rows = y.axis(0)
    y.merge(0, 2)
    y.split(0, 32)
    fd.sched.transform_like(y)
    y.axis(0).parallelize(ParallelType.grid_x)
    y.axis(1).parallelize(ParallelType.block_x)
    fd.sched.parallelize_like(y)
    fd.sched.inline_most()
fd.manual_execute([torch.randn(6, 10, 64, device="cuda")])
"""
OLD_SPELLINGS = """
with FusionDefinition() as fd:
    x = fd.define_tensor(symbolic_sizes=[-1, 1, -1], contiguous=[True, True], dtype=DataType.Half)
    n = fd.define_scalar(dtype=DataType.Double)
    y = fd.ops.squeeze(x, original_shape=[6, 1, 8], dims=[1])
    y = fd.ops.pad(fd.ops.add(y, n), [1, 1], fd.define_constant(1.5))
    top = fd.ops.max(y, axes=[1], keep_dim=False)
    wide = fd.ops.broadcast_in_dim(top, output_shape=y.shape(), broadcast_dims=[0])
    fd.add_output(fd.ops.minimum(y - wide, 0.5), stride_order=[0, 1])
fd.execute([torch.randn(6, 1, 8, dtype=torch.half, device="cuda"), 0.25])
"""
# nvFuser refuses to vectorize down a column. The other ops have no part in that.
BAD_VECTOR = """
with FusionDefinition() as fd:
    x = fd.define_tensor([16, 24], True)
    w = fd.define_tensor([16, 24], True)
    copy = fd.ops.set(x)
    y = fd.ops.tanh(fd.ops.add(fd.ops.exp(fd.ops.neg(copy)), fd.ops.cos(w)))
    fd.add_output(y)
    fd.add_output(fd.ops.sum(fd.ops.sin(w), [1]))
    copy.split(0, 4)
    copy.reorder({1: 2})
    copy.axis(2).parallelize(ParallelType.vectorize)
"""


def pytest_generate_tests(metafunc):
    named = metafunc.config.getoption("nvfuser")
    pythons = [None] if named is None else named.split() or list(installed()) or [None]
    metafunc.parametrize("python", pythons, scope="module")


@pytest.fixture(scope="module")
def nvfuser(python):
    with Session(find_python(python), "H100", False, lambda stage: None) as session:
        yield session


def reply(session, fusion, *inputs):
    question, found = first_reply(session, question_of(fusion._history, inputs), 120)
    again = from_script(spelling.script(question, session.module))
    assert len(again.state.tensors) == len(question.state.tensors)
    assert not found.errors, found.errors[0]
    return found.log, next((note for note in found.notes if "export" in note), None)


@pytest.mark.parametrize("name", ["fd_class_with_schedule", "fd_error_report_rms_norm", "fd_rotary_slices"])
def test_a_script_of_any_generation_reaches_its_cuda(nvfuser, name):
    log, note = reply(nvfuser, wb.paste((REPRODUCERS / f"{name}.txt").read_text()))
    assert ("__global__ void" in log, note) == (True, None)


def test_old_spellings_are_sent_as_they_are_meant(nvfuser):
    log, note = reply(nvfuser, wb.paste(OLD_SPELLINGS))
    assert note is None
    assert re.search(r"rS\d+\{.*\}\]\n   = reduction\( .*max", log)
    assert "1.5" in log.partition("__global__")[2]


def test_a_hand_schedule_is_lowered_as_it_is(nvfuser):
    log, note = reply(nvfuser, wb.paste(DIRECT_SCHEDULE))
    assert note is None
    assert re.search(r"T\d_g_float\[iblockIdx.x\d+\{12\}, ithreadIdx.x\d+\{32\}, rS\d+\{10\}\]", log)


def test_a_schedule_made_in_the_workbench_is_too(nvfuser):
    f = wb.Fusion()
    y = f.output(wb.exp(f.input("x", (8, 96)) + 1))
    f.parallelize_like(y.split(1, 48).propagate().parallelize(2, "TIDx"))
    f.inline_most()
    log, _ = reply(nvfuser, f)
    assert re.search(r"_g_float\[iS\d+\{8\}, iS\d+\{2\}, ithreadIdx.x\d+\{48\}\]", log)


def test_the_alignment_of_an_array_decides_the_vectors(nvfuser):
    f = wb.Fusion()
    f.output(-f.input("x", ("N",)))
    storage = np.empty((1 << 22) + 4, np.float32)
    logs = (reply(nvfuser, f, storage[start:][: 1 << 22])[0] for start in (0, 2, 1))
    assert [re.search(r"^vectorization_factor: (\d+)", log, re.M)[1] for log in logs] == ["4", "2", "1"]


def test_an_op_that_a_release_lacks_is_written_out(nvfuser):
    f = wb.paste(
        "x = fd.define_tensor([8], True); fd.add_output(fd.ops.add_alpha(x, x, fd.define_scalar(3.0)))"
    )
    log, note = reply(nvfuser, f)
    assert "__global__ void" in log
    assert (note is None) == (nvfuser.module == spelling.LEGACY)


@pytest.mark.parametrize("card", ["A100", "B200"])
def test_the_answer_computes_the_same_on_each_card(python, card):
    f = wb.paste(Path(REPRODUCERS, "softmax.txt").read_text())
    try:
        asked = f.ask_nvfuser(card=card, python=python)
    except wb.Error as error:
        if "does not support the B200" not in str(error):
            raise
        pytest.skip(str(error))
    inputs = f.example_inputs()
    assert list(asked.segments().scheduler) == ["inner_persistent"]
    assert asked.check(*inputs).ok
    ours, theirs = (each.run(*inputs, backend="reference")[0].astype(np.float32) for each in (f, asked))
    np.testing.assert_allclose(theirs, ours, rtol=1e-2)


def test_the_answer_keeps_the_sizes_and_scalars_that_it_was_asked_for(nvfuser):
    f = wb.Fusion()
    f.output(f.input("x", ("M", "N")) * f.scalar("scale"))
    question, found = first_reply(
        nvfuser, question_of(f._history, (np.ones((40, 100), np.float32), 0.5)), 120
    )
    array, scale = wb.paste(read_reply(nvfuser, question, found).source.text).example_inputs()
    assert (array.shape, scale) == ((40, 100), 0.5)


def test_an_error_is_a_problem_and_shrinks_to_its_cause(python):
    asked = wb.paste(BAD_VECTOR).ask_nvfuser(card="H100", python=python)
    assert "nvfuser-error" in [problem.kind for problem in asked.check().problems]
    assert len(asked.programs) == 1
    small = asked.minimize()
    assert small.is_complete
    assert re.findall(r"fd\.ops\.(\w+)", small.reproducer) == ["set"]
    assert "Vectorized dim" in small.problem.message
