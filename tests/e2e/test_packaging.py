"""What a user installs: the wheel, and what importing it costs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
MAIN_JOB = """
import pathlib, sys, workbench as wb, workbench_widgets
for package in (wb, workbench_widgets):
    assert pathlib.Path(package.__file__).is_relative_to(sys.argv[1]), package.__file__
f = wb.paste('''
auto tv0 = makeConcreteTensor({5, 7});
fusion.addInput(tv0);
auto tv1 = sum(sin(tv0), {1});
fusion.addOutput(tv1);
tv1->axis(0)->parallelize(ParallelType::BIDx);
inlineMost();
''')
assert f.check().ok and f.time().correct.all()
assert "<svg" in f.svg()
f.explore().close()
"""


def test_the_wheel_runs_the_main_job_from_another_directory(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
        packed = set(archive.namelist())
    static = (ROOT / "widgets/workbench_widgets/static").rglob("*.*")
    assert {path.relative_to(ROOT / "widgets").as_posix() for path in static} <= packed
    assert {"workbench/compilers/nvfuser/worker.py", "workbench/compilers/nvfuser/card.cpp"} <= packed
    course = ["notebooks/00_tour.ipynb", "docs/reference/exercises.md", "docs/images/workbench.png"]
    assert {f"workbench_widgets/course/{name}" for name in course} <= packed
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, "-c", MAIN_JOB, tmp_path / "site"], cwd=tmp_path, env=environment, check=True
    )


def test_importing_loads_no_ui_parser_graphviz_or_compiler():
    listing = [sys.executable, "-c", "import sys, workbench; print(*sys.modules)"]
    loaded = set(subprocess.run(listing, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split())
    assert "workbench" in loaded
    heavy = {"IPython", "anywidget", "graphviz", "llvmlite", "numba", "pandas", "pygraphviz", "tree_sitter"}
    assert not loaded & heavy
