import copy
import gzip
import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA, ROOT
from support.random_fusions import Draw

SAMPLES = DATA / "saved"


def every_state(f):
    current, states = f.step, []
    for step in f.history().index:
        f.goto(step)
        states.append(f.describe())
    f.goto(current)
    return states


@pytest.mark.parametrize("seed", range(25))
def test_a_saved_history_opens_whole(seed, tmp_path):
    f = Draw(random.Random(seed)).fusion
    f.undo()
    f.undo()
    f.output(wb.neg(f.inputs[0]) * float("-inf"))
    f.undo()
    f.save(tmp_path / "a.fusion.json")
    loaded = wb.load(tmp_path / "a.fusion.json")
    assert loaded.history().equals(f.history())
    for fusion in (f, loaded):
        fusion.redo()
    assert loaded.step == f.step
    assert every_state(loaded) == every_state(f)


def test_a_file_of_format_1_still_opens():
    """The sample is never rewritten: a new format gets a sample of its own."""
    f = wb.load(SAMPLES / "format-1.fusion.json")
    recorded = json.loads((SAMPLES / "format-1.states.json").read_text(encoding="utf-8"))
    loops = [
        {name: [t["loop"], t["inline_position"]] for name, t in s["tensors"].items()} for s in every_state(f)
    ]
    for found, expected in zip(loops, recorded, strict=True):
        assert {
            name: [[[a["extent"], a["parallel"]] for a in loop], at] for name, (loop, at) in found.items()
        } == expected
    assert (f.stopped.line, f.assertions[0].holds) == (12, True)
    x, scale = f.example_inputs()
    shifted = np.pad(np.sin(x), [(0, 0), (1, 1)])
    with pytest.warns(wb.PasteStoppedWarning):
        result = f.run(x, scale)[-1]
    np.testing.assert_allclose(result, (shifted[:, :-2] + shifted[:, 2:]) * scale, atol=1e-5)


def product(a, b, bias):
    return [np.maximum(a @ b + bias, 0)]


def sliding_lookup(image, index):
    across = image[:, :9] + np.where(index < 11, image[:, np.minimum(index, 10)], -1)
    return [across[:16] + across[np.minimum(np.arange(16) + 3, 17)]]


@pytest.mark.parametrize(
    ("last_step", "kernels", "expected"),
    [
        (5, 2, lambda a: [(a * 2).sum(1)]),
        (21, 1, product),
        (24, 2, product),
        (53, 1, product),
        (64, 1, sliding_lookup),
        (77, 2, lambda x: [np.exp(x) / np.exp(x).sum(1, keepdims=True), -x]),
        (80, 1, lambda x: [np.sqrt(abs(x) + 1)]),
    ],
)
def test_each_branch_of_a_file_of_format_1_with_stages_still_runs(last_step, kernels, expected):
    """This sample is never rewritten either."""
    f = wb.load(SAMPLES / "format-1-stages.fusion.json")
    f.goto(last_step)
    assert len(f.segments()) == kernels
    inputs = f.example_inputs()
    for found, wanted in zip(f.run(*inputs), expected(*inputs), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


FIRST_DRAWS = [0.399046, 0.88052, 0.735713]  # the published words of Philox for seed 0, over 2**32


def rotation(x):
    return [np.concatenate([-x[:, 4:], x[:, :4]], axis=1).reshape(2, 16)]


def ordered(x, index):
    scattered = x.copy()
    np.put_along_axis(scattered, index, 0, axis=1)
    return [x.cumsum(1), x.argsort(1), -np.sort(-x)[:, :2], scattered, x.cumsum(0)]


def attention(x):
    weights = np.tril(np.exp(x @ x.T / 8**0.5))
    return [weights / weights.sum(1, keepdims=True) @ x]


@pytest.mark.parametrize(
    ("last_step", "expected"),
    [
        (13, lambda x: [x.T.ravel()]),
        (28, lambda x: [-x[:, 2:6], np.exp(x)]),
        (42, rotation),
        (58, lambda x, w: [x + w]),
        (63, lambda x: [x.T]),
        (76, lambda x: [x.sum(0), x.max(0)]),
        (88, ordered),
        (91, attention),
        (100, lambda x: [FIRST_DRAWS, np.where(np.less(FIRST_DRAWS, 0.5), x * 2, 0), [448]]),
    ],
)
def test_each_branch_of_a_file_with_layouts_copies_and_devices_still_runs(last_step, expected):
    """This sample is never rewritten either."""
    f = wb.load(SAMPLES / "format-1-layouts.fusion.json")
    f.goto(last_step)
    inputs = f.example_inputs()
    wanted, report = expected(*inputs), f.check(*inputs)
    assert report.ok
    for found, each in zip(report.outputs, wanted, strict=True):
        np.testing.assert_allclose(found, each, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("stage", [0, 1, 2])
def test_each_stage_of_a_log_in_a_file_of_format_1_still_runs(stage, tmp_path):
    """This sample is never rewritten either."""
    path = tmp_path / "log.fusion.json"
    path.write_bytes(gzip.decompress((SAMPLES / "format-1-log.fusion.json.gz").read_bytes()))
    f = wb.load(path)
    assert f.segments().scheduler.tolist() == ["resize"]
    assert "nvfuser_resize" in f.log.cuda(1).text
    f.goto(f.log.stages.last_step[stage])
    inputs = f.example_inputs()
    x, cos, sin = (each.astype(np.float32) for each in inputs)
    rotated = np.concatenate([-x[..., 64:], x[..., :64]], axis=-1)
    np.testing.assert_allclose(f.run(*inputs)[0], x * cos + rotated * sin, rtol=2e-3, atol=1e-3)


def test_a_fresh_process_can_load_every_kind_of_step():
    """A step that only a reader imports would be unknown to a process that has pasted nothing."""
    code = "import workbench.api.saving, workbench.ir.step as step; print(*step.STEP_TYPES)"
    known = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "workbench").rglob("*.py"))
    assert set(re.findall(r'^    kind = "(\w+)"$', sources, re.MULTILINE)) == set(known.stdout.split())


