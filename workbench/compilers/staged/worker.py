"""Runs in a process of its own, and has Halide or TVM compile and run the programs that it is sent.

It imports nothing of the workbench. `compilers/process.py` describes how requests come and answers go.
A program is a list of statements that `export.staged` has written from a fusion, never a pasted text.
"""

from __future__ import annotations

import json
import re
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (it gives NumPy the name "bfloat16")
import numpy as np

STATEMENT = "workbench: statement "  # printed before each, so that a crash too has its place
_MOST_KEPT = 16
_UNWRITTEN_BYTE = 0x5A

Request = dict[str, Any]


class Halide:
    @staticmethod
    def load() -> tuple[dict[str, Any], str]:
        from importlib.metadata import version

        import halide

        return {"hl": halide}, version("halide")

    def __init__(self, names: dict[str, Any], request: Request) -> None:
        self._hl, self._names, self._pipeline = names["hl"], names, names["pipeline"]
        self._arguments = [names[name] for name in request["arguments"]]
        print(f"{STATEMENT}target", flush=True)  # a fault here is the user's, and no step's
        self._target = self._hl.Target(request["target"])
        print(f"{STATEMENT}none", flush=True)

    def lower(self, request: Request) -> dict[str, Any]:
        found = (
            self._autoschedule(request["autoscheduler"], request["threads"])
            if request["autoscheduler"]
            else {}
        )
        self._pipeline.compile_to_lowered_stmt("lowered.txt", self._arguments, target=self._target)
        print(f"{STATEMENT}loop nest", flush=True)
        self._pipeline.print_loop_nest()  # which only prints
        return found | {"lowered": Path("lowered.txt").read_text(encoding="utf-8")}

    def _autoschedule(self, name: str, threads: int) -> dict[str, Any]:
        """Its schedule in C++, and the variable of each Func by the name that the C++ has for it."""
        hl = self._hl
        plugins = Path(hl.install_dir()).glob(f"*/*autoschedule_{name.lower()}.*")
        hl.load_plugin(str(next(plugins, f"autoschedule_{name.lower()}")))
        settings = hl.AutoschedulerParams(name, {"parallelism": str(threads)})
        variables = {x.name(): key for key, x in self._names.items() if isinstance(x, hl.Func)}
        numbered = []  # listed first, since an autoscheduler may inline Funcs for good
        with suppress(hl.HalideError):
            for number in count():
                numbered.append(self._pipeline.get_func(number).name())
        source = self._pipeline.apply_autoscheduler(self._target, settings).schedule_source
        aliases = re.findall(r"Func (\S+) = pipeline\.get_func\((\d+)\)", source)
        funcs = variables | {alias: variables.get(numbered[int(number)]) for alias, number in aliases}
        return {"schedule": source, "funcs": funcs}

    def compile(self) -> None:
        self._function = self._pipeline.compile_to_callable(self._arguments, self._target)

    def argument(self, array: Any) -> Any:
        return array

    def empty(self, output: Request) -> Any:
        return np.empty(output["shape"], output["dtype"])

    def run(self, *arguments: Any) -> None:
        self._function(*arguments)

    def array(self, result: Any) -> Any:
        return result


