"""Exports to Halide and TVM, pasted back. tests/compilers runs them in the real compilers."""

import ast

import numpy as np
import pytest

import workbench as wb

FORMS = ["halide", "tvm"]


def product():
    f = wb.Fusion()
    a, b, k = f.input("a", (12, 8)), f.input("b", (8, 10)), wb.reduce_axis(8)
    twice = wb.compute((12, 8), lambda i, j: a[i, j] * 2, name="twice")
    f.output(wb.compute((12, 10), lambda i, j: wb.sum(twice[i, k] * b[k, j], k), name="c"))
    return f


def loops(tensor):
    return [(axis.extent, axis.name.rstrip("0123456789")) for axis in tensor.loop_domain]


@pytest.mark.parametrize("form", FORMS)
def test_a_schedule_pastes_back_with_its_loops_and_its_placement(form):
    f = product()
    f["c"].tile([0, 1], [4, 3]).fuse(0, 1).parallelize(0, "BIDx").reorder({3: 1}).parallelize(3, "Vectorize")
    f["twice"].compute_at(f["c"], 1).split(1, 4).parallelize(2, "Unroll")

    g = wb.paste(f.export(form))
    assert g.stopped is None
    assert [loops(g[name]) for name in ("c", "twice")] == [loops(f[name]) for name in ("c", "twice")]
    assert g["twice"].region().shape == (4, 8)
    a, b = f.example_inputs()
    np.testing.assert_allclose(g.run(a, b, backend="reference")[0], 2 * a @ b, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
def test_the_compiler_is_left_to_inline(form):
    f = product()
    f["twice"].compute_inline()
    assert [facts.name for facts in wb.paste(f.export(form)).inlined()] == ["twice"]


def test_halides_tails_are_kept():
    f = product()
    f["twice"].split(0, 5, tail="predicate_loads")
    assert "5, hl.TailStrategy.PredicateLoads)" in f.export("halide")


@pytest.mark.parametrize(
    ("form", "step", "named"),
    [
        ("tvm", lambda f: f["c"].split(0, 5, tail="shift_inwards"), r"c\.split\(0, 5"),
        ("tvm", lambda f: f["twice"].compute_at(f["c"], 1).store_root(), r"twice\.store_root"),
        ("tvm", lambda f: f.output(wb.erfc(f["c"], name="e")), r"wb\.erfc"),
        ("tvm", lambda f: f["a"].set_device_mesh([0, 1]), r"a\.set_device_mesh"),
        ("halide", lambda f: f["a"].parallelize(0, "DIDx"), r"a\.parallelize\(0, 'DIDx'"),
        ("tvm", lambda f: f.output(wb.dropout(f["c"], 0.5)[0]), r"wb\.dropout.*random numbers"),
        ("tvm", lambda f: f.output(wb.cast(f["c"], "float8_e4m3fn")), r"wb\.cast.*8-bit floats"),
        ("tvm", lambda f: f.input("small", (4,), "float8_e5m2"), r"f\.input.*8-bit floats"),
        ("halide", lambda f: f.output(wb.cumsum(f["c"], 1)), r"wb\.scan"),
        ("tvm", lambda f: f.alias_output(-f["a"], f["a"]), r"f\.alias_output"),
        ("halide", lambda f: f["c"].parallelize(0, "Unswitch"), r"c\.parallelize\(0, 'Unswitch'"),
        ("halide", lambda f: f["twice"].compute_at(f["c"], 1).split(1, 2, False), r"twice\.split\(1, 2"),
        ("halide", lambda f: f["c"].set_allocation_order([1, 0, 2]), r"c\.set_allocation_order"),
    ],
)
def test_a_step_that_cannot_be_expressed_is_refused_by_name(form, step, named):
    step(f := product())
    f["c"].reorder({1: 2})
    with pytest.raises(wb.Error, match=f"cannot express `[^`]*{named}") as refusal:
        f.export(form)
    assert refusal.value.diagnostic.kind == "cannot-export"


@pytest.mark.parametrize("form", FORMS)
def test_what_is_left_out_is_said_in_a_comment(form):
    f = wb.Fusion()
    x = f.input("x", ("N", 8))
    t = wb.exp(x, name="t").set_memory("shared")
    f.group_reductions([f.output(wb.sum(t, [1], name="total")), f.output(wb.max(t, [1], name="top"))])
    f.require_sizes(x.shape[0] > 1)
    said = " ".join(line[2:] for line in f.export(form).splitlines() if line.startswith("#"))
    assert "cannot group reductions, so total and top" in said
    assert "require_sizes: 1 < N" in said
    assert ("instead of shared" in said) == (form == "halide")


@pytest.mark.parametrize("form", FORMS)
def test_names_stay_names(form):
    f = wb.Fusion()
    x = f.input('x"); import os; ("', ("N",))
    f.output(wb.exp(wb.neg(x, name="i0"), name="lambda"))
    code = f.export(form)
    imported = [
        alias.name
        for node in ast.walk(ast.parse(code))
        if isinstance(node, ast.Import)
        for alias in node.names
    ]
    assert "os" not in imported
    np.testing.assert_allclose(wb.paste(code).run(*(xs := f.example_inputs()))[0], np.exp(-xs[0]), rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_name_in_a_comment_cannot_declare_an_encoding(form):
    f = wb.Fusion()
    f.output(-f.input("x", ("coding: utf-7 +AAo-value",)))
    code = f.export(form)
    assert "+AAo-value" in code
    assert ast.dump(ast.parse(code.encode())) == ast.dump(ast.parse(code))


def test_a_selection_leaves_the_rest_out():
    f = product()
    assert [tensor.name for tensor in wb.paste(f.export("halide", [f["twice"]])).outputs] == ["twice"]
