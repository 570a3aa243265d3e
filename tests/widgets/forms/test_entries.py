"""What forms say of an empty field, and what they record and show again."""

import pytest

import workbench as wb
from support.driving import ask, build, edit, notices, select, send, submit
from workbench_widgets.forms import build as build_forms
from workbench_widgets.forms import schedule
from workbench_widgets.forms.fields import REQUIRED

TYPED = ("value", "word", "list", "words", "pairs", "formula", "position")


@pytest.fixture
def f():
    f = wb.Fusion()
    f.output(wb.neg(wb.exp(f.input("x", ("M", "N")), name="t"), name="y"))
    return f


def test_each_field_that_must_be_filled_in_is_named(f):
    forms = [*build_forms.FORMS.values(), *schedule.FORMS.values()]
    fields = [x for form in forms for x in form.fields if x.kind in TYPED and x.default is REQUIRED]
    for field in (field for field in fields if field.name != "shape"):
        with pytest.raises(wb.Error, match=f"Fill in the field {field.name}"):
            field.read(f, " ")


def test_a_notice_names_the_field(bench):
    submit(bench, "split", factor="")
    assert notices(bench) == ["Fill in the field factor."]
    submit(bench, "split", factor="4 +")
    assert notices(bench)[0].startswith("In the field factor: Cannot read")
    build(bench, "add", x="x", y={"number": ""})
    assert notices(bench) == ["Fill in the field y."]


@pytest.mark.parametrize(
    "factor",
    [
        "NamedScalar::getParallelDim(ParallelType::TIDx)",
        "ceilDiv(x->axis(1)->extent(), IrBuilder::create<Val>(4L))",
        "div(x->axis(1)->extent(), IrBuilder::create<Val>(4L))",
        "mod(x->axis(1)->extent(), x->axis(0)->extent())",
    ],
)
def test_the_editor_reads_its_own_symbolic_factor(factor):
    text = "auto x = makeSymbolicTensor(2); fusion.addInput(x); auto y = neg(x); fusion.addOutput(y);"
    bench = wb.paste(f"{text} y->split(0, {factor});").explore()
    f = bench.fusion
    before = f.describe()
    edit(bench, 4, factor=f"({ask(bench, 'editor', step=4)['values']['factor']})")
    assert (notices(bench), f.describe()) == ([], before)
    assert f.step != 4


@pytest.mark.parametrize("loop", [None, 0])
def test_propagation_takes_in_the_loops_that_an_earlier_edit_adds(bench, f, loop):
    select(bench, "y", 1)
    submit(bench, "reorder")
    first = f.step
    select(bench, "y", 1)
    submit(bench, "split")
    f["y"].parallelize(2, "TIDx")
    select(bench, "y", loop)
    for form in ("propagate", "parallelize_like"):
        submit(bench, form)
        assert ask(bench, "editor", step=f.step)["values"]["position"] == -1
    values = {"axis": 0, "factor": "2", "inner": True, "tail": "guard"}
    send(bench, "change", step=first, form="split", tensor=f["y"]._id, values=values)
    assert notices(bench) == []
    assert [axis.parallel_type for axis in f["t"].loop_domain] == ["Serial", "Serial", "TIDx", "Serial"]