class Tvm:
    @staticmethod
    def load() -> tuple[dict[str, Any], str]:
        import tvm
        from tvm import te, tirx

        return {"tvm": tvm, "te": te, "tirx": tirx}, tvm.__version__

    def __init__(self, names: dict[str, Any], request: Request) -> None:
        self._tvm, self._module = names["tvm"], names["sch"].mod
        host = {"kind": "llvm", "mcpu": self._tvm.target.codegen.llvm_get_system_cpu()}
        is_gpu = request["target"] == "cuda"
        self._target = self._tvm.target.Target({"kind": "cuda", "arch": "sm_80"} if is_gpu else host, host)

    def lower(self, request: Request) -> dict[str, Any]:
        """The function as TVM's own pipeline of passes has it, once it has no blocks and again later."""
        tvm, found = self._tvm, {}
        wanted = {"LowerOpaqueBlock": "loop_nest", "RewriteUnsafeSelect": "lowered"}

        class Watcher:
            def run_after_pass(self, module: Any, info: Any) -> None:
                if key := wanted.get(info.name.rpartition(".")[2]):
                    found[key] = module["main"].without_attr("target").script()

        passes = tvm.tirx.get_default_tir_pipeline(self._target)[0]
        with tvm.transform.PassContext(instruments=[tvm.instrument.pass_instrument(Watcher)()]):
            passes(tvm.tirx.transform.BindTarget(self._target)(self._module))
        return found

    def compile(self) -> None:
        self._function = self._tvm.compile(self._module, target=self._target).jit()["main"]

    def argument(self, array: Any) -> Any:
        return self._tvm.runtime.tensor(array)

    def empty(self, output: Request) -> Any:
        return self._tvm.runtime.empty(output["shape"], output["dtype"])

    def run(self, *arguments: Any) -> None:
        self._function(*arguments)

    def array(self, result: Any) -> Any:
        return result.numpy()


class Server:
    def __init__(self, compiler: type[Halide | Tvm]) -> None:
        self._compiler = compiler
        self._kept: dict[str, tuple[Halide | Tvm, list[Any], list[Request]]] = {}  # for timing, by key

    def start(self, request: Request) -> dict[str, Any]:
        self._modules, version = self._compiler.load()
        return {"version": version}

    def lower(self, request: Request) -> dict[str, Any]:
        """A program for this machine is also compiled, and waits for the `run` that may follow."""
        names = dict(self._modules)
        for number, statement in enumerate(request["statements"]):
            print(f"{STATEMENT}{number}", flush=True)
            exec(statement, names)
        print(f"{STATEMENT}none", flush=True)
        self._program = self._compiler(names, request)
        found, start = self._program.lower(request), time.perf_counter()
        print(f"{STATEMENT}none", flush=True)
        if request["compiles"]:
            self._program.compile()
        return found | {"seconds": time.perf_counter() - start}

    def run(self, request: Request) -> dict[str, Any]:
        program = self._program
        inputs = [
            program.argument(np.fromfile(x["file"], x["dtype"]).reshape(x["shape"]))
            if "file" in x
            else x["value"]
            for x in request["inputs"]
        ]
        results = [program.argument(_marked(output)) for output in request["outputs"]]
        program.run(*inputs, *results)
        for output, result in zip(request["outputs"], results, strict=True):
            program.array(result).tofile(output["file"])
        if request["key"]:
            self._kept = dict(list(self._kept.items())[1 - _MOST_KEPT :])
            self._kept[request["key"]] = program, inputs, request["outputs"]
        return {}

    def time(self, request: Request) -> dict[str, Any]:
        """As for our own kernels, the time includes allocating the outputs. A forgotten program has none."""
        if request["key"] not in self._kept:
            return {}
        program, inputs, outputs = self._kept[request["key"]]
        start = time.perf_counter()
        program.run(*inputs, *map(program.empty, outputs))
        return {"seconds": time.perf_counter() - start}


def _marked(output: Request) -> Any:
    """An array of an unlikely value. In reused memory, an unwritten element could hold an earlier result."""
    array = np.empty(output["shape"], output["dtype"])
    array.reshape(-1).view(np.uint8)[:] = 1 if output["dtype"] == "bool" else _UNWRITTEN_BYTE
    return array


def main() -> None:
    server = Server(Halide if sys.argv[1] == "halide" else Tvm)
    for _ in sys.stdin:
        request = json.loads(Path("request.json").read_text(encoding="utf-8"))
        try:
            answer = getattr(server, request["action"])(request)
        except Exception as error:
            answer = {"error": type(error).__name__, "message": str(error)}
        Path("answer.part").write_text(json.dumps(answer), encoding="utf-8")
        Path("answer.part").replace("answer.json")


if __name__ == "__main__":
    main()
