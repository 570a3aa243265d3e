"""The course's lessons and their exercises, found from the notebooks."""

import ast
import importlib
import re

import workbench as wb
from support.notebooks import FOLDER, read

LESSONS = {path.stem[3:]: read(path) for path in sorted(FOLDER.glob("*.ipynb")) if "tour" not in path.stem}


def sources(notebook, kind):
    return [cell.source for cell in notebook.cells if cell.cell_type == kind]


def modules(lesson):
    """The modules of exercises that a lesson imports, by the names that it gives them."""
    lines = re.findall(r"^from exercises import .*", "\n".join(sources(LESSONS[lesson], "code")), re.M)
    return {
        alias.asname or alias.name: alias.name for line in lines for alias in ast.parse(line).body[0].names
    }


def exercises(module):
    found = vars(importlib.import_module(f"exercises.{module}")).items()
    return {name: value for name, value in found if isinstance(value, wb.Exercise)}


EXERCISES = {
    f"{path.stem}.{name}": exercise
    for path in sorted((FOLDER / "exercises").glob("[a-z]*.py"))
    for name, exercise in exercises(path.stem).items()
}
