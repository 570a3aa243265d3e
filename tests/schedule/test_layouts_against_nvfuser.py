"""Hand-set domains and swizzles, against what nvFuser 0.2.36 made of the same C++."""

import gzip
import json

import pytest

import workbench as wb
from support.layout_cases import ANSWERS, CASES, SHARED
from support.pasting import pasted

ROWS = {row["name"]: row for row in map(json.loads, gzip.decompress(ANSWERS.read_bytes()).splitlines())}
ONLY_NVFUSER_ACCEPTS = {"commit an indivisible split"}  # its output has elements that are never written
ONLY_NVFUSER_REFUSES = {"a cyclic shift", "loops over a clone"}  # it cannot index these
LOWERED = [name for name, row in ROWS.items() if "refused" not in row and name not in ONLY_NVFUSER_ACCEPTS]


def domains(text):
    return text.partition("TransformPrinter")[2].split()


def test_every_case_has_an_answer():
    assert list(ROWS) == list(CASES)


@pytest.mark.parametrize("name", sorted(ROWS.keys() - LOWERED))
def test_what_nvfuser_refuses_is_refused_at_the_same_stage(name):
    f = wb.paste(CASES[name])
    if ROWS[name].get("refused") == "ir" or name in ONLY_NVFUSER_ACCEPTS:
        assert f.stopped.line == CASES[name].count("\n")
    else:
        assert (f.stopped, f.check(backend="simulator").ok) == (None, name in ONLY_NVFUSER_REFUSES)


@pytest.mark.parametrize("name", LOWERED)
def test_the_domains_addresses_and_conflicts_are_those_of_nvfuser(name):
    row, f = ROWS[name], pasted(CASES[name])
    logged = pasted(f"{row['ir']}\n{row['cuda']}")
    assert domains(logged.ir(transforms=True)) == domains(row["ir"])
    for ours, theirs in zip(f.tensors, logged.tensors, strict=True):
        if ours.allocation_domain != ours.logical_domain:
            assert f.addresses(ours).array.tolist() == logged.addresses(theirs).array.tolist()
    assert logged.check(kernel="nvfuser").ok  # which reads its outputs at the workbench's addresses

    if SHARED in CASES[name] and not any("nvFuser 0.2.36 would" in note for note in f.kernel().notes):
        conflicts = f.bank_conflicts().query("ways > 1").itertuples()
        assert " ".join(f"{each.access} {each.ways}" for each in conflicts) == row["banks"]


def test_a_note_says_where_nvfuser_ignores_an_allocation_domain():
    f = pasted(CASES["padded rows"])
    assert (ROWS["padded rows"]["banks"], list(f.bank_conflicts().ways)) == ("read 32", [1, 1])
    assert "would lay it out by its loop domain" in f.kernel().notes[0]
    assert not pasted(CASES["a swizzled tile"]).kernel().notes
