"""Which quoted kernel computes each segment, which tensors its names mean, and how it is launched."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

from workbench.analysis.segments import Segment, segments
from workbench.arith.expr import Expr, Symbol
from workbench.diagnostics import Kind, listed, plural, refusal, shown
from workbench.frontend.nvfuser.cuda import QuotedKernel, kernels_in
from workbench.frontend.nvfuser.dump import launch_sizes
from workbench.ir.domain import ParallelType
from workbench.ir.history import History, Source
from workbench.ir.log import Log
from workbench.ir.state import State
from workbench.ir.tensor import Tensor
from workbench.lower.binding import Binding
from workbench.lower.device import H100
from workbench.lower.kernel_ir import LAUNCH_NAMES, WARP, Launch

Dim3 = int | Sequence[int] | None
_WITHOUT_KERNEL = ("expr_eval", "no_op")
_DIMS = [f"{level}Dim.{axis}" for level in ("grid", "block") for axis in "xyz"]
_ADVICE = (
    "Paste a log that was made with NVFUSER_DUMP=cuda_kernel among its options, "
    "or generate one with f.ask_nvfuser()."
)


@dataclass(frozen=True)
class Pair:
    """A segment and its kernel, if it has one. `tensors` and `scalars` go by the kernel's names."""

    segment: Segment
    scheduler: str | None = None
    kernel: QuotedKernel | None = None
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    scalars: Sequence[Expr | None] = ()  # for its scalar parameters, in order
    printed_launch: Mapping[str, int] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"kernel {self.segment.number + 1}" + (f" ({self.scheduler})" if self.scheduler else "")


def paired(history: History) -> tuple[State, list[Pair]]:
    """The fusion that the kernels were made for, which for a log is that of its last stage."""
    source = history.source
    if source is None or "__global__" not in source.text:
        message = f"This fusion was not pasted with a CUDA kernel from nvFuser. {_ADVICE}"
        raise refusal(Kind.NO_PROGRAM, message)
    if source.log and any(segment.cuda for segment in source.log.segments):
        state = [node for node in history.branch() if node.stage is not None][-1].state
        return state, [_logged(state, source.log, segment) for segment in segments(state)]
    return history.state, [_quoted(history.state, source)]


def _logged(state: State, log: Log, segment: Segment) -> Pair:
    if segment.group is None:
        if not state.groups:
            message = (
                "The paste stopped before the segments that the log's CUDA kernels belong to, so they "
                "cannot be run. Fix the line where it stopped first."
            )
            raise refusal(Kind.NOT_RUN, message)
        return Pair(segment)
    logged = log.segments[segment.group]
    kernels = kernels_in(logged.cuda.text, logged.cuda.line) if logged.cuda else []
    if not kernels:
        if logged.scheduler in _WITHOUT_KERNEL:
            return Pair(segment, logged.scheduler)
        raise refusal(Kind.NO_PROGRAM, f"The log has no CUDA for kernel {segment.number + 1}. {_ADVICE}")
    tensors = _by_name(state, segment, dict(logged.renamed))
    launch = launch_sizes(logged.parameters.text if logged.parameters else "") | launch_sizes(logged.launch)
    scalars = logged.scalars or [x for x in state.inputs if isinstance(x, Symbol) and len(log.segments) == 1]
    return Pair(segment, logged.scheduler, kernels[0], tensors, scalars, launch)


def _by_name(state: State, segment: Segment, renamed: Mapping[str, str]) -> dict[str, Tensor]:
    own = {state[id_].name: state[id_] for id_ in (*segment.inputs, *segment.tensors)}
    given = {tensor.name: tensor for tensor in state.input_tensors}
    return given | own | {printed: x for printed, name in renamed.items() if (x := state.named(name))}


def _quoted(state: State, source: Source) -> Pair:
    """A kernel beside a script or a dump. Of several, it is the first after the program that fits it."""
    start = next((choice.line for choice in source.programs if choice.is_picked), 0)
    kernels = sorted(kernels_in(source.text), key=lambda kernel: kernel.line < start)
    if not kernels:
        message = f"This fusion was not pasted with a CUDA kernel from nvFuser. {_ADVICE}"
        raise refusal(Kind.NO_PROGRAM, message)
    parts = segments(state)
    for kernel in kernels if len(parts) == 1 else ():
        if tensors := _fitted(state, parts[0], kernel, source.is_printed):
            scalars = [item for item in state.inputs if isinstance(item, Symbol)]
            printed = launch_sizes(source.text) if len(kernels) == 1 else {}
            return Pair(parts[0], None, kernel, tensors, scalars, printed)
    message = (
        f"The text has {plural(len(kernels), 'kernel')}, but none whose parameters match this fusion's "
        f"inputs and outputs. {_ADVICE} To check a kernel without its fusion, use wb.check_cuda(text)."
    )
    raise refusal(Kind.NO_PROGRAM, message, line=kernels[0].line)


