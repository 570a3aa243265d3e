"""A damaged `.fusion.json` is refused in the file's own terms, and never opened as another history."""

import json

import pytest

import workbench as wb


@pytest.mark.parametrize(
    ("step", "field", "value", "message"),
    [
        (None, "current", -1, "in its header: there is no step -1"),
        (None, "tip", 99, "in its header: there is no step 99"),
        (None, "undone", [None], "in its header: there is no step None"),
        (None, "steps", [1], "at step 1: a field is missing"),
        (None, "sources", [{"is": "Source", "text": "", "dialect": "cpp"}], "in its header: its .source."),
        (3, "after", -1, "at step 3: there is no earlier step -1"),
        (3, "replaces", 3, "at step 3: there is no earlier step 3"),
        (3, "twins", [[0, 7, 0]], "at step 3: there is no earlier step 7"),
        (3, "paste", -1, "at step 3: there is no pasted text -1"),
        (2, "step", {"is": "split"}, "at step 2: a field is missing"),
    ],
)
def test_the_refusal_names_the_place_and_the_damage(step, field, value, message, tmp_path):
    f, path = wb.Fusion(), tmp_path / "a.fusion.json"
    f.output(wb.exp(f.input("x", [8])))
    f.save(path)
    document = json.loads(path.read_text())
    (document["steps"][step - 1] if step else document)[field] = value
    path.write_text(json.dumps(document))
    with pytest.raises(wb.Error, match=f"a.fusion.json is damaged {message}"):
        wb.load(path)
