import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb
from support.failures import failed_log
from support.pasting import DEFINITION, REPRODUCER
from workbench import cli


@pytest.fixture
def workbench(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder, with `given` as the file repro.txt and as its input."""
    monkeypatch.chdir(tmp_path)

    def run(*words, given=REPRODUCER):
        data = given if isinstance(given, bytes) else given.encode()
        Path("repro.txt").write_bytes(data)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        try:
            status = cli.main(words)
        except SystemExit as exit_:
            status = exit_.code
        return status, *capsys.readouterr()

    return run


def test_run_gives_a_verdict_and_a_time(workbench):
    status, out, err = workbench("run", "repro.txt", "--backend", "cpu", "--size", "i0=3")
    assert (status, err) == (0, "")
    assert out.startswith("ok: ")
    assert "output sums: float32 [3]" in out
    assert "median" in out


def test_a_fusion_with_no_schedule_is_offered_one(workbench):
    assert "--auto-schedule" in workbench("run", "-", given=DEFINITION)[1]
    status, out, _ = workbench("run", "-", "--auto-schedule", "cuda", given=DEFINITION)
    assert (status, "serially" in out) == (0, False)
    _, out, _ = workbench("inspect", "-", "--auto-schedule", "cpu", given=DEFINITION)
    assert "f.infer_allocation_order()  # " in out


def test_run_fails_on_a_faulty_schedule(workbench):
    crossed = "tv1->axis(0)->parallelize(ParallelType::TIDx); tv2->axis(1)->parallelize(ParallelType::TIDx);"
    status, out, _ = workbench("run", "-", given=DEFINITION + crossed)
    assert status == 1
    assert "tv1" in out
    assert "median" not in out


def test_run_fails_on_a_false_assertion(workbench):
    status, out, _ = workbench("run", "-", given=DEFINITION + "EXPECT_EQ(tv2->nDims(), 3);")
    assert status == 1
    assert "FAILS" in out


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_a_paste_that_stopped_fails_with_its_line(workbench, command):
    status, out, err = workbench(command, "-", given=DEFINITION + "tv2->frobnicate();")
    assert status == 1
    assert "Line 6" in err
    assert ("tv1 = wb.sin(tv0)" in out) == (command == "inspect")


def test_inspect_shows_steps_positions_and_loops(workbench):
    status, out, _ = workbench("inspect", "repro.txt", "--svg", "picture.svg")
    assert status == 0
    for expected in ("line 11   sums.split(-1, 4)", "inlined at 3", "in range(5)"):
        assert expected in out
    assert "<svg" in Path("picture.svg").read_text(encoding="utf-8")


def test_inspect_prints_nvfusers_text_which_pastes_back(workbench):
    _, out, _ = workbench("inspect", "repro.txt", "--ir")
    assert "TransformPrinter" in out
    assert wb.paste(out).ir(transforms=True) == out


def test_inspect_prints_a_kernel_that_is_python(workbench):
    _, out, _ = workbench("inspect", "repro.txt", "--kernel")
    assert "launch" in compile(out, "kernel", "exec").co_names


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encoding_of_a_file_changes_nothing(workbench, encoding):
    _, out, _ = workbench("inspect", "-", "--json", given=f"{REPRODUCER}// déjà vu".encode(encoding))
    assert json.loads(out) == json.loads(json.dumps(wb.paste(REPRODUCER).describe()))


def test_a_file_in_windows_1252_is_refused_with_the_line_and_the_cure(workbench):
    status, _, err = workbench("inspect", "-", given=f"\n// Größe\n{REPRODUCER}".encode("cp1252"))
    assert status == 1
    assert "The standard input is not UTF-8 text: line 2 has the byte 0xf6. Save it as UTF-8." in err


def test_a_log_from_powershell_reads_as_its_utf_8_does(workbench):
    log = f"\x1b[32mPS C:\\Users\\Zoë> .\\test.exe\x1b[0m\n{REPRODUCER}".replace("\n", "\r\n")
    status, out, _ = plain = workbench("inspect", "repro.txt", given=log.encode())
    assert status == 0
    assert "sums" in out
    assert workbench("inspect", "repro.txt", given=f"\ufeff{log}".encode("utf-16-le")) == plain


def test_a_terminal_that_lacks_a_bracket_gets_its_escape(workbench, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    f = wb.Fusion()
    f.output(-f.input("x", ["N"])).split(0, 4)
    f.save("a.fusion.json")
    assert workbench("inspect", "a.fusion.json")[0] == 0
    assert rb"\u2308N/4\u2309" in terminal.buffer.getvalue()


def test_a_saved_fusion_opens_by_path_and_on_standard_input(workbench):
    wb.paste(REPRODUCER).save("a.fusion.json")
    pasted = workbench("inspect", "repro.txt")
    assert workbench("inspect", "a.fusion.json") == pasted
    assert workbench("inspect", "-", given=Path("a.fusion.json").read_bytes()) == pasted


@pytest.mark.parametrize(
    ("words", "given", "status", "complaint"),
    [
        ("run missing.txt", "", 1, "missing.txt: No such file"),
        ("run .", "", 1, "Cannot use ."),
        ("run -", b"\x89PNG\x00\xff", 1, "is not UTF-8 text"),
        ("run -", '{"steps": [', 1, "not JSON"),
        ("run - --pick 3", REPRODUCER, 1, "has 1 program"),
        ("run - --size N=3", REPRODUCER, 1, "N, but the text has no undefined size"),
        ("run - --size N", REPRODUCER, 2, "such as N=1024"),
        ("run -", "auto x = makeSymbolicTensor(1);", 1, "no output"),
        ("inspect - --svg no/such.svg", REPRODUCER, 1, "no/such.svg"),
        ("", "", 2, "required"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_gets_one_message(workbench, words, given, status, complaint):
    got, out, err = workbench(*words.split(), given=given)
    assert (got, out) == (status, "")
    assert complaint in err.splitlines()[-1]


def test_the_module_runs_and_has_a_version():
    done = subprocess.run([sys.executable, "-m", "workbench", "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[0]) == (0, "workbench")


@pytest.fixture
def installed(monkeypatch, tmp_path):
    """Stands for the folder that holds the package. JupyterLab exits at once, with its arguments."""
    root = tmp_path / "installed"
    (root / "workbench").mkdir(parents=True)
    monkeypatch.setattr("workbench.files._ROOT", root)
    monkeypatch.setattr(cli.importlib.util, "find_spec", lambda name: object())
    monkeypatch.setattr(cli.os, "execv", lambda _, words: sys.exit(words[1:]))
    return root


def write_tour(folder):
    (folder / "notebooks").mkdir(parents=True)
    (folder / "notebooks" / "00_tour.ipynb").write_text("the tour")
    return folder / "notebooks" / "00_tour.ipynb"


def test_lab_opens_the_tour_of_a_checkout_and_passes_arguments_on(workbench, installed):
    tour = write_tour(installed)
    start, root = ["-m", "jupyterlab", str(tour)], f"--ServerApp.root_dir={installed}"
    assert workbench("lab", "--port", "1", "-y")[0] == [*start, root, "--port", "1", "-y"]


@pytest.mark.parametrize("own", [["--notebook-dir", "/"], ["--ServerApp.root_dir=/"]])
def test_lab_serves_the_folder_that_the_user_names(workbench, installed, own):
    tour = write_tour(installed)
    assert workbench("lab", *own)[0] == ["-m", "jupyterlab", str(tour), *own]


def test_lab_prints_the_address_of_the_site_once_it_is_built(workbench, installed):
    write_tour(installed)
    assert workbench("lab")[1] == ""
    (home := installed / "build/site/docs/index.html").parent.mkdir(parents=True)
    home.touch()
    assert home.as_uri() in workbench("lab")[1]


def test_lab_copies_the_packaged_notebooks_and_keeps_the_users_work(workbench, installed):
    write_tour(installed / "workbench_widgets/course").with_name("lesson.ipynb").write_text("a lesson")
    tour = Path("workbench-notebooks/notebooks/00_tour.ipynb").absolute()
    assert workbench("lab")[0][-2:] == [str(tour), f"--ServerApp.root_dir={tour.parents[1]}"]
    assert tour.read_text() == "the tour"
    tour.write_text("my notes")
    tour.with_name("lesson.ipynb").unlink()
    workbench("lab")
    assert (tour.read_text(), tour.with_name("lesson.ipynb").read_text()) == ("my notes", "a lesson")


def test_lab_says_what_to_install(workbench, monkeypatch):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    status, _, err = workbench("lab")
    assert status == 1
    assert "pip install jupyterlab" in err


CROSSED = DEFINITION + "tv1->split(0, 2);\ntv1->axis(0)->parallelize(ParallelType::TIDx);\n"


def test_bisect_names_the_line_at_which_a_check_first_fails(workbench):
    status, out, _ = workbench("bisect", "-", given=CROSSED)
    assert (status, out.splitlines()[0]) == (1, "Step 6 (line 7): tv1.parallelize(0, 'TIDx')")
    assert workbench("bisect", "-")[:2] == (0, "No step fails.\n")


def test_minimize_prints_only_the_reproducer(workbench):
    status, out, err = workbench("minimize", "-", given=CROSSED)
    assert (status, "split" in out) == (0, False)
    assert wb.paste(out).check().problems[0].kind in err


def test_export_prints_code_that_pastes_again(workbench):
    status, out, _ = workbench("export", "-", "--form", "cpp")
    assert (status, wb.paste(out).describe()["partitions"]) == (
        0,
        wb.paste(REPRODUCER).describe()["partitions"],
    )


def test_a_run_too_large_for_memory_points_to_shrink(workbench):
    huge = DEFINITION.replace("{6, 8}", "{6291456, 8388608}")
    assert "--shrink" in workbench("run", "-", given=huge)[2]
    status, out, _ = workbench("run", "-", "--shrink", "--backend", "cpu", given=huge)
    assert (status, "output tv2: float32 [768, 1024]" in out) == (0, True)


def test_the_other_programs_of_a_text_are_listed(workbench):
    assert "--pick 1  TEST_F" in workbench("inspect", "-", given=DEFINITION + REPRODUCER)[1]


@pytest.mark.parametrize("picture", ["repro.txt", "./link.svg"])
def test_the_picture_never_overwrites_the_reproducer(workbench, picture):
    Path("link.svg").symlink_to("repro.txt")
    status, _, err = workbench("inspect", "repro.txt", "--svg", picture)
    assert (status, Path("repro.txt").read_text()) == (1, REPRODUCER)
    assert "would overwrite" in err


def test_inspect_explains_nvfusers_error(workbench):
    _, out, _ = workbench("inspect", "repro.txt", given=failed_log("cross_threads"))
    explained = out.partition("Reported failure:")[2]
    assert "line 26: nvfuser-error: nvFuser failed in lowering, at sync_information.cpp:520" in explained
    assert "fix: f['T1'].set_memory('shared')" in explained
