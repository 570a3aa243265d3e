"""Write all that the public API says of each fusion of the corpus, one text file to a fusion.

    python record.py FOLDER GROUP EVERY

`compare.py` runs this with the commit to be recorded on the path. It takes every EVERY-th fusion.
"""

import contextlib
import hashlib
import json
import logging
import re
import sys
import tempfile
import warnings
from pathlib import Path

from corpus import GROUPS

import workbench as wb

_LARGEST_PICTURE = 12  # tensors


def steps(f):
    history = f.history()
    return history.to_csv(columns=[name for name in history if name != "current"])


def saved(f):
    f.save("snapshot.fusion.json")
    return Path("snapshot.fusion.json").read_text(encoding="utf-8").partition("\n")[2]


def described(f):
    """A line for each tensor and each partition, so that a difference is short."""
    parts = (part for value in f.describe().values() for part in _items(value))
    return "\n".join(map(json.dumps, parts))


def _items(value):
    return value.items() if isinstance(value, dict) else [value]


def problems(f):
    found = [*f.diagnostics(), *f.kernel().problems]
    return "\n".join([*(f"{p.kind}: {p.message} {len(p.fixes)} fixes" for p in found), *f.kernel().notes])


def explanations(f):
    return "\n".join(str(f.why(tensor)) for tensor in f.tensors[-4:] if tensor not in f.inputs)


def picture(f):
    is_small = len(f.tensors) <= _LARGEST_PICTURE
    return hashlib.sha256(f.dot().encode()).hexdigest() if is_small else ""


SECTIONS = {
    "fusion": repr,
    "steps": steps,
    "saved": saved,
    "describe": described,
    "segments": lambda f: f.segments().to_csv(),
    "why": explanations,
    "problems": problems,
    "loop nest": lambda f: f.kernel().loop_nest,
    "kernel": lambda f: f.kernel().source,
    "export python": lambda f: f.export("python"),
    "export cpp": lambda f: f.export("cpp"),
    "export nvfuser_direct": lambda f: f.export("nvfuser_direct"),
    "digest of the picture": picture,
}


def outcome(action, *arguments):
    """A refusal is part of the behaviour, and so is a crash."""
    try:
        return action(*arguments)
    except wb.Error as error:
        return f"refused, {error.diagnostic.kind}: {error}"
    except Exception as error:
        return f"CRASHED: {error!r}"


def snapshot(build):
    if isinstance(fusion := outcome(build), str):
        return f"{fusion}\n"
    return "".join(f"==== {title}\n{outcome(section, fusion)}\n" for title, section in SECTIONS.items())


def main(folder, group, every):
    logging.disable()
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for number, (name, build) in enumerate(GROUPS[group]()):
            if number % every == 0:
                file = re.sub(r"[^\w.-]", "_", name)
                (folder / f"{file}.txt").write_text(snapshot(build), encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2], int(sys.argv[3]))
