"""Scripts for the direct bindings that ask about their IR. Each assertion in them holds in nvFuser 0.2.36."""

import pytest

import workbench as wb
from workbench.frontend.nvfuser.python.library import LIBRARY

IMPORTS = """
import torch
from nvfuser_direct import FusionDefinition, IdMappingMode, ParallelType, idm
from nvfuser_direct import Merge, ReshapeOp, Split, TensorView
"""
TRANSFORMS = """
with FusionDefinition() as fd:
    x = fd.define_tensor([6, 4])
    y = fd.ops.reshape(x, [24])
    fd.add_output(y)
    y.split(0, 8)
    split = y.axis(1).definition()
    merge = split.input(0).definition()
    assert type(split) is Split and isinstance(merge, Merge) and not isinstance(merge, (Split, TensorView))
    assert type(y.definition()) is ReshapeOp and isinstance(x, TensorView)
    assert [split.outer(), split.inner()] == y.get_loop_domain()
    assert [merge.outer(), merge.inner()] == y.get_root_domain()
    assert y.get_root_domain()[1].uses()[0].output(0) == y.get_logical_domain()[0]
    assert x.axis(0).definition() is None
"""
GRAPH = """
with FusionDefinition() as fd:
    a, b = fd.define_tensor([-1, -1]), fd.define_tensor([-1, -1])
    p, q = fd.ops.neg(a), fd.ops.exp(b)
    for t in (p, q):
        fd.add_output(t)
        t.merge(0, 1)
    model = idm.IdModel(fd.fusion)
    graph = model.maybe_build_graph(IdMappingMode.exact)
    assert graph.disjoint_val_sets().strict_are_mapped(a.axis(0), p.get_logical_domain()[0])
    graph.map_vals(a.axis(0), b.axis(0))
    assert not graph.disjoint_val_sets().strict_are_mapped(p.axis(0), q.axis(0))
    graph.map_vals(a.axis(1), b.axis(1))
    assert graph.disjoint_val_sets().strict_are_mapped(p.axis(0), q.axis(0))
"""
BOUNDED = """
with FusionDefinition() as fd:
    x, w = fd.define_tensor([-1]), fd.define_tensor([-1])
    first, beside = fd.ops.neg(x), fd.ops.exp(w)
    second = fd.ops.sin(first)
    third = fd.ops.add(second, beside)
    last = fd.ops.cos(third)
    fd.add_output(last)
    third.split(0, 32)
    third.axis(1).parallelize(ParallelType.block_x)
    fd.sched.bounded_transform_backward(third, -1, [first], propagate_parallel_type=True)
    assert [len(t.get_loop_domain()) for t in (first, second, beside, last)] == [1, 2, 1, 1]
    fd.sched.bounded_transform_backward(third, -1, [x, first])
    assert [len(t.get_loop_domain()) for t in (x, first, beside)] == [1, 1, 1]
    fd.sched.bounded_transform_backward(third, -1, [])
    assert [len(t.get_loop_domain()) for t in (w, first, beside, last)] == [1, 2, 2, 1]
"""
TWO_FUSIONS = """
with FusionDefinition() as one:
    x = one.define_tensor([8])
    one.add_output(one.ops.neg(x))
with FusionDefinition() as two:
    y = two.ops.exp(before := two.ops.neg(two.define_tensor([64])))
    two.add_output(y)
    y.split(0, 4)
    y.get_loop_domain()[1].parallelize(ParallelType.block_x)
    one.sched.transform_like(y)
"""


@pytest.mark.parametrize("script", [TRANSFORMS, GRAPH, BOUNDED], ids=["transforms", "graph", "bounded"])
def test_the_answers_are_nvfusers(script):
    f = wb.paste(IMPORTS + script)
    assert f.stopped is None
    assert [each.holds for each in f.assertions] == [True] * script.count("assert ")


def test_a_bounded_propagation_copies_parallel_types_only_if_asked():
    f = wb.paste(BOUNDED)
    assert "threadIdx.x" in repr(f["second"])
    assert "threadIdx.x" not in repr(f["first"]) + repr(f["beside"])


def test_steps_go_to_the_fusion_of_their_tensor():
    first, second = (wb.paste(TWO_FUSIONS, pick=pick) for pick in (0, 1))
    assert (first.stopped, second.stopped) == (None, None)
    assert "{4}" in repr(second["before"])


def test_a_tensor_that_may_be_of_either_fusion_stops_the_paste():
    assert wb.paste(TWO_FUSIONS + "    [x, y][y.index].split(0, 2)\n").stopped.line == 11


def test_a_test_has_only_its_own_assertions():
    body = "    with FusionDefinition() as fd:\n        fd.add_output(fd.ops.neg(fd.define_tensor([8])))\n"
    text = f"def test_a():\n{body}    assert 1 < 2\ndef test_b():\n{body}    assert 2 < 1\n"
    assert [[each.holds for each in wb.paste(text, pick=n).assertions] for n in (0, 1)] == [[True], [False]]


def test_a_kernel_executor_gives_the_example_inputs():
    text = """
other = [torch.randn(2, 2)]
with FusionDefinition() as fd:
    fd.add_output(fd.ops.neg(fd.define_tensor([-1, -1])))
KernelExecutor().compile(fd.fusion, [torch.randn(3, 5)])
"""
    assert wb.paste(text).example_inputs()[0].shape == (3, 5)


@pytest.mark.parametrize(
    "device", ["device", "torch.device(name)", "'cuda' if torch.cuda.is_available() else 'cpu'"]
)
def test_moving_an_array_to_an_unknown_device_keeps_its_type(device):
    text = f"on = {device}\nt = torch.randn(3).half().to(on)\nfd.add_output(fd.ops.set(fd.from_pytorch(t)))"
    assert wb.paste(text).example_inputs()[0].dtype == "float16"


AUTOMATIC = """with FusionDefinition() as fd:
    y = fd.ops.neg(fd.define_tensor([8]))
    fd.add_output(y)
    is_able, why = schedule.can_schedule(fd.fusion, SchedulerType.pointwise, inputs)
    assert is_able
    parameters = schedule.compute_heuristics(fd.fusion, SchedulerType.pointwise, inputs)
    schedule.schedule(fd.fusion, SchedulerType.pointwise, parameters)
"""


def test_nvfusers_schedulers_are_listed_as_not_run():
    f = wb.paste(AUTOMATIC + "fd.manual_execute([torch.randn(8)], parameters)")
    assert (f.stopped, [each.holds for each in f.assertions]) == (None, [None])
    assert [each.line for each in f.skipped if "does not run" in each.reason] == [4, 6, 7]


@pytest.mark.parametrize("call", ["y.split(0, 2)", "assert len(y.get_loop_domain()) == 3"])
def test_a_call_that_needs_nvfusers_schedule_stops_the_paste(call):
    stopped = wb.paste(f"{AUTOMATIC}    {call}").stopped
    assert (stopped.line, "from line 7" in stopped.message) == (8, True)


def test_each_binding_names_a_call_that_the_cpp_reader_has():
    assert [name for name, overloads in LIBRARY.overloads.items() if not overloads] == []


def test_a_print_that_a_test_expects_is_no_log():
    text = AUTOMATIC + 'wanted = """\n===== Pointwise Parameters ========\nTag: Pointwise heuristics\n"""\n'
    f = wb.paste(text + "assert 'Tag' in wanted\nfd.manual_execute([torch.randn(8)])")
    assert (f.stopped, f.log, f.assertions[-1].line, f.assertions[-1].holds) == (None, None, 12, None)
