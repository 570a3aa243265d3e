import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from support.lab import tour_cells

TEST = tour_cells()[1].partition("\n")[2]


@pytest.fixture
def shell(tmp_path):
    made = InteractiveShell.instance(ipython_dir=str(tmp_path))
    made.run_line_magic("load_ext", "workbench")
    yield made
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(("line", "name"), [("", "f"), ("mine", "mine")])
def test_the_magic_binds_the_fusion_and_its_workbench(shell, line, name):
    shown = shell.run_cell_magic("repro", line, TEST)
    assert shown is shell.user_ns[f"{name}_bench"]
    assert shown.fusion is shell.user_ns[name]
    assert shown.fusion["scale"].inline_position == 0


def test_options_go_to_paste(shell):
    shell.run_cell_magic("repro", "g inlining=consumer_aware ROWS=5", TEST.replace("600", "ROWS"))
    g = shell.user_ns["g"]
    assert (g["scale"].inline_position, g["x"].shape) == (3, (5, 1000))


@pytest.mark.parametrize("line", ["2x", "class", "f g", "f pick=", "f inlining=best", "f text=1", "f pick=9"])
def test_a_bad_line_is_refused_and_binds_nothing(shell, line):
    shell.user_ns["f"] = "mine"
    with pytest.raises(UsageError):
        shell.run_cell_magic("repro", line, TEST)
    assert shell.user_ns["f"] == "mine"