def _fitted(state: State, segment: Segment, kernel: QuotedKernel, is_printed: bool) -> dict[str, Tensor]:
    """nvFuser passes the inputs and then the outputs. A dump's tensors have the kernel's own names."""
    inputs = state.input_tensors
    passed = [parameter for parameter in kernel.parameters if parameter.rank is not None]
    outputs = [state[id_] for id_ in dict.fromkeys(state.outputs) if not state[id_].is_input]
    named = _by_name(state, segment, {}) if is_printed else {}
    if {tensor.name for tensor in outputs} <= named.keys() & {x.name for x in passed}:
        return named
    for wanted in ([*inputs, *outputs], [*(x for x in inputs if x.id in segment.inputs), *outputs]):
        pairs = list(zip(passed, wanted, strict=False))
        if len(pairs) == len(wanted) and all((x.dtype, x.rank) == (y.dtype, len(y.shape)) for x, y in pairs):
            return named | {parameter.name: tensor for parameter, tensor in pairs}
    return {}


def scheduled_launch(state: State, binding: Binding, pair: Pair) -> dict[str, int]:
    """The widest loop of each type, in whole warps if one is padded, or else what nvFuser printed."""
    sizes, is_padded = dict(pair.printed_launch), False
    dims = dict(zip(LAUNCH_NAMES, _DIMS, strict=True))
    for tensor in (state[id_] for id_ in pair.segment.tensors):
        for axis in tensor.domain(tensor.loop):
            if axis.parallel in dims:
                extent = (
                    1
                    if axis.is_broadcast and axis.parallel in list(dims)[:3]
                    else binding.evaluate(axis.extent)
                )
                sizes[dims[axis.parallel]] = max(sizes.get(dims[axis.parallel], 0), extent)
                is_padded |= axis.parallel is ParallelType.TIDX and "_p" in (axis.marks or "")
    if is_padded or (pair.kernel and "warpReduceTIDX<" in pair.kernel.text and "blockDim.x" in sizes):
        sizes["blockDim.x"] = -(-sizes["blockDim.x"] // WARP) * WARP
    return sizes


def launch_of(kernel: QuotedKernel, known: Mapping[str, int], grid: Dim3, block: Dim3) -> Launch:
    """The user's sizes come before the `known` ones. One that the kernel uses is never guessed."""
    sizes = {**known, **_given("grid", grid), **_given("block", block)}
    used = {
        f"{'block' if name in ('threadIdx', 'blockDim') else 'grid'}Dim.{axis}"
        for name, axis in re.findall(r"\b(threadIdx|blockIdx|blockDim|gridDim)\.([xyz])", kernel.text)
        if name.endswith("Idx") or not sizes
    }
    if missing := sorted(used - sizes.keys()):
        message = (
            f"The text does not give {listed(missing)}. Pass the launch dimensions, as in grid=(8, 2), "
            "block=128. nvFuser prints them with NVFUSER_DUMP=launch_param."
        )
        raise refusal(Kind.UNKNOWN_SIZE, message, line=kernel.line)
    bx, by, bz, tx, ty, tz = (sizes.get(name, 1) for name in _DIMS)
    if (launch := Launch((bx, by, bz), (tx, ty, tz))).threads > H100.max_threads:
        message = (
            f"The launch has {launch.threads:,} threads per block, "
            f"but a GPU allows at most {H100.max_threads:,}."
        )
        raise refusal(Kind.LAUNCH_TOO_LARGE, message, line=kernel.line)
    return launch


def _given(level: str, sizes: Dim3) -> dict[str, int]:
    if sizes is None:
        return {}
    given = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if not 1 <= len(given) <= 3 or not all(isinstance(x, Integral) and 0 < x < 2**31 for x in given):
        message = f"{level} must be one to three positive integers, not {shown(sizes)}."
        raise refusal(Kind.BAD_ARGUMENT, message)
    return {f"{level}Dim.{axis}": int(size) for axis, size in zip("xyz", [*given, 1, 1], strict=False)}
