"""Finds an interpreter that has nvFuser, or makes a private one."""

from __future__ import annotations

import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from workbench.diagnostics import Error, Kind, refusal, shown

VARIABLE = "WORKBENCH_NVFUSER_PYTHON"
DUMPS = (
    "fusion_ir_original,pre_segmenter_logging,segmenter_logging,segmented_fusion,scheduler_params,"
    "fusion_ir,cuda_kernel"
)
_PYTHON = "3.12"  # for which the releases have wheels


@dataclass(frozen=True, slots=True)
class Release:
    package: str
    build: str
    torch: str
    gigabytes: int  # once installed


# The newest comes first.
RELEASES = {
    "0.2.36": Release("nvfuser-cu128-torch210", "0.2.36.dev20260301", "2.10.0", 7),
    "0.2.27": Release("nvfuser-cu124-torch26", "0.2.27.dev20250415", "2.6.0", 6),
}


def home() -> Path:
    return user_data_path("fusion-workbench") / "nvfuser"


def installed() -> dict[str, Path]:
    """The interpreter of each release that `install` has made, the newest first."""
    pythons = {version: home() / version / "bin" / "python" for version in RELEASES}
    return {version: python for version, python in pythons.items() if python.exists()}


def no_nvfuser(cause: str) -> Error:
    message = (
        f"{cause}\nInstall nvFuser with `workbench nvfuser install` (about "
        f"{next(iter(RELEASES.values())).gigabytes} GB), or set python= or {VARIABLE} to a Python "
        "interpreter that has it. You can also run the script on another machine and paste the output "
        f"of:\n    NVFUSER_DUMP={DUMPS} NVFUSER_NUM_THREADS=1 python script.py 2>&1"
    )
    return refusal(Kind.NO_NVFUSER, message)


def find_python(python: str | os.PathLike[str] | None) -> Path:
    """The interpreter, the environment or the installed release that is named, or else the default one."""
    if not isinstance(python, str | os.PathLike | None):
        message = f"python must be the path of an interpreter, or a version, not {shown(python)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    named = os.fspath(python or os.environ.get(VARIABLE, ""))
    if not named:
        if found := installed():
            return next(iter(found.values()))
        if any(map(importlib.util.find_spec, ("nvfuser_direct", "nvfuser"))):
            return Path(sys.executable)
        raise no_nvfuser("nvFuser is not installed.")
    if version := _version(named):
        if version not in installed():
            command = f"workbench nvfuser install --version {version}"
            message = f"nvFuser {version} is not installed. Install it with `{command}`."
            raise refusal(Kind.NO_NVFUSER, message)
        return installed()[version]
    path = os.path.expanduser(named)
    program = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if program is None:
        raise no_nvfuser(
            f"{'python=' if python else VARIABLE} is set to {named}, which is not an interpreter."
        )
    return Path(program).absolute()  # not resolved, as a virtual environment's is a link out of it


def cpp_compiler() -> list[str]:
    """The command that builds the description of a card."""
    commands = [shlex.split(os.environ.get("CXX", "")), ["c++"], ["g++"], ["clang++"]]
    for command in commands:
        if command and (program := shutil.which(command[0])):
            return [os.path.abspath(program), *command[1:]]
    message = (
        "Running nvFuser without a GPU needs a small C++ library, but there is no C++ compiler to build "
        "it. Install one (`apt install g++`, or conda-forge's `cxx-compiler`), or set CXX to its path."
    )
    raise refusal(Kind.NO_NVFUSER, message)


def install(version: str | None, python: str | None, needs_card: bool, say: Callable[[str], object]) -> Path:
    """Make an environment for a release, beside any others, and give its interpreter.

    It is built under another name and renamed last, so one that was interrupted never looks whole.
    """
    import fcntl  # which only POSIX has, as only Linux has nvFuser

    chosen = _version(version) if version else next(iter(RELEASES))
    if chosen is None:
        message = (
            f"Cannot install nvFuser {shown(version)}. Use {' or '.join(RELEASES)}, or install another "
            f"version yourself and set {VARIABLE} to its Python interpreter."
        )
        raise refusal(Kind.BAD_ARGUMENT, message)
    if chosen in installed():
        say(f"nvFuser {chosen} is installed already, in {home() / chosen}.")
        return installed()[chosen]
    release, target, draft = RELEASES[chosen], home() / chosen, home() / f".{chosen}.partial"
    both = f"nvFuser {release.build} and PyTorch {release.torch}"
    say(f"{both} take about {release.gigabytes} GB, in {target}.")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise no_nvfuser("nvFuser's releases are for Linux on x86-64 only.")
    if needs_card:
        cpp_compiler()
    base = _base_python(python)
    home().mkdir(parents=True, exist_ok=True)
    with (home() / f".{chosen}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"nvFuser {chosen} is being installed by another process. Wait for it to finish."
            raise refusal(Kind.CANNOT_INSTALL, message) from None
        shutil.rmtree(draft, ignore_errors=True)  # what an install that was killed left
        if (free := shutil.disk_usage(home()).free / 1e9) < release.gigabytes:
            advice = "Free some space, or set XDG_DATA_HOME to a directory on another disk."
            raise refusal(Kind.CANNOT_INSTALL, f"{home()} has only {free:.1f} GB free. {advice}")
        packages = [f"{release.package}=={release.build}", f"torch=={release.torch}", "numpy"]
        try:
            _run([base, "-m", "venv", str(draft)])
            _run([str(draft / "bin" / "python"), "-m", "pip", "install", "--no-compile", *packages])
            shutil.rmtree(target, ignore_errors=True)  # one whose interpreter has gone
            draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    say(f"Installed nvFuser {chosen}. To remove it, delete {target}.")
    return target / "bin" / "python"


def _version(name: str) -> str | None:
    return next((version for version, release in RELEASES.items() if name in (version, release.build)), None)


def _base_python(named: str | None) -> str:
    """pyenv's shim is on the path even if its version is not chosen, so each candidate is tried."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    usual = [sys.executable, f"python{_PYTHON}", *map(str, pyenv.glob(f"versions/{_PYTHON}.*/bin/python"))]
    for program in filter(None, map(shutil.which, [named] if named else usual)):
        banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False)
        if banner.stdout.startswith(f"Python {_PYTHON}."):
            return program
    found = f"{named} is a different version" if named else "it was not found"
    message = f"nvFuser needs Python {_PYTHON}, but {found}. Install it, and pass its path with --python."
    raise refusal(Kind.CANNOT_INSTALL, message)


def _run(command: list[str]) -> None:
    if status := subprocess.run(command, check=False).returncode:
        failure = f"`{shlex.join(command)}` failed with status {status}"
        message = f"{failure}, so nothing was installed. Its output above has the cause."
        raise refusal(Kind.CANNOT_INSTALL, message)
