"""What went wrong, as data that a picture can highlight and a UI can offer fixes for."""

import reprlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from workbench.ids import AxisId, TensorId


class Kind(StrEnum):
    """What a diagnostic is about. Each equals its string, which is what users compare, and files hold."""

    # An argument, an input or a name is wrong.
    BAD_ALLOCATION = "bad-allocation"
    BAD_ARGUMENT = "bad-argument"
    BAD_ARGUMENTS = "bad-arguments"
    BAD_ARITHMETIC = "bad-arithmetic"
    BAD_DTYPE = "bad-dtype"
    BAD_EXECUTOR = "bad-executor"
    BAD_FACTOR = "bad-factor"
    BAD_INPUT = "bad-input"
    BAD_KNOB = "bad-knob"
    BAD_LOOPS = "bad-loops"
    BAD_MESH = "bad-mesh"
    BAD_NAME = "bad-name"
    BAD_ORDER = "bad-order"
    BAD_SETTING = "bad-setting"
    BAD_STRIDES = "bad-strides"
    AMBIGUOUS_NAME = "ambiguous-name"
    NAME_TAKEN = "name-taken"
    NO_OUTPUTS = "no-outputs"
    NO_SUCH_AXIS = "no-such-axis"
    NO_SUCH_ITEM = "no-such-item"
    NO_SUCH_LOAD = "no-such-load"
    NO_SUCH_POSITION = "no-such-position"
    NO_SUCH_PROGRAM = "no-such-program"
    NO_SUCH_SCALAR = "no-such-scalar"
    NO_SUCH_SIZE = "no-such-size"
    NO_SUCH_STEP = "no-such-step"
    NO_SUCH_TENSOR = "no-such-tensor"
    NO_VALUE_YET = "no-value-yet"
    OTHER_FUSION = "other-fusion"
    OVERFLOW = "overflow"
    REPEATED_AXIS = "repeated-axis"
    SHAPE_MISMATCH = "shape-mismatch"
    TENSOR_GONE = "tensor-gone"
    UNKNOWN_BACKEND = "unknown-backend"
    UNKNOWN_DTYPE = "unknown-dtype"
    UNKNOWN_FORM = "unknown-form"
    UNKNOWN_KIND = "unknown-kind"
    UNKNOWN_MEMORY = "unknown-memory"
    UNKNOWN_MODE = "unknown-mode"
    UNKNOWN_OP = "unknown-op"
    UNKNOWN_PARALLEL_TYPE = "unknown-parallel-type"
    UNKNOWN_POLICY = "unknown-policy"
    UNKNOWN_RULE = "unknown-rule"
    UNKNOWN_SIZE = "unknown-size"
    UNKNOWN_TAIL = "unknown-tail"
    UNKNOWN_TARGET = "unknown-target"

    # A step or another call is refused.
    ALREADY_SCHEDULED = "already-scheduled"
    AXIS_INLINED = "axis-inlined"
    AXIS_PARALLEL = "axis-parallel"
    CANNOT_ALIAS = "cannot-alias"
    CANNOT_CACHE = "cannot-cache"
    CANNOT_COMMIT = "cannot-commit"
    CANNOT_COMPUTE_AT = "cannot-compute-at"
    CANNOT_EXPORT = "cannot-export"
    CANNOT_GROUP = "cannot-group"
    CANNOT_INLINE = "cannot-inline"
    CANNOT_MERGE = "cannot-merge"
    CANNOT_REPLAY = "cannot-replay"
    CANNOT_RFACTOR = "cannot-rfactor"
    CANNOT_SEGMENT = "cannot-segment"
    CANNOT_SHIFT = "cannot-shift"
    CANNOT_SHRINK = "cannot-shrink"
    CANNOT_STORE_AT = "cannot-store-at"
    CANNOT_SWIZZLE = "cannot-swizzle"
    EXTENT_NOT_CONSTANT = "extent-not-constant"
    LEFT_OUT = "left-out"
    MUST_BE_GLOBAL = "must-be-global"
    NEEDS_TENSOR_CORES = "needs-tensor-cores"
    NEVER_TIMED = "never-timed"
    NO_CONSUMER = "no-consumer"
    NO_PRODUCER = "no-producer"
    NOT_A_BROADCAST = "not-a-broadcast"
    NOT_A_CONSUMER = "not-a-consumer"
    NOT_A_COPY = "not-a-copy"
    NOT_A_LOOP = "not-a-loop"
    NOT_COMPUTED = "not-computed"
    NOT_RUN = "not-run"
    NOT_TIMED = "not-timed"
    NOTHING_TO_BYPASS = "nothing-to-bypass"
    NOTHING_TO_MINIMIZE = "nothing-to-minimize"
    NOTHING_TO_REDO = "nothing-to-redo"
    NOTHING_TO_UNDO = "nothing-to-undo"
    NOTHING_TUNED = "nothing-tuned"
    ORDERED_AXIS = "ordered-axis"
    PLACED = "placed"
    SEVERAL_REDUCTIONS = "several-reductions"

    # The schedule is incorrect.
    AMBIGUOUS_PROMOTION = "ambiguous-promotion"
    BROKEN_PROMISE = "broken-promise"
    CANNOT_INDEX = "cannot-index"
    CANNOT_ORDER = "cannot-order"
    DIVERGENT_BARRIER = "divergent-barrier"
    HALIDE_ERROR = "halide-error"
    ILLEGAL_CIRCULAR_BUFFER = "illegal-circular-buffer"
    ILLEGAL_CP_ASYNC = "illegal-cp-async"
    ILLEGAL_GROUPING = "illegal-grouping"
    ILLEGAL_SHARDING = "illegal-sharding"
    ILLEGAL_TMA = "illegal-tma"
    ILLEGAL_VECTORIZE = "illegal-vectorize"
    IN_PLACE_RACE = "in-place-race"
    INCONSISTENT_PARALLELIZATION = "inconsistent-parallelization"
    LAUNCH_TOO_LARGE = "launch-too-large"
    LOOP_SELF_MAPPING = "loop-self-mapping"
    MISALIGNED = "misaligned"
    MISSING_SYNC = "missing-sync"
    NEEDLESS_PROMOTION = "needless-promotion"
    NO_PROMOTION = "no-promotion"
    NVFUSER_ERROR = "nvfuser-error"
    OUT_OF_BOUNDS = "out-of-bounds"
    RACE = "race"
    REPEATED_PARALLEL_TYPE = "repeated-parallel-type"
    SELF_MAPPING = "self-mapping"
    SIBLINGS_DIFFER = "siblings-differ"
    STORE_RACE = "store-race"
    SYMPTOM = "symptom"
    TOO_MANY_THREADS = "too-many-threads"
    TOO_MUCH_SHARED_MEMORY = "too-much-shared-memory"
    TVM_ERROR = "tvm-error"
    UNINITIALISED_READ = "uninitialised-read"
    WRONG_ELEMENT = "wrong-element"
    WRONG_VALUE = "wrong-value"

    # An explanation: why inlining stops, or what the widget says of a selection.
    BULK = "bulk"
    COMPUTED_INDEX = "computed-index"
    CONSTRAINED = "constrained"
    CUT = "cut"
    EXCLUDED = "excluded"
    FACT = "fact"
    FULLY_INLINED = "fully-inlined"
    GROUPED = "grouped"
    INDIRECT = "indirect"
    INPUT = "input"
    MAPPING = "mapping"
    MISMATCH = "mismatch"
    NOT_INLINED = "not-inlined"
    PERSISTENT = "persistent"
    PROMOTED = "promoted"
    REDUCTION = "reduction"
    RESIZED = "resized"
    RESOLVED_TWICE = "resolved-twice"
    SQUEEZED = "squeezed"
    UNROLLED = "unrolled"
    VECTORIZED = "vectorized"

    # A paste stopped.
    INVALID_HALIDE = "invalid-halide"
    NO_PROGRAM = "no-program"
    NOT_MODELLED = "not-modelled"
    NOT_UNDERSTOOD = "not-understood"
    OUT_OF_SCOPE = "out-of-scope"
    PASTE_STOPPED = "paste-stopped"
    SECOND_FUSION = "second-fusion"
    SYNTAX_ERROR = "syntax-error"
    UNDEFINED_NAME = "undefined-name"

    # A limit was met, or the machine lacks something.
    CANCELLED = "cancelled"
    CANNOT_INSTALL = "cannot-install"
    CANNOT_LOAD = "cannot-load"
    CANNOT_SAVE = "cannot-save"
    CUDA_FAILED = "cuda-failed"
    INTERNAL_ERROR = "internal-error"
    NO_GPU = "no-gpu"
    NO_HALIDE = "no-halide"
    NO_JUPYTERLAB = "no-jupyterlab"
    NO_NVFUSER = "no-nvfuser"
    NO_PYTORCH = "no-pytorch"
    NO_TOUR = "no-tour"
    NO_TVM = "no-tvm"
    NUMBA_CUDA_MISSING = "numba-cuda-missing"
    OUT_OF_MEMORY = "out-of-memory"
    TOO_DEEP = "too-deep"
    TOO_LARGE = "too-large"
    TOO_LARGE_TO_MAP = "too-large-to-map"
    TOO_LARGE_TO_SIMULATE = "too-large-to-simulate"

    __repr__ = str.__repr__


