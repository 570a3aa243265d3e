"""`verify` names each way in which a faulty step could break a state."""

from dataclasses import replace

import pytest

import workbench as wb
from workbench.analysis.verify import InvalidState, verify
from workbench.arith.dtypes import DType
from workbench.ir.op import Mapped
from workbench.ir.step import Step
from workbench.ir.tensor import AttachPoint, ComputedAt, Inlined, Root


@pytest.fixture
def f():
    """x, then t = -x with its rows split twice, then s = sum(t), then y = exp(s)."""
    f = wb.Fusion()
    t = wb.neg(f.input("x", (8, 16)), name="t").split(1, 4).split(1, 2)
    f.output(wb.exp(wb.sum(t, [1], name="s"), name="y"))
    return f


def reading_at(tensor, *indices):
    [load] = tensor.op.loads
    return replace(tensor, op=replace(tensor.op, values=(replace(load, indices=indices),)))


BROKEN_TENSORS = [
    ("t", lambda t: t.with_domains(loop=t.loop[1:]), "loop domain does not cover"),
    ("t", lambda t: t.with_domains(loop=(*t.loop, t.root[1])), "loop domain does not cover"),
    ("t", lambda t: t.with_domains(logical=t.logical * 2), "logical domain does not cover"),
    ("t", lambda t: t.with_domains(allocation=t.loop[:-1]), "allocation domain does not cover"),
    ("t", lambda t: t.with_domains(noncontiguous=frozenset(t.loop[-1:])), "contiguity flag"),
    ("t", lambda t: t.with_domains(transforms=t.transforms[::-1]), "before they are made"),
    ("t", lambda t: t.with_domains(transforms=(), loop=t.root), "not those of its root and its transforms"),
    ("t", lambda t: replace(t, dtype=DType.INT32), "value of type int32"),
    ("t", lambda t: reading_at(t, Mapped(0)), "reads x with the wrong rank"),
    ("t", lambda t: reading_at(t, Mapped(0), Mapped(2)), "beyond its root domain"),
    ("s", lambda s: replace(s, op=replace(s.op, reducer=None)), "has no reducer"),
    ("t", lambda t: replace(t, location=Inlined(5)), "more loops than it has"),
    ("s", lambda s: replace(s, location=Inlined(0, compute_with=2)), "shares a reduction loop"),
    ("x", lambda x: replace(x, location=Inlined(1)), "it is an input"),
    ("t", lambda t: t.with_placement(AttachPoint(t.id, 1)), "a loop that no other tensor has"),
    ("t", lambda t: t.with_placement(AttachPoint(t.consumers[0], 3)), "a loop that no other tensor has"),
]


@pytest.mark.parametrize(("name", "damage", "fault"), BROKEN_TENSORS)
def test_a_broken_tensor_is_named_with_its_fault(f, name, damage, fault):
    verify(f._state)
    broken = f._state.with_tensors(damage(f[name]._ir))
    for since in (None, f._state):
        with pytest.raises(InvalidState, match=f"{name}: .*{fault}"):
            verify(broken, since)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"name": "other"}, "other: the state knows it by another name"),
        ({"consumers": ()}, "s: a producer is gone, or does not list it"),
        ({"consumers": (2, 3)}, "t: it lists a consumer that does not read it"),
        ({"location": ComputedAt(AttachPoint(2, 1))}, "t: the state's set of attached stages"),
    ],
)
def test_a_change_that_bypasses_with_tensors_leaves_the_indices_stale(f, changes, fault):
    state, t = f._state, f["t"]._ir
    broken = replace(state, tensors=state.tensors.put(t.id, replace(t, **changes)))
    with pytest.raises(InvalidState, match=fault):
        verify(broken, since=state)


def test_two_tensors_cannot_share_an_axis(f):
    broken = f._state.with_tensors(replace(f["t"]._ir, domains=f["x"]._ir.domains))
    for since in (None, f._state):
        with pytest.raises(InvalidState, match="axis 0 is not unique"):
            verify(broken, since)


def test_an_output_must_exist(f):
    with pytest.raises(InvalidState, match="output 9 is not a tensor"):
        verify(replace(f._state, outputs=(9,)))


def test_the_tests_verify_each_step(f):
    class LoseLoops(Step):
        def apply(self, state):
            return state.with_tensors(state.named("t").with_domains(loop=()))

    with pytest.raises(InvalidState, match="t: its loop domain"):
        f.apply(LoseLoops())


def test_a_tensor_has_one_location(f):
    attached = f["t"]._ir.with_inlining(1, 0).with_placement(AttachPoint(2, 1))
    assert (attached.inline_position, attached.is_inlined) == (0, False)
    assert attached.with_placement(None).location == Root()
