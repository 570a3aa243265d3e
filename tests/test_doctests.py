"""The examples in docstrings run. Each may use `wb`, `np` and the parser of loop nests with no import."""

import doctest
import importlib

import numpy as np
import pytest

import workbench as wb
from support.nests import parse_kernel, parse_nest, print_nest
from support.paths import ROOT
from workbench.ir.step import STEP_TYPES

SOURCES = sorted(path for path in (ROOT / "workbench").rglob("*.py") if ">>> " in path.read_text("utf-8"))
NAMES = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in SOURCES)
MODULES = [name.removesuffix(".__init__") for name in NAMES]
PREDEFINED = {"wb": wb, "np": np} | {each.__name__: each for each in (parse_kernel, parse_nest, print_nest)}


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_give_what_they_show(name):
    module, flags = importlib.import_module(name), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, extraglobs=PREDEFINED, optionflags=flags).failed == 0


def test_each_step_that_defines_or_schedules_has_an_example():
    folders = tuple(f"workbench.schedule.{name}." for name in ("primitives", "rewrites", "policies"))
    steps = [step for step in STEP_TYPES.values() if step.__module__.startswith(folders)]
    assert [step.__name__ for step in steps if ">>> " not in step.__doc__] == []
