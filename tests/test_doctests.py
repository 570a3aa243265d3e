"""The examples in docstrings run. Each may use `wb` and `np` without importing them."""

import doctest
import importlib

import numpy as np
import pytest

import workbench as wb
from support.paths import ROOT

SOURCES = sorted(path for path in (ROOT / "workbench").rglob("*.py") if ">>> " in path.read_text("utf-8"))
NAMES = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in SOURCES)
MODULES = [name.removesuffix(".__init__") for name in NAMES]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_give_what_they_show(name):
    module, flags = importlib.import_module(name), doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, extraglobs={"wb": wb, "np": np}, optionflags=flags).failed == 0
