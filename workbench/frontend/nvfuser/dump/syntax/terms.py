"""Reads the parts of a dump's statements: tensors, axes, scalars and calls."""

from __future__ import annotations

import re
from itertools import count, pairwise
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Symbol, call, cast, const
from workbench.diagnostics import Kind, refusal
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.dump.draft import dtype_of, unmodelled
from workbench.frontend.nvfuser.dump.extensions import FORMULA_PARTS, formula_part
from workbench.frontend.nvfuser.dump.printed import Apply, Axes, View
from workbench.frontend.nvfuser.dump.syntax.scanner import Scanner
from workbench.ids import AxisId
from workbench.ir.domain import AxisKind, IterDomain, ParallelType
from workbench.ir.load_store import CircularBufferOptions, safe_pending
from workbench.ir.mesh import DeviceMesh
from workbench.ir_text import spellings
from workbench.ops.formulas import on_nvfuser_scalars

_PARALLEL = r"(?:block|thread|device)Idx\.[xyz]|streamIdx|[A-Z]{1,3}"
AXIS = rf"([irbsnvg?])({_PARALLEL})(\d{{0,9}})\{{"
_WHOLE_AXIS = AXIS + r"([^{}]*)\}"
VIEW = rf"(T\d{{1,9}})(?:_(sym|[gslt]))?(?:_({spellings.TYPE}))?\[(?={AXIS}|0?\])"
SCALAR = r"[a-z]\d{1,9}"
_OPERATOR = rf"&&|\|\||<<|>>|[<>=!]=|-(?!>|{AXIS})|[+*%<>&|^]|/(?!/)"
_NUMBER = r"-?(?:\d{1,400}(\.\d*)?(e[-+]?\d+)?|(inf|nan)(?=[),;}]))"
_SIZE = r"(T\d+)\.(?:logical_)?size\[(\d{1,2})\]"
_CIRCULAR_BUFFER = (
    r"circular_buffer\((\d{1,4}),prefetch=(\d{1,4})(?:,pending=(\d{1,4}))?(?:,warp_specialized=(TID[xyz]))?"
    r"(?:,registers=\{(\d{1,3}),(\d{1,3})\})?(?:,slice_position=(\d{1,2}))?\)"
)
_KINDS = {"r": AxisKind.REDUCTION, "b": AxisKind.BROADCAST}
_ON_SIZES = {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "ceil_div": "ceildiv"}


def size_symbol(tensor: str, axis: int | str) -> Symbol:
    return Symbol(f"{tensor}_size{axis}")


def circular_buffer_of(found: re.Match[str] | None) -> CircularBufferOptions | None:
    """A dump and a scheduler's parameters print the options in the same order."""
    if found is None:
        return None
    stages, prefetch, pending, warps, loading, computing, position = found.groups()
    return CircularBufferOptions(
        int(stages),
        int(prefetch),
        int(pending) if pending else safe_pending(int(prefetch)),
        ParallelType(warps) if warps else None,
        (int(loading), int(computing)) if loading else None,
        int(position) if position else None,
    )


