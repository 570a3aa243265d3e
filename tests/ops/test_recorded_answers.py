"""What nvFuser 0.2.36 logged or refused for updates, random numbers, scans, sorts, attention and float8."""

import gzip
import json

import numpy as np
import pytest

import workbench as wb
from support.paths import DATA

ROWS = map(json.loads, gzip.decompress((DATA / "nvfuser_ops.jsonl.gz").read_bytes()).splitlines())
CASES = {row["name"]: row for row in ROWS}
# nvFuser compiles these, though the memory cannot hold the result or two results contend for it.
ONLY_REFUSED_HERE = ("in_place_dtype", "in_place_twice", "in_place_one_two")
ANSWERED = [name for name, row in CASES.items() if "log" in row and name not in ONLY_REFUSED_HERE]


def values(f, inputs):
    copies = [x.copy() for x in inputs]
    return f.run(*copies, backend="reference"), copies


@pytest.mark.parametrize("name", ANSWERED)
def test_the_log_and_the_printed_form_compute_what_the_script_does(name):
    f = wb.paste(CASES[name]["script"])
    expected = values(f, inputs := f.example_inputs())
    for text in (CASES[name]["script"] + "\n" + CASES[name]["log"], str(f.ir()), f.export("cpp")):
        read = wb.paste(text)
        assert not read.stopped
        np.testing.assert_equal(values(read, inputs), expected)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ANSWERED])
def test_what_cannot_be_done_in_place_is_refused(name):
    assert wb.paste(CASES[name]["script"]).stopped.kind == "cannot-alias"


def test_nvfuser_guards_an_update_against_a_broadcast_but_not_against_a_permutation():
    def problems(name):
        kernel = wb.paste(CASES[name]["script"] + "\n" + CASES[name]["log"]).kernel()
        return [problem.kind for problem in kernel.problems]

    assert (problems("in_place_bcast"), problems("in_place_perm")) == ([], ["in-place-race"])


@pytest.mark.parametrize("name", ["fill", "topk", "uniform"])
def test_an_exported_script_defines_the_scalars_that_the_bindings_take_no_number_for(name):
    assert "fd.define_scalar(" in wb.paste(CASES[name]["script"]).export("nvfuser_direct")