@runtime_checkable
class Fix(Protocol):
    """A `Step` that a diagnostic offers. Steps raise diagnostics, so this module cannot import them."""

    def summary(self, state: Any) -> str: ...


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """A problem that the workbench found.

    Attributes:
        kind: A stable string that identifies the kind of problem, such as "missing-sync".
        message: What happened, where, and what to do.
        tensors: The internal ids of the tensors involved.
        axes: The internal ids of the axes involved.
        line: The line of the pasted text, if the problem has one.
        fixes: Steps that would help. Pass one to `Fusion.apply`.
        wanted: For a paste that stopped at an undefined name, the name to pass to `wb.paste`.
    """

    kind: Kind
    message: str
    tensors: tuple[TensorId, ...] = ()
    axes: tuple[AxisId, ...] = ()
    line: int | None = None
    fixes: tuple[Fix, ...] = ()
    wanted: str | None = field(default=None, kw_only=True)  # a name whose value would let a paste read on

    def __str__(self) -> str:
        return self.message if self.line is None else f"Line {self.line}: {self.message}"


class Error(Exception):
    """The exception for any call that the workbench refuses.

    Attributes:
        diagnostic: The `Diagnostic` that describes the problem.
    """

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic


def refusal(
    kind: Kind,
    message: str,
    *,
    tensors: Iterable[TensorId] = (),
    axes: Iterable[AxisId] = (),
    line: int | None = None,
    fixes: Iterable[Fix] = (),
) -> Error:
    """An error to raise. The message says what is wrong, where, and what to try."""
    return Error(Diagnostic(kind, message, tuple(tensors), tuple(axes), line, tuple(fixes)))


