"""Python's handlers against protocol.py. The values are checked in every test, by conftest.py."""

import inspect

import pytest

from support.protocol import SHAPES, declarations, messages, mismatches
from workbench_widgets import protocol


@pytest.mark.parametrize(
    ("kind", "table"),
    [
        (protocol.Actions, "_actions"),
        (protocol.StageActions, "_stage_actions"),
        (protocol.Questions, "_questions"),
    ],
)
def test_each_message_has_a_handler_that_takes_its_details(bench, kind, table):
    handlers = getattr(bench, table)()
    assert handlers.keys() - {"stage"} == messages(kind).keys()
    for name, (keys, _) in messages(kind).items():
        signature = inspect.signature(handlers[name])
        signature.bind(**keys)
        signature.bind(**{key: None for key, (_, is_required) in keys.items() if is_required})


def test_a_value_that_strays_from_the_protocol_is_noticed(bench):
    def found(**changes):
        return list(mismatches(bench._view.selection | changes, SHAPES["selection"], "selection"))

    assert found() == []
    assert found(axis="3") == ["selection.axis is '3', where protocol.py has number"]
    assert found(loop=3) == ["selection.loop is not in protocol.py"]
    assert found(tensors=[(1,)]) == ["selection.tensors[] is (1,), where protocol.py has [number, string]"]
    assert "now.id is missing" in mismatches({}, SHAPES["now"], "now")


def test_the_declarations_say_which_details_may_be_left_out():
    assert "select: { tensor: number | null; axis?: number | null }" in declarations()
