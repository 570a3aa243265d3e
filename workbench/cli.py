"""The `workbench` command: its arguments, then reading its file, then a function for each subcommand."""

from __future__ import annotations

import argparse
import codecs
import importlib.metadata
import importlib.util
import io
import json
import os
import re
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, cast

from workbench.api.failures import caveat, lowering_problems, nvfuser_errors, reports_error
from workbench.api.fusion import Fusion, loads, paste
from workbench.api.stopping import PasteStoppedWarning
from workbench.arith.dtypes import DType
from workbench.diagnostics import Error, Kind, plural, refusal
from workbench.files import course_folder, write_text
from workbench.ir.history import Node
from workbench.schedule.code import fix_lines
from workbench.schedule.policies.inline import POLICIES

_TOUR = Path("notebooks", "00_tour.ipynb")
_COURSE = "workbench-notebooks"
_SITE = Path("build", "site", "docs", "index.html")
_ROOT_OPTIONS = ("--notebook-dir", "--ServerApp.root_dir", "--ServerApp.notebook_dir")
_FORMS = ("python", "cpp", "nvfuser_direct", "halide", "tvm")
_FAILED, _INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0 if all is well, 1 for a fault or a refusal, and 2 for wrong arguments."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Extents hold brackets that not every terminal's encoding has.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    try:
        # argparse cannot pass on options that it does not know, in order and untouched.
        if words[:1] == ["lab"] and words[1:] not in (["-h"], ["--help"]):
            _lab(words[1:])
        options = _parser().parse_args(words)
        # Each command reports a stop itself, as an error.
        with warnings.catch_warnings(action="ignore", category=PasteStoppedWarning):
            status: int = options.command(_open(options), options) if "file" in options else _install(options)
        sys.stdout.flush()
    except Error as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("There is not enough memory. Use smaller sizes, with --size or --shrink.")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _FAILED
    except OSError as error:
        return _fail(f"Cannot use {error.filename or 'the file'}: {error.strerror}.")
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("workbench", description="See, step through and run tensor schedules.")
    parser.add_argument("--version", action="version", version=f"workbench {_version()}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    about = "open the tour and the manual in JupyterLab; further arguments are passed to JupyterLab"
    commands.add_parser("lab", help=about, description=about, usage="workbench lab [ARGUMENT ...]")

    def command(name: str, function: Callable[..., int], about: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=about)
        own.set_defaults(command=function)
        add = own.add_argument
        add("file", metavar="FILE", help="a reproducer, a .fusion.json, or - for standard input")
        add(
            "--pick",
            type=int,
            default=0,
            metavar="N",
            help="which program of the file to read, counted from 0",
        )
        add(
            "--inlining", choices=POLICIES, default="classic", help="the policy for the file's inlining calls"
        )
        size = "set a symbolic size, or a number or type that the file leaves undefined; may be repeated"
        add("--size", type=_size, action="append", default=[], metavar="NAME=VALUE", help=size)
        skip = "skip the statement on this line and continue reading; may be repeated"
        add("--skip", type=int, action="append", default=[], metavar="LINE", help=skip)
        add("--shrink", action="store_true", help="make the sizes smaller, keeping ratios and divisibility")
        add("--auto-schedule", choices=["cuda", "cpu"], help="replace the schedule with an automatic one")
        return own

    run = command("run", _run, "check a fusion, run it and time it")
    run.add_argument(
        "--backend",
        choices=["auto", "cuda", "cpu", "simulator", "reference"],
        default="auto",
        help="where to run it (default: a GPU if there is one, otherwise the CPU)",
    )

    inspect = command("inspect", _inspect, "show a fusion's steps, tensors and loop nest")
    form = inspect.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the domains and ID graphs as JSON instead")
    form.add_argument("--kernel", action="store_true", help="print the numba.cuda source instead")
    form.add_argument(
        "--ir", action="store_true", help="print the IR and its transforms in nvFuser's format instead"
    )
    inspect.add_argument(
        "--svg", type=Path, metavar="PATH", help="also write the fusion's picture to this file"
    )

    bisect = command("bisect", _bisect, "find the first step at which a check fails")
    minimize = command("minimize", _minimize, "print a smaller reproducer that has the same problem")
    for search in (bisect, minimize):
        search.add_argument(
            "--kind", help="the kind of problem to search for (default: the kind of the first problem)"
        )
    bisect.add_argument("--lasting", action="store_true", help="ignore problems that a later step fixes")
    minimize.add_argument(
        "--form", choices=_FORMS, help="the language of the reproducer (default: that of the file)"
    )
    minimize.add_argument("--seconds", type=float, default=60, help="how long to search (default: 60)")

    inspect.add_argument(
        "--nvfuser", action="store_true", help="compile with the real nvFuser, and show what it did"
    )
    for asking in (inspect, minimize):
        asking.add_argument("--card", help="the GPU that nvFuser compiles for: A100, H100 or B200")
        asking.add_argument(
            "--python",
            help="a Python that has nvFuser, or the version of an nvFuser that workbench installed",
        )
    inspect.add_argument("--log", type=Path, metavar="PATH", help="also write nvFuser's log")

    nvfuser = commands.add_parser("nvfuser", help="install the real nvFuser, for inspect --nvfuser")
    about = "install nvFuser into a separate environment, which takes 6 to 7 GB"
    install = nvfuser.add_subparsers(required=True, metavar="COMMAND").add_parser("install", help=about)
    install.add_argument("--version", metavar="V", help="the release: 0.2.36 (default) or 0.2.27")
    install.add_argument("--python", help="the path of a Python 3.12 interpreter, if none is found")

    export = command("export", _export, "print a fusion as Python, or as code for nvFuser, Halide or TVM")
    export.add_argument("--form", choices=_FORMS, default="python", help="the language (default: python)")
    return parser


def _version() -> str:
    try:
        return importlib.metadata.version("fusion-workbench")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _size(text: str) -> tuple[str, int | float | str]:
    name, _, value = text.partition("=")
    if name.strip() not in ("", "text", "pick", "inlining", "skip"):
        for number in (int, float, DType):
            with suppress(ValueError):
                return name.strip(), number(value)
    raise argparse.ArgumentTypeError(f"{text!r} is not the name of a size and its value, such as N=1024")


def _fail(message: str) -> int:
    sys.stdout.flush()
    print(f"workbench: {message}", file=sys.stderr)
    return _FAILED


def _read(file: str, name: str) -> str:
    """The text of a file in UTF-8, or in UTF-16 if its byte order mark says so, as PowerShell's does."""
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    try:
        return data.decode("utf-16" if data[:2] in (codecs.BOM_LE, codecs.BOM_BE) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line, byte = error.object.count(b"\n", 0, error.start) + 1, error.object[error.start]
        message = f"{name} is not {error.encoding.upper()} text: line {line} has the byte {byte:#x}."
        raise refusal(Kind.CANNOT_LOAD, f"{message} Save it as UTF-8.") from None


def _open(options: argparse.Namespace) -> Fusion:
    name = "The standard input" if options.file == "-" else options.file
    text, sizes = _read(options.file, name), dict(options.size)
    if not options.file.endswith(".json") and not re.match(r'\s*\{\s*"', text):
        fusion = paste(text, pick=options.pick, inlining=options.inlining, skip=options.skip, **sizes)
    elif options.pick or options.skip or options.inlining != "classic":
        message = "--pick, --skip and --inlining are for reproducers, and this is a saved fusion."
        raise refusal(Kind.BAD_ARGUMENT, message)
    else:
        fusion = loads(text, name)
        if sizes:
            fusion.set_sizes(sizes)
    if options.shrink:
        fusion = fusion.shrink()
    if options.auto_schedule and not fusion.stopped:
        fusion.auto_schedule(options.auto_schedule)
    return fusion


def _stopped(fusion: Fusion) -> int:
    return _fail(f"The paste stopped. {fusion.stopped}") if fusion.stopped else 0


def _run(fusion: Fusion, options: argparse.Namespace) -> int:
    if fusion.stopped:
        _show_reading(fusion)
        return _stopped(fusion)
    report = fusion.check(backend=options.backend)
    print(repr(report))
    for tensor, array in zip(fusion.outputs, report.outputs, strict=False):
        print(f"output {tensor.name}: {array.dtype} {list(array.shape)}")
    if report.ok and options.backend != "simulator":
        row = fusion.time(backend=options.backend).iloc[0]
        print(
            f"time on {row['device']}: median {row['median_ms']:.4g} ms, spread {row['spread_ms']:.2g} ms, "
            f"{row['gb_per_s']:.3g} GB/s, {plural(row['runs'], 'run')}"
        )
    if not fusion._has_schedule():
        print("The fusion has no schedule, so it runs serially. --auto-schedule gives it one.")
    _show_reading(fusion)
    has_failed_assertion = any(assertion.holds is False for assertion in fusion.assertions)
    return 0 if report.ok and not has_failed_assertion else _FAILED


def _bisect(fusion: Fusion, options: argparse.Namespace) -> int:
    culprit = fusion.bisect(options.kind, lasting=options.lasting)
    print(repr(culprit) if culprit else f"No step fails{' before the stop' if fusion.stopped else ''}.")
    return _stopped(fusion) or (_FAILED if culprit else 0)


def _minimize(fusion: Fusion, options: argparse.Namespace) -> int:
    if fusion.stopped:
        return _stopped(fusion)
    asked = {"card": options.card, "python": options.python}
    small = fusion.minimize(options.kind, form=options.form, seconds=options.seconds, **asked)
    print(small.reproducer.rstrip())
    note = "" if small.is_complete else " Time ran out, so it may not be minimal. Try a larger --seconds."
    print(f"workbench: {small.problem.kind}: {small.problem.message}{note}", file=sys.stderr)
    return 0


def _export(fusion: Fusion, options: argparse.Namespace) -> int:
    print(fusion.export(options.form).rstrip())
    return _stopped(fusion)


def _inspect(fusion: Fusion, options: argparse.Namespace) -> int:
    if not options.nvfuser and (options.card or options.python or options.log):
        raise refusal(
            Kind.BAD_ARGUMENT, "--card, --python and --log apply only when nvFuser is run. Add --nvfuser."
        )
    _require_apart(options.file, options.svg, "picture", "--svg")
    _require_apart(options.file, options.log, "log", "--log")
    if options.nvfuser:
        progress = partial(print, file=sys.stderr) if sys.stderr.isatty() else None
        fusion = fusion.ask_nvfuser(card=options.card, python=options.python, progress=progress)
    if options.log and fusion._history.source:
        write_text(options.log, fusion._history.source.text)
    if options.svg:
        write_text(options.svg, fusion.svg())
    if options.json:
        print(json.dumps(fusion.describe(), indent=2))
    elif options.ir:
        print(fusion.ir(transforms=True), end="")
    elif not options.kernel:
        _show_state(fusion)
    elif not fusion.stopped:
        print(fusion.kernel().source)
    if options.nvfuser and fusion.failures:
        return _fail(f"nvFuser failed: {fusion.failures[0].quote}")
    return _stopped(fusion)


def _require_apart(source: str, output: Path | None, noun: str, option: str) -> None:
    """The two may be one file under different names, or by way of a redirected standard input."""
    if (
        output
        and output.is_file()
        and os.path.samefile(output, sys.stdin.fileno() if source == "-" else source)
    ):
        message = f"The {noun} would overwrite {output}, the file being read."
        raise refusal(Kind.CANNOT_SAVE, f"{message} Give {option} another path.")


def _install(options: argparse.Namespace) -> int:
    from workbench.backends.cuda.toolkit import can_use_gpu
    from workbench.compilers.nvfuser.install import install

    install(options.version, options.python, not can_use_gpu(), partial(print, flush=True))
    return 0


def _show_state(fusion: Fusion) -> None:
    _section("Steps", list(map(_step_line, fusion._history.path())))
    _section("Tensors", [repr(tensor) for tensor in fusion.tensors])
    if fusion.outputs and not fusion.stopped:
        try:
            listing = fusion.kernel()
        except Error as error:
            _section("No loop nest", [str(error)])
        else:
            _section("Loop nest", listing.loop_nest.splitlines())
            _section("Problems", [problem.message for problem in listing.problems])
    _section("Reported failure", _failure_lines(fusion))
    _show_reading(fusion)


def _failure_lines(fusion: Fusion) -> list[str]:
    history, state = fusion._history, fusion._state
    if not reports_error(history):
        return str(caveat(history) or "").splitlines()
    lines = []
    for error in nvfuser_errors(history, lowering_problems(state), has_run=False):
        lines += f"line {error.line}: {error.kind}: {error.message}".splitlines()
        lines += fix_lines(state, error.fixes)
    return lines


def _step_line(node: Node) -> str:
    where = f"line {node.line}" if node.line else ""
    return f"{where:<10}{node.summary}" + (f"  # {node.reason}" if node.reason else "")


def _show_reading(fusion: Fusion) -> None:
    verdicts = {True: "holds", False: "FAILS", None: "unknown"}
    _section("Assertions", [f"line {a.line:<5}{verdicts[a.holds]:<9}{a.text}" for a in fusion.assertions])
    _section("Assumed", [f"line {a.line:<5}{a.text}: {a.reason}" for a in fusion.assumptions])
    _section("Skipped", [f"line {s.line:<5}{s.text}  ({s.reason})" for s in fusion.skipped])
    choices = [
        f"--pick {p.pick}  {p.title} on line {p.line}{' (this one)' * p.is_picked}" for p in fusion.programs
    ]
    _section("Programs", choices if choices[1:] else [])


def _section(title: str, lines: Sequence[str]) -> None:
    if lines:
        print("\n  ".join([f"{title}:", *lines]))


def _lab(arguments: Sequence[str]) -> NoReturn:
    if importlib.util.find_spec("jupyterlab") is None:
        command = f"{sys.executable} -m pip install jupyterlab"
        raise refusal(Kind.NO_JUPYTERLAB, f"JupyterLab is not installed. Install it with: {command}")
    root = _course()
    # By default Jupyter would serve only the tour's folder, and links to the manual would not open.
    has_root = any(word.partition("=")[0] in _ROOT_OPTIONS for word in arguments)
    served = [] if has_root else [f"--ServerApp.root_dir={root}"]
    if (root / _SITE).is_file():
        print(f"The searchable manual is at {(root / _SITE).as_uri()}")
    sys.stdout.flush()
    # JupyterLab takes this process over, so that Ctrl-C and the exit status are its own.
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", str(root / _TOUR), *served, *arguments])


def _course() -> Path:
    """The folder that holds notebooks/ and docs/: the checkout, or else a copy of the packaged files.

    Files that are already in the copy may hold the user's work, so they are never replaced.
    """
    source, copy = course_folder(), Path(_COURSE).absolute()
    if not (source / _TOUR).is_file():
        message = "The tour notebook is missing from this installation. Reinstall fusion-workbench."
        raise refusal(Kind.NO_TOUR, message)
    if (source / "workbench").is_dir():
        return source
    is_new, skipped = not (copy / _TOUR.parent).exists(), shutil.ignore_patterns("__pycache__")
    shutil.copytree(source, copy, ignore=skipped, copy_function=_copy_if_missing, dirs_exist_ok=True)
    if is_new:
        print(f"Copied the notebooks and the manual to {copy}")
    return copy


def _copy_if_missing(source: str, target: str) -> None:
    if not os.path.lexists(target):
        shutil.copyfile(source, target)