class _Brief(reprlib.Repr):
    """`reprlib` calls the method that is named after a value's class."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 2, 60, 60

    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if x.bit_length() <= 128 else f"a number of {x.bit_length()} bits"

    def repr_tuple(self, x: tuple[Any, ...], level: int) -> str:
        """A step holds the user's lists as tuples."""
        return self.repr_list(list(x[: self.maxlist + 1]), level)

    def repr_ndarray(self, x: Any, level: int) -> str:
        return f"an array of shape {list(x.shape)}"

    def repr_Tensor(self, x: Any, level: int) -> str:
        return f"the tensor {x.name}" if getattr(x, "name", None) else "another library's tensor"

    def repr_TensorRef(self, x: Any, level: int) -> str:
        return "a tensor"

    def repr_Const(self, x: Any, level: int) -> str:
        return self.repr1(x.value, level)

    def repr_Symbol(self, x: Any, level: int) -> str:
        return f"the scalar {x.name}"

    def repr_Call(self, x: Any, level: int) -> str:
        return f"a formula of type {x.dtype}"

    repr_Load = repr_Position = repr_Reduce = repr_ReduceIndex = repr_Call


def shown(value: object) -> str:
    """An argument as a message quotes it: short, and with none of the IR's internals."""
    return _Brief().repr(value)


def as_text(value: object) -> str:
    """An argument that should be a word. `str` of anything else could be vast, or could fail."""
    return str(value) if isinstance(value, str) else shown(value)


def one_of(value: object, choices: Collection[str], noun: str, kind: Kind) -> str:
    """The value, if it is among the choices. `noun` completes "There is no …"."""
    if not isinstance(value, str) or value not in choices:
        raise refusal(kind, f"There is no {noun} {shown(value)}. Use one of {', '.join(choices)}.")
    return value


def plural(count: int, singular: str, several: str | None = None) -> str:
    return f"{count} {singular if count == 1 else several or singular + 's'}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """A few names, for a sentence: "a, b, c and 5 more"."""
    *first, last = names
    if len(first) >= most:
        first, last = first[: most - 1], f"{len(first) - most + 2} more"
    return f"{', '.join(first)} and {last}" if first else last
