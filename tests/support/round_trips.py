"""Write a fusion out in one of its forms, and read it back."""

import workbench as wb


def read_back(f, form, folder):
    """`form` is "saved", "ir" or a form of `f.export`. A saved file goes into `folder`."""
    if form == "saved":
        f.save(path := folder / "a.fusion.json")
        return wb.load(path)
    if form == "python":
        exec(f.export(form), names := {})
        return names["f"]
    return wb.paste(f.ir(transforms=True) if form == "ir" else f.export(form))