def test_a_saved_policy_is_not_run_again(tmp_path, monkeypatch):
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", (4, 5)), name="inner") + 1)
    f.inline_most()
    f.save(tmp_path / "a.fusion.json")
    monkeypatch.setattr("workbench.schedule.policies.inline.InlineMost.expand", lambda self, state: [])
    assert wb.load(tmp_path / "a.fusion.json")["inner"].inline_position == 2


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is not JSON"),
        (lambda text: "[1, 2]", "not a saved fusion"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99.*Upgrade"),
        (lambda text: text.replace('"is": "split"', '"is": "os.system"'), "damaged at step .*os.system"),
        (lambda text: text.replace('"axis": 1', '"axis": "one"'), "damaged at step"),
        (lambda text: text.replace('"axis": 1', '"axis": 9'), "damaged at step .*no axis 9"),
    ],
)
def test_a_damaged_file_is_refused_with_the_reason(damage, message, tmp_path):
    (tmp_path / "bad.json").write_text(damage((SAMPLES / "format-1.fusion.json").read_text(encoding="utf-8")))
    with pytest.raises(wb.Error, match=message):
        wb.load(tmp_path / "bad.json")


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    for attempt in (wb.Fusion().save, wb.load):
        with pytest.raises(wb.Error, match="nowhere"):
            attempt(tmp_path / "nowhere" / "a.fusion.json")


def split_negation():
    f = wb.Fusion()
    return f, f.output(-f.input("x", [96])).split(0, 4)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_saving_writes_through_a_link_and_keeps_the_mode(link, tmp_path):
    f, out = split_negation()
    f.save(real := tmp_path / "real.fusion.json")
    real.chmod(0o640)
    link(tmp_path / "link.fusion.json", real)
    out.split(0, 2)
    f.save(tmp_path / "link.fusion.json")
    assert wb.load(real).step == f.step
    assert real.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.fusion.json", "real.fusion.json"]


def test_any_name_that_the_file_system_takes_can_be_saved(tmp_path):
    f, _ = split_negation()
    f.save(path := tmp_path / ("a" * 243 + ".fusion.json"))
    for impossible in (path / "a.fusion.json", tmp_path / ("a" * 300), tmp_path):
        with pytest.raises(wb.Error, match="Cannot write"):
            f.save(impossible)
    assert list(tmp_path.iterdir()) == [path]


def test_undone_automatic_schedules_are_redone_after_a_load_or_a_copy(tmp_path):
    f, _ = split_negation()
    steps = []
    for target in ("cpu", "cuda"):
        f.auto_schedule(target)
        steps.append(f.step)
    f.undo()
    f.undo()
    f.save(tmp_path / "a.fusion.json")
    for other in (wb.load(tmp_path / "a.fusion.json"), f.copy()):
        for step in steps:
            other.redo()
            assert other.step == step


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_long_history_is_pickled_with_its_handles(duplicate):
    f, out = split_negation()
    for _ in range(200):
        out.merge(0).split(0, 4)
    g, twin = duplicate((f, out))
    assert g.describe() == f.describe()
    twin.merge(0)
    assert g.step == f.step + 1
