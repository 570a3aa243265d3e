"""Write a fusion out in one of its forms, and read it back."""

from pathlib import Path
from tempfile import TemporaryDirectory

import workbench as wb
from support.pasting import pasted


def built_by(code):
    """The fusion that exported Python builds."""
    exec(code, names := {})
    return names["f"]


def read_back(f, form, **options):
    """`form` is "saved", "ir" or a form of `f.export`, which is given the `options`."""
    if form == "saved":
        with TemporaryDirectory() as folder:
            f.save(path := Path(folder) / "a.fusion.json")
            return wb.load(path)
    if form == "python":
        return built_by(f.export(form, **options))
    return pasted(f.ir(transforms=True) if form == "ir" else f.export(form, **options))


def saved_and_exported(f):
    """The fusion as it is loaded from a file, and as its exported Python builds it."""
    return read_back(f, "saved"), read_back(f, "python")
