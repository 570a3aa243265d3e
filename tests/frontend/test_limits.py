"""The manual lists the limits that the readers keep to."""

import re
from pathlib import Path

import workbench as wb


def test_the_manual_has_each_limit_with_its_value():
    page = (Path(__file__).parents[2] / "docs/reference/pasting.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", page, re.MULTILINE)
    assert {name: int(value.replace(",", "")) for name, value in rows} == wb.paste_limits()
