"""The source as people read it: the kernel first, with names and comments that come from the fusion."""

import ast
import re

import numpy as np
import pytest

import workbench as wb
from support.kernels import flat_threads, spread
from support.rope import rope
from workbench.backends.cuda.prelude import MODULE_NAMES


def kernel_text(f):
    source = f.kernel().source
    return source[source.index("def kernel") : source.index("def launch")]


def test_the_kernel_comes_first_and_a_notebook_folds_the_helpers():
    source = rope("bfloat16", True).kernel().source
    assert re.findall(r"^def (\w+)", source, re.MULTILINE)[:3] == ["kernel", "launch", "index"]
    shown, folded = source._repr_html_().split("<details>")
    assert ("def launch" in shown, "def index" in shown, "def index" in folded) == (True, False, True)
    assert "&lt; 8" in shown


def test_no_variable_is_only_a_number_and_each_stage_says_its_op():
    text = kernel_text(rope("bfloat16", False))
    names = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}
    assert not [name for name in names if re.fullmatch(r"[a-z]\d+", name)]
    assert {"x", "cos", "sin", "out", "cos_local", "out_local"} <= names
    assert {"broadcast", "mul", "add", "cast"} <= set(re.findall(r"# (\w+) \(t\d+\)", text))


def test_loops_are_called_after_their_axes():
    f = wb.Fusion()
    f.output(wb.neg(f.input("x", (4, 16)))).split(1, 4).split(1, 2).split(3, 2)
    loops = re.findall(r"for (\w+) in", kernel_text(f))
    assert loops == ["row", "col_outer", "col_middle", "col_middle_2", "col_inner"]


def test_a_pasted_halide_loop_keeps_its_name():
    text = """
        ImageParam in(Float(32), 1); Func f; Var x, xo, xi;
        f(x) = in(x) + 1;
        f.split(x, xo, xi, 4);
        f.realize({16});"""
    assert re.findall(r"for (\w+) in", kernel_text(wb.paste(text))) == ["xo", "xi"]


def test_launch_keeps_the_names_of_the_loop_nest():
    f = wb.Fusion()
    f.output(wb.neg(f.input("cos", [4])))
    assert "def kernel(cos, out):" in f.kernel().source
    assert "def launch(t_cos, t1, stream=0):" in f.kernel().source


def test_no_tensor_can_hide_a_name_of_the_module():
    f = wb.Fusion()
    total = f.input("x", [4])
    for name in sorted(MODULE_NAMES):
        total = wb.neg(total, name=name)
    f.output(total)
    flat_threads(f, 4)
    names = [node for node in ast.walk(ast.parse(kernel_text(f))) if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    assert len(assigned) >= len(MODULE_NAMES)
    assert assigned.isdisjoint(MODULE_NAMES)


@pytest.mark.numba_cuda
def test_users_names_never_collide_with_made_up_ones():
    f = wb.Fusion()
    total = wb.cast(f.input("x", [60], "bfloat16") * f.scalar("half"), "float32")
    names = ["out", "element", "x_index", "x_float32", "i_inner", "select", "load_pair", "range", "a # b"]
    for name in names:
        total = wb.add(total, 1, name=name)
    out = f.output(wb.cast(total, "bfloat16"))
    out.cache_before()
    spread(f, out.split(0, 4).split(0, 2), "TIDx", "Unroll", inline=False)
    out.parallelize(2, "Vectorize")
    f.inline_most()
    assert "in pairs" in kernel_text(f)
    x = np.arange(60).astype(f.example_inputs()[0].dtype)
    np.testing.assert_array_equal(f.run(x, 2.0, backend="simulator")[0], np.arange(60) * 2 + len(names))
