"""Stands in for both PyTorch and nvFuser, so that the real worker runs where neither is installed.

`fake_python` makes an interpreter in which this file is both modules. There it notes each call in a file,
and behaves as `behaviour.json` beside it says when the fusion is run:

    print    a text to print first
    end      "crash", "hang", or the message of an exception
    faults   {"sin cos": message}: raise it if one op reads the result of the other; the first that holds
    lacks    ops that it does not have
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

STOPPED = "stopped before compiling"


class Fake:
    """A fake interpreter, and what it was last asked."""

    def __init__(self, folder, module="nvfuser_direct"):
        import _ctypes

        self.folder, self.python, self.compiler = folder, folder / "python", folder / "c++"
        (folder / "torch" / "distributed").mkdir(parents=True)
        (folder / "torch" / "distributed" / "tensor.py").touch()
        for name in ("torch/__init__.py", f"{module}.py"):
            (folder / name).write_text(Path(__file__).read_text())
        self.python.write_text(f'#!/bin/sh\nPYTHONPATH="{folder}" exec "{sys.executable}" -S "$@"\n')
        # Any library will do for the card.
        copy = f'echo "$@" > "{folder}/built"\ncp "{_ctypes.__file__}" card.so'
        self.compiler.write_text(f"#!/bin/sh\n{copy}\n")
        for program in (self.python, self.compiler):
            program.chmod(0o755)
        self.behave()

    def behave(self, **behaviour):
        (self.folder / "behaviour.json").write_text(json.dumps(behaviour))

    @property
    def runs(self):
        """Each has its `calls`, `inputs`, `options`, `how` it was run, its `dumps` and its worker's `pid`."""
        lines = (self.folder / "runs").read_text().splitlines()
        return [SimpleNamespace(**json.loads(line)) for line in lines]


def _folder():
    return Path(os.environ["PYTHONPATH"])


def _behaviour():
    return json.loads((_folder() / "behaviour.json").read_text())


class _Enum:
    def __init__(self, names):
        self.__members__ = {name: name for name in names.split()}


class _Value:
    """A result, or a group of methods. It prints as the call that made it."""

    def __init__(self, fd, text, op=""):
        self._fd, self._text, self._op = fd, text, op

    def __repr__(self):
        return self._text

    def __getattr__(self, name):
        if name in _behaviour().get("lacks", ()):
            raise AttributeError(name)
        owner = [self] if self._op else []
        return lambda *arguments: self._fd.call(name, *owner, *arguments)


class FusionDefinition:
    def __init__(self, max_length=None):
        self.ops = self.sched = _Value(self, "")
        self.calls, self.edges = [], set()

    def call(self, name, *arguments):
        self.calls.append(f"{name}({', '.join(map(repr, arguments))})")
        self.edges |= {f"{x._op} {name}" for x in arguments if isinstance(x, _Value)}
        return _Value(self, f"%{len(self.calls) - 1}", name)

    def __getattr__(self, name):
        if name.endswith("execute"):
            return lambda inputs, **options: self._run(name, inputs, options)
        return (lambda *_: None) if name.startswith("_") else lambda *arguments: self.call(name, *arguments)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def _run(self, how, inputs, options):
        dumps, behaviour = os.environ.get("NVFUSER_DUMP", ""), _behaviour()
        run = {"calls": self.calls, "inputs": inputs, "options": options, "how": how, "dumps": dumps}
        with (_folder() / "runs").open("a") as file:
            print(json.dumps({**run, "pid": os.getppid(), "child": os.getpid()}), file=file)
        if dumps:
            print(behaviour.get("print", ""))
        faults = behaviour.get("faults", {})
        found = (faults[cause] for cause in faults if cause in self.edges or cause in dumps.split(","))
        end = next(found, behaviour.get("end", STOPPED))
        if end == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if end == "hang":
            time.sleep(60)
        raise RuntimeError(end)


def version():
    return "0.0.1"


version.cuda = "12.4"  # PyTorch has a module of this name


def empty(storage, dtype, device):
    return SimpleNamespace(as_strided=lambda *view: [dtype, device, *view], zero_=lambda: None)


DataType = _Enum("Double Float Half BFloat16 Int Int32 Index Bool")
ParallelType = _Enum("grid_x block_x vectorize")
cuda = SimpleNamespace()
float16, float32, int64 = "float16", "float32", "int64"
