"""Show that a refactoring changes nothing: record two commits' output for the corpus, and diff it.

    python tests/snapshots/compare.py main             # main against the working tree
    python tests/snapshots/compare.py v1 v2 --groups fuzz --every 10

The exit status is 1 if anything differs. A commit's snapshot is kept in .snapshots/, and is recorded once.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
GROUPS = ("recorded", "reproducers", "texts_in_tests", "examples", "benchmarks", "fuzz")


def git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout


def record(tree, folder, group, every):
    """The folder gets its name only when it is complete."""
    draft = folder.with_name(f"{folder.name}.{os.getpid()}")
    path = os.pathsep.join(str(tree / part) for part in (".", "widgets", "tests", "notebooks"))
    environment = os.environ | {"PYTHONPATH": path, "WORKBENCH_NUM_THREADS": "1"}
    command = [sys.executable, HERE / "record.py", draft, group, str(every)]
    subprocess.run(command, env=environment, check=True)
    shutil.rmtree(folder, ignore_errors=True)
    draft.rename(folder)


def snapshot(revision, group, every):
    """The folder with the snapshot of a commit, or of the working tree if `revision` is None."""
    name = git("rev-parse", "--short=12", revision).decode().strip() if revision else "working-tree"
    folder = ROOT / ".snapshots" / name / f"{group}-{every}"
    if revision is None:
        record(ROOT, folder, group, every)
    elif not folder.exists():
        with tempfile.TemporaryDirectory() as tree:
            subprocess.run(["tar", "-x", "-C", tree], input=git("archive", revision), check=True)
            record(Path(tree), folder, group, every)
    return folder.relative_to(ROOT)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("before", help="a commit")
    parser.add_argument("after", nargs="?", help="another commit; by default the working tree")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every N-th fusion")
    parser.add_argument("--stat", action="store_true", help="list the fusions that differ, with no lines")
    options = parser.parse_args()
    status = 0
    for group in options.groups:
        before, after = (snapshot(each, group, options.every) for each in (options.before, options.after))
        form = ["--stat=160"] if options.stat else ["--unified=1"]
        command = ["git", "--no-pager", "diff", "--no-index", "--exit-code", *form, before, after]
        differs = subprocess.run(command, cwd=ROOT, check=False).returncode
        count = len(list((ROOT / after).iterdir()))
        print(f"{group}: {count} fusions, {'DIFFERENT' if differs else 'the same'}", flush=True)
        status |= differs
    return status


if __name__ == "__main__":
    sys.exit(main())
