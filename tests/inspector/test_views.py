"""The inspector's views say what the public API does, and change nothing."""

import pytest

import workbench as wb
from workbench import inspector


@pytest.fixture
def f():
    """Step 5 splits, and step 6 merges in its place on another branch."""
    f = wb.Fusion()
    y = f.output(wb.neg(wb.exp(f.input("x", (4, 6)), name="t"), name="y")).split(1, 2)
    f.undo()
    y.merge(0)
    return f


def test_the_history_lists_the_present_branch_and_the_others(f):
    history = inspector.HistoryView(f)
    assert history.branch() == [0, 1, 2, 3, 4, 6]
    assert [history.code(step) for step in (5, 6)] == ["y.split(1, 2)", "y.merge(0)"]
    assert (history.steps()[-1].others, history.alternative(6)) == ({5: 5}, 5)


def test_a_state_stays_as_it_was_when_the_fusion_moves_on(f):
    merged, split = inspector.StateView(f), inspector.StateView(f, 5)
    f.goto(0)
    assert [[loop.extent for loop in state[2].loops] for state in (merged, split)] == [
        ["24"],
        ["4", "3", "2"],
    ]
    assert merged.differing(split) == [2]


def test_looking_takes_no_step_and_calls_no_listener(f):
    history, state, heard = inspector.HistoryView(f), inspector.StateView(f), []
    before, unsubscribe = history.dumps(), history.subscribe(lambda: heard.append(f.step))
    assert not state.preview(lambda fork: fork.inline_most()).is_empty
    assert inspector.explain(state, 1, None, None, "exact")
    assert inspector.facts(state, 1)
    assert inspector.KernelView(f).passes()["nest"]["text"] == f.kernel().loop_nest
    assert len(inspector.picture_parts(f, inspector.Look())["cards"]) == 3
    assert (history.dumps(), heard) == (before, [])
    f.undo()
    unsubscribe()
    f.undo()
    assert heard == [4]
