"""Makes calls on a FusionDefinition, in an interpreter that has nvFuser. `compilers/process.py` runs it.

It imports nothing of the workbench, and runs no code that it is sent: the first request lists the methods
that later ones may name. It also loads PyTorch, which takes seconds. Each later one is served by a fork,
which starts from a clean nvFuser, and loses only itself in a crash.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import resource
import select
import signal
import subprocess
import sys
import types
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

_METHODS: set[str] = set()
_ENUMS = ("DataType", "ParallelType", "MemoryType", "LoadStoreOpType", "CacheOp")
_DTYPES = (
    "bool",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "float8_e4m3fn",
    "float8_e5m2",
)
_HEADERS = ("nvidia/cuda_runtime/include", "nvidia/cu13/include", "triton/backends/nvidia/include")


class Lacking(Exception):
    """Something is not to be had here: a method, a module or a tool."""


def prepare(request: dict[str, Any]) -> str:
    """Choose among the modules that are asked for, and import what it needs, behind the card if there is one.

    nvFuser itself is imported after each fork, as it may read NVFUSER_DUMP at once.
    """
    name: str | None = next((name for name in request["modules"] if importlib.util.find_spec(name)), None)
    if name is None:
        raise Lacking("it can import neither nvfuser_direct nor nvfuser")
    if request["card"]:
        describe_card(request["compiler"], request["card"])
    torch = importlib.import_module("torch")
    if request["card"]:
        torch.cuda._lazy_init = lambda: None
    if name == "nvfuser_direct":
        importlib.import_module("torch.distributed.tensor")
    # The older module imports this one, which needs a driver.
    sys.modules["nvfuser.contrib"] = types.ModuleType("nvfuser.contrib")
    return name


def describe_card(compiler: list[str], card: dict[str, Any]) -> None:
    """The library is built against this interpreter's own CUDA headers, as their structures vary."""
    folders = [Path(site, headers) for site in sys.path for headers in _HEADERS]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    options = [f"-I{folder}" for folder in folders if folder.is_dir()]
    options += [f"-DCARD_{key.upper()}={json.dumps(value)}" for key, value in card.items()]
    source, library = Path(__file__).with_name("card.cpp"), Path("card.so").resolve()
    command = [*compiler, "-std=c++17", "-shared", "-fPIC", *options, str(source), "-o", str(library)]
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        advice = "Set CUDA_HOME to the directory that has CUDA's headers."
        raise Lacking(f"{compiler[0]} cannot build the library that stands in for the GPU. {advice}")
    ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


class Caller:
    """Makes the calls of one request, and keeps their results by number."""

    def __init__(self, nvfuser: Any, fd: Any) -> None:
        self._nvfuser, self._fd = nvfuser, fd
        self._values: dict[int, Any] = {}

    def call(self, call: dict[str, Any]) -> Any:
        group, _, name = call["method"].rpartition(".")
        if call["method"] not in _METHODS:
            raise Lacking(call["method"])
        arguments = [self._decoded(argument) for argument in call["arguments"]]
        keywords = {key: self._decoded(value) for key, value in call.get("keywords", {}).items()}
        owner = arguments.pop(0) if group == "own" else getattr(self._fd, group) if group else self._fd
        if not hasattr(owner, name):
            raise Lacking(name)
        try:
            result = getattr(owner, name)(*arguments, **keywords)
        except TypeError:  # which is how the bindings say that no overload fits
            raise Lacking(f"{name} with these arguments") from None
        numbers = call["results"]
        self._values.update(zip(numbers, result if len(numbers) > 1 else [result], strict=False))
        return result

    def _decoded(self, data: Any) -> Any:
        match data:
            case list():
                return [self._decoded(item) for item in data]
            case {"value": number}:
                return self._values[number]
            case {"set": items}:
                return set(self._decoded(items))
            case {"pairs": pairs}:
                return dict(pairs)
            case {"enum": path}:
                kind, _, name = path.partition(".")
                if kind not in _ENUMS or name not in getattr(self._nvfuser, kind).__members__:
                    raise Lacking(path)
                return getattr(self._nvfuser, kind).__members__[name]
            case {"method": _}:
                return self.call(data)
        return data


def example(given: Any, device: str) -> Any:
    """On PyTorch's meta device an array has no memory. On a GPU it holds zeros, which are valid indices."""
    if not isinstance(given, dict):
        return given
    torch = sys.modules["torch"]
    if given["dtype"] not in _DTYPES:
        raise Lacking(given["dtype"])
    dtype, device = getattr(torch, given["dtype"]), "cpu" if given["is_cpu"] else device
    storage = torch.empty(given["storage"], dtype=dtype, device=device)
    if device != "meta":  # where filling would import PyTorch's compiler, which takes seconds
        storage.zero_()
    return storage.as_strided(given["shape"], given["strides"], given["offset"])


def compile_fusion(module: str, device: str, request: dict[str, Any]) -> dict[str, Any]:
    os.environ.pop("NVFUSER_DUMP", None)
    if request["dumps"]:
        os.environ["NVFUSER_DUMP"] = request["dumps"]
    try:
        run(importlib.import_module(module), device, request)
    except Lacking as lack:
        return {"lacks": str(lack)}
    except Exception as error:
        return {"error": type(error).__name__, "message": str(error)}
    return {}


def run(nvfuser: Any, device: str, request: dict[str, Any]) -> None:
    inputs = [example(given, device) for given in request["inputs"]]
    options = {"_enable_options": [], "_disable_options": [], **request["options"]}
    is_direct = nvfuser.__name__ == "nvfuser_direct"
    fd = nvfuser.FusionDefinition() if is_direct else nvfuser.FusionDefinition(max_length=1 << 20)
    caller = Caller(nvfuser, fd)
    # The `with` statement and the older `execute` print reports of an error, which need a GPU.
    fd.__enter__()
    for call in request["definition"]:
        caller.call(call)
    if is_direct:
        for call in request["schedule"]:
            caller.call(call)
        fd.__exit__(None, None, None)
        if request["schedule"]:
            fd.manual_execute(inputs)
        else:
            fd.execute(inputs, device=0, **options)
        return
    fd._finalize_definition()
    if request["schedule"]:
        fd._setup_schedule(inputs)
        for call in request["schedule"]:
            caller.call(call)
        fd._finalize_schedule(inputs)
    fd._execute(inputs, device=0, **options)


def answer(content: dict[str, Any]) -> None:
    Path("answer.part").write_text(json.dumps(content))
    Path("answer.part").replace("answer.json")


def serve(job: Callable[[], dict[str, Any]]) -> None:
    """Answer one request in a child. If the workbench goes away meanwhile, so do both."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        with open(writing, "w") as pipe:
            json.dump(job(), pipe)
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        if pipe not in select.select([pipe, sys.stdin], [], [])[0]:
            os.killpg(0, signal.SIGKILL)
        text = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    answer(json.loads(text) if text and not status else {"status": status})


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    requests = (json.loads(Path("request.json").read_text()) for _ in sys.stdin)
    start = next(requests)
    _METHODS.update(start["methods"])
    try:
        module = prepare(start)
    except Lacking as lack:
        answer({"lacks": str(lack)})
        return
    cuda = importlib.import_module("torch").version.cuda
    serve(lambda: {"module": module, "version": str(importlib.import_module(module).version()), "cuda": cuda})
    for request in requests:
        serve(partial(compile_fusion, module, "meta" if start["card"] else "cuda", request))


if __name__ == "__main__":
    main()