class Terms:
    """Scalars that a statement defines are replaced by their values as they are read."""

    def __init__(self, scanner: Scanner) -> None:
        self.scan = scanner
        self._fresh_ids = count(-1, -1)
        self._scalars: dict[str, tuple[Any, int]] = {}
        self._unmodelled: str | None = None
        self._depth = self._weight = 0
        self._marks: dict[AxisId, str] = {}
        self._loaded: dict[str, View] | None = None  # inside a `compute`, the tensors that it reads
        self._types: dict[str, DType] = {}
        self._free: set[str] = set()  # the scalars that were read before any statement defined them
        self._extents: dict[str, tuple[Expr, Expr | None]] = {}  # by their text, which is often repeated

    @property
    def scalars(self) -> dict[str, Expr]:
        return {name: value for name, (value, _) in self._scalars.items() if isinstance(value, Expr)}

    def declare_scalar(self, name: str, dtype: str | None) -> Symbol:
        """A scalar input. Its letter tells its type, unless that is listed."""
        known = spellings.DTYPES.get(dtype or "") or spellings.SCALAR_TYPES.get(name[0], DType.INT64)
        self._types[name] = known
        return Symbol(name, known)

    def define_scalar(self, name: str) -> None:
        self._weight = 0
        self._scalars[name] = self.expression(), self._weight
        if name in self._free:
            self._free.remove(name)
            self._extents.clear()

    def view(self) -> View:
        scan, line, self._unmodelled, self._marks = self.scan, self.scan.line, None, {}
        name, memory, dtype = scan.need(VIEW, "a tensor").groups()[:3]
        loop = () if scan.take(r"0\]") else self.axes(r"\]")
        positions = {}
        while found := scan.take(r"(ca_pos|compute_\w{2,4}|(?:maybe_)?produce_pos)\((?:T\d+,)*(\d{1,4})\)"):
            positions[found[1]] = int(found[2])
        is_at_root, points = bool(scan.take(r"placed_at\(root\)")), {}
        while found := scan.take(r"(placed_at|stored_at)\((T\d{1,9}),(\d{1,4})\)"):
            points[found[1]] = found[2], int(found[3])
        buffer, mesh = circular_buffer_of(scan.take(_CIRCULAR_BUFFER)), self._mesh()
        if memory == "sym":
            self._unmodelled = "symmetric memory"
        inlined = positions.get("ca_pos", positions.get("compute_at", 0))
        beside, produced = positions.get("compute_with", 0), positions.get("produce_pos", 0)
        head = name, line, memory, dtype, loop, inlined, beside
        placed, stored = points.get("placed_at"), points.get("stored_at")
        return View(*head, self._unmodelled, produced, self._marks, is_at_root, placed, stored, buffer, mesh)

    def _mesh(self) -> DeviceMesh | None:
        """Only spaces part its devices, as in `(DeviceMesh{{0 1}{2 3}})`."""
        if not (found := self.scan.take(r"\(DeviceMesh(\{+)[\d{}]*\)")):
            return None
        devices = tuple(int(number[:9]) for number in re.findall(r"\d+", self.scan.as_printed(found)))
        rank = len(found[1])
        # The rows, then the planes and so on, are counted by the braces that open them.
        counts = [len(re.findall(rf"\{{{{{depth}}}\d", found[0])) for depth in range(rank, 0, -1)]
        totals = [*counts, len(devices)]
        shape = tuple(inner // max(outer, 1) for outer, inner in pairwise(totals))
        return DeviceMesh(devices, shape) if devices else None

    def axes(self, closing: str) -> Axes:
        found = []
        while not self.scan.take(closing):
            found.append(self.axis())
            self.scan.take(",")
            if len(found) > (most := LIMITS.dump_axes):
                raise refusal(Kind.TOO_LARGE, f"A tensor has over {most} axes.", line=self.scan.line)
        return tuple(found)

    def axis(self) -> IterDomain:
        text = whole[4] if (whole := self.scan.peek(_WHOLE_AXIS)) else ""
        kind, parallel, number = self.scan.need(AXIS, "an axis such as iS0{i0}").groups()
        if text in self._extents:
            self.scan.at += len(text)
            extent, expanded = self._extents[text]
        else:
            weight, extent = self._weight, self.size()
            expanded, self._weight = self.size() if self.scan.take("ex") else None, weight
        if self.scan.peek(":") or kind in "svg":
            raise unmodelled("shifted, strided or gathered axes", self.scan.line)
        marks = self.scan.need(r"\}(rf)?((?:_p)?(?:_c)?)", "the end of an axis")
        self._extents |= {text: (extent, expanded)} if text else {}
        id_ = AxisId(int(number) if number else next(self._fresh_ids))
        if mark := "n" * (kind == "n") + marks[2]:
            self._marks[id_] = mark
        if parallel not in spellings.PARALLEL_TYPES:
            self._unmodelled = f"the parallel type {parallel}"
        spread = spellings.PARALLEL_TYPES.get(parallel, ParallelType.SERIAL)
        return IterDomain(id_, extent, _KINDS.get(kind, AxisKind.ITERATION), spread, expanded, bool(marks[1]))

    def size(self) -> Expr:
        self._weight = 0
        if not isinstance(size := self.expression(), Expr) or not size.dtype.is_integer:
            raise self.scan.expected("an integer")
        return cast(size, DType.INT64)

    def expression(self) -> Any:
        """The printer brackets every operation, so there is no precedence."""
        value = self._operand()
        while found := self.scan.take(_OPERATOR):
            value = _applied(spellings.OPERATORS.get(found[0], found[0]), (value, self._operand()))
        return value

    def statement_value(self) -> Any:
        """A reduction ends with no semicolon, so a `-` or a `*` below it is the start of some prose."""
        self._weight = 0
        if self.scan.take(r"compute\("):
            self._loaded = loaded = dict[str, View]()
            (arguments, options), self._loaded = self._arguments(r"\)"), None
            return Apply("compute", (*arguments, *loaded.values()), options)
        return self._operand() if self.scan.peek(r"(?:reduction|Welford)\(") else self.expression()

    def _operand(self) -> Any:
        self._depth += 1
        self._weight += 1
        try:
            deepest, most_terms = LIMITS.dump_expression_depth, LIMITS.dump_expression_terms
            if self._depth > deepest or self._weight > most_terms:
                message = (
                    f"This expression is nested more than {deepest} deep, or has over {most_terms} terms."
                )
                raise refusal(Kind.TOO_LARGE, message, line=self.scan.line)
            return self._fields(self._primary())
        finally:
            self._depth -= 1

    def _primary(self) -> Any:
        scan = self.scan
        if scan.peek(VIEW):
            return self.view()
        if found := scan.take(_NUMBER):
            is_float = any(found.groups()) or len(found[0]) > 19
            return const(float(found[0]) if is_float else int(found[0]))
        if scan.peek(r"std::complex|c\d"):
            raise unmodelled("complex types", scan.line)
        if scan.peek(AXIS):
            return self.axis()
        if found := scan.take(SCALAR):
            dtype = self._types.get(found[0]) or spellings.SCALAR_TYPES.get(found[0][0], DType.INT64)
            value, weight = self._scalars.get(found[0], (Symbol(found[0], dtype), 0))
            self._weight += weight
            self._free |= set() if found[0] in self._scalars else {found[0]}
            return value
        if found := scan.take(_SIZE):
            return size_symbol(found[1], found[2])
        if found := scan.take(r"(block|grid)Dim\.([xyz])"):
            return Symbol(f"{found[1]}Dim_{found[2]}")
        if found := scan.take("true|false"):
            return const(found[0] == "true")
        if found := scan.take(r"[-!~]"):
            return _applied(spellings.PREFIXES[found[0]], (self._operand(),))
        if found := scan.take(rf"\(({spellings.TYPE})\)\(|([A-Za-z_][\w.:<>]{{0,60}})\("):
            arguments, options = self._arguments(r"\)")
            if self._loaded is not None and found[2] in FORMULA_PARTS:
                self._loaded |= {view.name: view for view in arguments if isinstance(view, View)}
                return formula_part(found[2], arguments, options)
            return _applied(found[1] or found[2], arguments, options)
        if scan.take(r"\{"):
            return self._arguments(r"\}")[0]
        if scan.take(r"\("):
            value = self.expression()
            scan.need(r"\)", "a closing bracket")
            return value
        return scan.need(r"[A-Za-z_]\w{0,60}(?=[,)])", "a value")[0]

    def _fields(self, value: Any) -> Any:
        """`getMetaData(T0).logical_size[1]`, which may be spread over three statements."""
        if not isinstance(value, Apply):
            return value
        if value.name == "getMetaData" and self.scan.take(r"\.(?:logical_)?size"):
            value = Apply("sizes", value.arguments)
        if value.name == "sizes" and (found := self.scan.take(r"\[(\d{1,2})\]")):
            tensor = value.arguments[0] if value.arguments else None
            return size_symbol(tensor.name if isinstance(tensor, View) else str(tensor), found[1])
        return value

    def _arguments(self, closing: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Not every printer puts commas between them. Welford's initial values have one keyword for three."""
        values, options = [], {}
        while not self.scan.take(closing):
            keyword = self.scan.take(r"([a-z_]{1,30})=(?!=)")
            value = self.expression()
            is_tagged = self.scan.take(r"\((?:Avg|Var|Count|N)\)")
            if keyword:
                options[keyword[1]] = value
            elif not (is_tagged and options):
                values.append(value)
            self.scan.take(",")
        return tuple(values), options


def _applied(name: str, arguments: tuple[Any, ...], options: dict[str, Any] | None = None) -> Any:
    """Arithmetic on scalars is an expression. It is not folded, since its form tells how an axis was made."""
    if arguments and all(isinstance(argument, Expr) for argument in arguments):
        if (types := spellings.cast_types(name)) and len(arguments) == 1:
            return cast(arguments[0], dtype_of(types[1]))
        if name == "philox" and [argument.dtype for argument in arguments] == [DType.INT64] * 4:
            return call(name, *arguments)
        op = spellings.pointwise_op(name)
        if op in _ON_SIZES and [argument.dtype for argument in arguments] == [DType.INT64] * 2:
            return call(_ON_SIZES[op], *arguments)
        if op:
            return on_nvfuser_scalars(op, arguments)
    return Apply(name, arguments, options or {})
