"""Random numbers and dropout."""

import json

import numpy as np
import pytest

import workbench as wb
from support.paths import ROOT
from support.round_trips import read_back
from workbench.backends.reference.arithmetic import philox

# What nvFuser's own device functions give, compiled for the host.
DRAWS = [json.loads(line) for line in (ROOT / "tests/data/nvfuser_draws.jsonl").read_text().splitlines()]
# The known answers that Random123 publishes: the counter, the key, and the four words.
KNOWN = [
    ((0, 0), 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ((-1, -1), -1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        (0x85A308D3243F6A88 - 2**64, 0x0370734413198A2E),
        0x299F31D0A4093822,
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


@pytest.mark.parametrize(("counter", "key", "words"), KNOWN)
def test_philox_gives_the_published_answers(counter, key, words):
    offset, subsequence = map(np.int64, counter)
    assert philox(np.int64(key), subsequence, offset, np.arange(4)).tolist() == words


@pytest.mark.parametrize("backend", ["reference", "cpu", "simulator"])
def test_the_numbers_are_nvfusers(backend):
    f = wb.Fusion()
    for case in DRAWS:
        stream = {"seed": case["seed"], "offset": case["offset"]}
        f.output(getattr(f, case["op"])((2, 5), *case["parameters"], case["dtype"], **stream))
    for case, found in zip(DRAWS, f.run(backend=backend), strict=True):
        is_exact = case["op"] == "uniform" and case["parameters"] == [0, 1] and case["dtype"] == "float32"
        tolerance = 0 if is_exact else 16 * np.finfo(found.dtype).eps
        np.testing.assert_allclose(found.ravel(), np.array(case["values"], found.dtype), tolerance, tolerance)


def dropped(p=0.25, **stream):
    f = wb.Fusion()
    for result in wb.dropout(f.input("x", (40, 50)), p, names=["y", "mask"], **stream):
        f.output(result)
    return f


def test_dropout_is_the_same_under_every_schedule():
    f, x = dropped(), np.ones((40, 50), np.float32)
    y, mask = f.run(x, backend="reference")
    assert abs(mask.mean() - 0.75) < 0.04
    np.testing.assert_allclose(y, mask / 0.75, rtol=1e-6)
    by_hand = f.copy()
    by_hand["y"].reorder([1, 0]).merge(0).split(0, 96).propagate().parallelize(0, "BIDx").parallelize(
        1, "TIDx"
    )
    by_hand.parallelize_like("y")
    by_hand.inline_most()
    f.auto_schedule("cpu")
    for scheduled in (f, by_hand):
        report = scheduled.check(x)
        assert report.ok
        np.testing.assert_array_equal(report.outputs[1], mask)


def test_each_op_draws_its_own_numbers_and_a_seed_may_be_an_input():
    f = wb.Fusion()
    x, seed = f.input("x", (8,)), f.scalar("seed", "int64")
    for drawn in (wb.rand_like(x), wb.rand_like(x), wb.rand_like(x, seed=seed), wb.rand_like(x, seed=5)):
        f.output(drawn)
    first, second, given, fixed = f.run(np.zeros(8, np.float32), 5, backend="reference")
    assert not (first == second).any()
    np.testing.assert_array_equal(given, fixed)


@pytest.mark.parametrize("form", ["python", "cpp", "nvfuser_direct", "ir", "inlined ir", "saved"])
def test_the_numbers_survive_each_form(form):
    f = dropped(seed=3, offset=9)
    f.output(f.normal((3,), 1, 2.5, "float16", name="noise"))
    if form == "inlined ir":
        f["t1"].compute_inline()
    again = read_back(f, form.removeprefix("inlined "))
    for ours, theirs in zip(
        *(g.run(*f.example_inputs(), backend="reference") for g in (f, again)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f.uniform((4,), dtype="int32"), "not int32"),
        (lambda f, x: f.uniform((4,), seed=0.5), "seed of uniform must be an integer"),
        (lambda f, x: wb.dropout(x, 1.5), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    f = wb.Fusion()
    x = f.input("x", (4,))
    with pytest.raises(wb.Error, match=message):
        call(f, x)
    assert f.tensors == [x]


def test_an_export_of_some_tensors_keeps_their_numbers():
    f = wb.Fusion()
    drawn = f.output(f.uniform((16,)))
    masks = f.output(f.normal((16,))), f.output(wb.dropout(f.full((16,), 1.0), 0.5)[0])
    again = read_back(f, "python", tensors=masks)
    assert drawn.name not in [tensor.name for tensor in again.tensors]
    np.testing.assert_equal(again.run(backend="reference"), f.run(backend="reference")[1:])


@pytest.mark.parametrize("form", ["cpp", "nvfuser_direct"])
def test_a_dropout_is_one_step_and_is_exported_as_several_ops(form):
    f = wb.Fusion()
    x, p = f.input("x", (4, 8), "float16"), f.scalar("p", "float64")
    results = [*wb.dropout(x, 0.25, seed=3), *wb.dropout(x, p)]
    assert f.step == 4
    for result in results:
        f.output(result)
    inputs = f.example_inputs()[0], 0.5
    found = wb.paste(f.export(form)).run(*inputs, backend="reference")
    np.testing.assert_equal(found, f.run(*inputs, backend="reference"))
