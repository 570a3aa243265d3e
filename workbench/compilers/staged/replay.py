"""One state of a fusion in the real compiler: lowered, run and timed there."""

from __future__ import annotations

import re
import tempfile
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arith.expr import Symbol
from workbench.backends.cpu.launch import thread_count
from workbench.backends.runners import Runner
from workbench.backends.runtime.arrays import Array, corner, on_host
from workbench.backends.runtime.call import Call
from workbench.backends.runtime.memory import require_memory
from workbench.compilers.process import Outcome
from workbench.compilers.staged.session import Session
from workbench.compilers.staged.worker import STATEMENT
from workbench.diagnostics import Diagnostic, Error, Kind, refusal
from workbench.export.staged import WRITERS, HalideWriter
from workbench.ir.history import History, Node
from workbench.schedule.builder import flattened

_LONGEST_MESSAGE = 1500
_TARGETS = '. Pass a target such as "host" or "host-strict_float".'
_PLACE = re.compile(rf"^{STATEMENT}(.*)\n", re.MULTILINE)
_CPP_FRAMES = re.compile(r"^(Stack trace:|\s+File .*, line \d+.*|\s+\d+: .*)\n?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Settings:
    session: Session
    seconds: float  # for each request
    autoscheduler: str | None = None
    target: str | None = None  # Halide's


class Fault(Error):
    """The compiler's refusal, crash or hang. `node` is the step whose statement it was at, if any."""

    def __init__(self, diagnostic: Diagnostic, node: Node | None = None, is_hang: bool = False) -> None:
        super().__init__(diagnostic)
        self.node, self.is_hang = node, is_hang


class Replay(Runner):
    """Making one refuses a step that the compiler cannot express. Its methods raise a `Fault`."""

    def __init__(self, history: History, call: Call, settings: Settings) -> None:
        super().__init__(call)
        self.settings, self.session = settings, settings.session
        steps = [
            (node, taken) for node in history.path() if node.step for taken in flattened([node.transition])
        ]
        self._nodes, self._key, self._compile_seconds = [node for node, _ in steps], uuid.uuid4().hex, 0.0
        sizes = {symbol.name: value for symbol, value in call.scalars.items()} | dict(call.binding.sizes)
        is_for_cpu = bool(settings.target) and set(str(settings.target).split("-")).isdisjoint(_GPU_FEATURES)
        self.writer = writer = WRITERS[self.session.name]([taken for _, taken in steps], sizes, is_for_cpu)
        if settings.autoscheduler and isinstance(writer, HalideWriter):
            self.lines, is_for_gpu = (
                writer.algorithm + writer.estimates,
                settings.autoscheduler == "Anderson2021",
            )
        else:
            self.lines, is_for_gpu = writer.algorithm + writer.directives, writer.schedule.has_threads
        default = {"halide": ("host", "host-cuda"), "tvm": ("llvm", "cuda")}[self.session.name][is_for_gpu]
        self.target = settings.target or default
        features = set(self.target.split("-"))
        self.can_run = bool(features & {"host", "llvm"}) and features.isdisjoint(_GPU_FEATURES)
        if writer.has_undefined_values:
            self.doubt = f"{self.session.title} leaves a buffer unwritten, so its results are undefined."

    @property
    def device(self) -> str:  # type: ignore[override]
        return f"{self.session.title} {self.session.version}"

    def lower(self) -> Mapping[str, Any]:
        """The worker's answer, with the `loop_nest` and the `lowered` code."""
        request = {
            "action": "lower",
            "statements": [line.text for line in self.lines],
            "arguments": self.writer.arguments,
            "target": self.target,
            "autoscheduler": self.settings.autoscheduler,
            "threads": thread_count(),
            "compiles": self.can_run,
        }
        outcome = self._ask(request, "refuses it")
        self._compile_seconds = outcome.answer["seconds"]
        printed = outcome.log.partition(f"{STATEMENT}loop nest\n")[2].partition(STATEMENT)[0]
        return {"loop_nest": printed, **outcome.answer}

    def run(self) -> list[Array]:
        """Lower it and run it, and keep it in the worker for timing."""
        if not self.can_run:
            message = (
                f"This was compiled for the target {self.target}, but the workbench runs "
                f"{self.session.title} only on this machine's CPU."
            )
            raise refusal(Kind.NOT_RUN, message)
        with self.session.held():
            self.lower()
            return self.run_lowered(self._key)

    def run_lowered(self, key: str | None = None) -> list[Array]:
        """The session must have been held since `lower`."""
        call, results = self._call, self.writer.outputs
        require_memory(
            2 * sum(int(np.prod(x.shape)) * x.dtype.itemsize for x in results), "Running this pipeline"
        )
        with tempfile.TemporaryDirectory(prefix="workbench-") as folder:

            def filed(name: str, shape: tuple[int, ...], dtype: str) -> dict[str, Any]:
                return {"file": str(Path(folder, name)), "shape": shape, "dtype": dtype}

            inputs: list[dict[str, Any]] = []
            for place, given in enumerate(call.state.inputs):
                if isinstance(given, Symbol):
                    inputs.append({"value": np.asarray(call.scalars[given]).item()})
                else:
                    array = self.writer.pipeline.arrays[given]
                    inputs.append(filed(f"input{place}", array.shape, array.dtype))
                    np.ascontiguousarray(corner(on_host(call.arrays[given]), array.shape)).tofile(
                        inputs[-1]["file"]
                    )
            outputs = [filed(f"output{place}", x.shape, x.dtype) for place, x in enumerate(results)]
            self._ask({"action": "run", "inputs": inputs, "outputs": outputs, "key": key}, "fails as it runs")
            stored = [
                np.fromfile(x["file"], y.dtype.numpy).reshape(y.shape)
                for x, y in zip(outputs, results, strict=True)
            ]
        return [
            x if y.shape == y.seen else np.broadcast_to(x, y.seen)
            for x, y in zip(stored, results, strict=True)
        ]

    def compile_seconds(self) -> float:
        return self._compile_seconds

    def seconds(self) -> float:
        """As the worker measures it, so that passing the request is not counted."""
        request = {"action": "time", "key": self._key}
        with self.session.held():
            if not (answer := self._ask(request, "fails as it runs").answer):  # another program crashed it
                self.run()
                answer = self._ask(request, "fails as it runs").answer
        return float(answer["seconds"])

    def _ask(self, request: Mapping[str, Any], how: str) -> Outcome:
        outcome = self.session.ask(request, self.settings.seconds)
        if not outcome.fault and "error" not in outcome.answer:
            return outcome
        place = ["none", *_PLACE.findall(outcome.log)][-1]
        if place == "target" and not outcome.fault:
            raise refusal(Kind.BAD_ARGUMENT, _tidy(outcome.answer["message"]).partition("\n")[0] + _TARGETS)
        step = self.lines[int(place)].step if place.isdecimal() else None
        if outcome.fault:
            message = f"{outcome.fault} {_tidy(_PLACE.split(outcome.log)[-1])}".strip()
        else:
            who = self.settings.autoscheduler if request["action"] == "lower" else None
            message = (
                f"{self.device}{f', with {who},' if who else ''} {how}: {_tidy(outcome.answer['message'])}"
            )
        node = None if step is None else self._nodes[step]
        raise Fault(Diagnostic(self.session.error, message), node, outcome.is_hang)


_GPU_FEATURES = ("cuda", "opencl", "metal", "vulkan", "webgpu", "d3d12compute")


def without_numbers(text: str) -> str:
    """Halide makes names unique across a process, so the second `blur` that it meets is `blur$1`."""
    return re.sub(r"\$\d+", "", text)


def _tidy(message: str) -> str:
    """TVM prints the whole module between its first line and its reason."""
    head, _, reason = message.rpartition("Error message: ")
    text = f"{head.partition(chr(10))[0]} {reason}" if head else message
    text = without_numbers(_CPP_FRAMES.sub("", text)).strip().removeprefix("Error: ")
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}…"
