import io

import pandas as pd
import pytest
from matplotlib.text import Text

import workbench as wb
from support.tiled import scaled
from workbench.measure.timings import as_table

ODD = [r"$\nothing$ <b>'q\"", "_first", "long " * 40 + "end"]


def rows(names, **columns):
    common = {"shapes": "[8]", "device": "a card", "correct": True, "spread_ms": 0.1, "copy_share": 0.5}
    timed = [
        {
            "schedule": name,
            "median_ms": 1.0 + n,
            "gb_per_s": 50 / (1 + n),
            "gflop_per_s": 100 / (1 + n),
            **common,
        }
        for n, name in enumerate(names)
    ]
    table = as_table([*timed, {"schedule": "refused", "shapes": "[8]", "problem": r"It costs $\1$."}])
    return pd.concat([pd.DataFrame(columns), table], axis=1)


def shown(chart):
    assert chart._repr_png_().startswith(b"\x89PNG")
    return " ".join(text.get_text() for text in chart.findobj(Text)).replace("\\$", "$").replace("\n", " ")


@pytest.mark.parametrize("kind", ["bars", "heatmap", "roofline"])
def test_odd_names_stay_text(kind):
    words = shown(wb.plot(rows(ODD), kind, peak_gflop_per_s=1000))
    assert all(part in words for part in ["$\\nothing$", "_first", "end", "a card"])


def test_bars_have_the_values_and_say_why_one_is_missing_even_from_a_csv_file():
    chart = wb.plot(pd.read_csv(io.StringIO(rows("ab").to_csv(index=False))).set_index("schedule"))
    assert [bar.get_width() for bar in chart.axes[0].patches] == [1, 2, 0]
    assert r"It costs $\1$." in shown(chart)


def test_a_heat_map_lays_out_the_parameters_that_vary():
    table = rows("abc", same=[0] * 4, tile=[16, 16, 128, 128], vector=[1, 4, 1, 4])
    [axes, _] = wb.plot(table, "heatmap").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("tile", "vector")
    assert axes.images[0].get_array().tolist() == [[1, 3], [2, None]]
    assert wb.plot(table, "heatmap", x="vector").axes[0].images[0].get_array().tolist() == [[1, 2], [3, None]]


def test_a_roofline_bends_where_the_copy_meets_the_peak():
    flat, slope, point, *_ = wb.plot(rows("a"), "roofline", peak_gflop_per_s=1000).axes[0].lines
    assert flat.get_xydata()[0].tolist() == slope.get_xydata()[-1].tolist() == [10, 1000]
    assert point.get_xydata().tolist() == [[2, 100]]


def test_a_roofline_measures_the_peak_of_this_machine(brief_timings):
    assert "float32 peak" in shown(wb.plot(scaled().time(), "roofline"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kind": "pie"}, "no plot 'pie'"),
        ({"table": rows("a")[:0]}, "with rows"),
        ({"value": "speed"}, "no column 'speed'"),
        ({"value": "device"}, "does not hold numbers"),
        ({"kind": "heatmap", "x": "shapes", "y": "device"}, "Several rows"),
        ({"kind": "roofline"}, "cannot be measured on this machine"),
        ({"kind": "roofline", "table": rows("")}, "this table has none"),
    ],
)
def test_what_cannot_be_drawn_is_refused(options, words):
    with pytest.raises(wb.Error, match=words):
        wb.plot(**{"table": rows("ab"), **options})
