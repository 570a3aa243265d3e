"""Reads a dump's sections: its inputs and outputs, its statements, and each tensor's transforms."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from workbench.arith.expr import Expr, Symbol
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.limits import LIMITS
from workbench.frontend.nvfuser.dump.draft import unmodelled
from workbench.frontend.nvfuser.dump.printed import Apply, Axes, Domains, Dump, Statement, View, ids
from workbench.frontend.nvfuser.dump.syntax.scanner import Scanner
from workbench.frontend.nvfuser.dump.syntax.terms import SCALAR, VIEW, Terms
from workbench.frontend.text.sentences import excerpt, is_elision
from workbench.ids import AxisId
from workbench.ir.domain import IterDomain
from workbench.ir.strides import ArrayLayout
from workbench.ir.transforms import Merge, Resize, Split, Swizzle, Tail, Transform
from workbench.ir_text import spellings

_ASSIGNMENT = re.compile(r"(?:\]|_pos\(\d+\))=")
_ARROW = "->?"  # where a quoted line wraps inside it, its end goes with the quotation marks
_OPENING = r"%kernel(?:_math)?\{"
_DOMAIN = r"(root|logical|rfactor|allocation|alternateloop|loop|leaf)domain:\("
_ANNOUNCES_DOMAIN = re.compile(r"(?:root|logical)domain:\(")
_HOLDS_IR = re.compile(r"T\d+\w{0,30}\[(?:[irb?]\w|0?\])|^[\W\d]*=[^=]|[bdfi]\d+=|^[-+*/]\w+;")
_HOLDS_TRANSFORM = re.compile(r"domain:\(|(?:[Ss]plit|Merge|Resize|\(2D\)):[irb?]\w|\.\.\.|…|<snip>")
_TENSOR_NAME = re.compile(r"(T\d+)\w{0,30}\[")
_LONGEST_INTERRUPTION = 6  # lines
_SIZE = r"([a-z]\d{1,9}|(?:block|grid)Dim\.[xyz])=(-?\d{1,19}(?:\.\d{1,20})?(?:e[-+]\d{1,3})?)[,;]"
_SIZES = re.compile(rf"//Sizes:(?:{_SIZE})+")
_ALIAS = r"//Inplace:output(\d{1,6})overwritesinput(\d{1,6})(,hidden)?;"
_ARGUMENT = re.compile(
    r"(?:Half|Float|Double|BFloat16|Long|Int|Bool|Tensor\((?:sizes|shape)=)\[([\d,]{0,200})\]"
    r"(?:[(,]strides?=\[([\d,]{0,200})\])?"
)


def parse(lines: Sequence[str], first_line: int) -> Dump:
    """The lines run from the start of a dump to the start of the next, whatever else lies between."""
    scan = Scanner(lines, first_line)
    dump, terms = Dump(first_line), Terms(scan)
    try:
        if len(_ASSIGNMENT.findall(scan.text)) > LIMITS.dump_ops:
            raise refusal(Kind.TOO_LARGE, f"The dump has over {LIMITS.dump_ops:,} ops. Paste one segment.")
        is_bracketed = _heading(dump, terms)
        _statements(dump, terms, is_bracketed)
        _transforms(dump, terms)
        dump.arguments = [_argument(found) for found in _ARGUMENT.finditer(scan.text)]
    except Error as error:
        dump.failure = replace(error.diagnostic, line=error.diagnostic.line or scan.line)
    dump.scalars = terms.scalars
    passed_over = [*scan.passed_over, *(line for line in scan.warning_lines if line <= scan.line)]
    dump.passed_over = {line: excerpt(lines[line - first_line]) for line in passed_over}
    if listed := _SIZES.search(scan.text):
        dump.sizes = {name: _number(value) for name, value in re.findall(_SIZE, listed[0])}
    return dump


def _heading(dump: Dump, terms: Terms) -> bool:
    scan = terms.scan
    dump.is_segment = bool(scan.take(r"g\{(?:\(\w+\))?(?:groupid:\d+)?"))
    if scan.take("[Ii]nputs:"):
        dump.inputs = list(_listed(terms))
    if scan.take("[Oo]utputs:"):
        listed = list(_listed(terms))
        dump.outputs = [item for item in listed if isinstance(item, View)]
        if len(listed) > len(dump.outputs) and not dump.is_segment:
            raise unmodelled("a scalar as an output")
    return bool(scan.take(_OPENING)) or dump.is_segment


def _listed(terms: Terms) -> Iterator[View | Symbol]:
    """It ends where a segment's first statement starts, which only an `=` or a second result shows."""
    scan = terms.scan
    while scan.peek(VIEW) or scan.peek(SCALAR):
        start = scan.at
        if scan.peek(r"c\d"):
            raise unmodelled("complex types", scan.line)
        item = terms.view() if scan.peek(VIEW) else scan.need(SCALAR, "a scalar")[0]
        if scan.peek(r"=|\(Avg\)|,T\d"):
            scan.at = start
            return
        dtype = found[1] if (found := scan.take(rf",?({spellings.TYPE})")) else None
        if isinstance(item, View):
            yield replace(item, dtype=item.dtype or dtype)
        else:
            yield terms.declare_scalar(item, dtype)


def _statements(dump: Dump, terms: Terms, is_bracketed: bool) -> None:
    scan, group = terms.scan, None
    while not scan.is_done and not scan.peek(r"\}|TransformPrinter"):
        start, line = scan.at, scan.line
        if scan.take(r";|\(\d+\)|GroupedWelford\("):
            continue
        if found := scan.take(r"(GroupedReductionOp\()|allreduce=\w+\)"):
            group = line if found[1] else None
        elif scan.take(_OPENING):
            is_bracketed = True
        elif found := scan.take(_ALIAS):
            dump.aliases.append((int(found[1]), int(found[2]), bool(found[3])))
        elif found := scan.take(rf"({SCALAR})="):
            terms.define_scalar(found[1])
        elif scan.peek(rf"\((?={VIEW})"):  # the two results of a topk
            scan.take(r"\(")
            outputs = _results(terms)
            scan.need(r"\)=", "`) =`")
            dump.statements.append(Statement(line, outputs, _call(terms)))
        elif scan.peek(VIEW):
            outputs = _results(terms)
            if scan.peek(_DOMAIN) or (dump.statements and not is_bracketed and not scan.peek("=")):
                here, scan.at = scan.at, start
                if not _goes_on(dump, scan):
                    return
                scan.at = here
            scan.need("=", "`=`")
            dump.statements.append(Statement(line, outputs, _call(terms), group))
        elif dump.statements and not is_bracketed and not _goes_on(dump, scan):
            return
        elif _HOLDS_IR.search(scan.rest_of_line[:2000]) or is_elision(scan.rest_of_line):
            raise scan.expected("a statement")
        else:
            scan.pass_over_line()
    if is_bracketed and scan.is_done and dump.outputs is None:  # listed outputs would show what is missing
        message = "The dump ends before its closing brace, so ops may be missing. Paste the rest of it."
        raise refusal(Kind.SYNTAX_ERROR, message, line=dump.statements[-1].line if dump.statements else None)


def _goes_on(dump: Dump, scan: Scanner) -> bool:
    """With no brace to end them, the statements go on if another tensor is computed just below."""
    lines = [line[:2000] for line in scan.lines_ahead(_LONGEST_INTERRUPTION)]
    ahead = list(takewhile(lambda line: not re.search(r"domain:\(|TransformPrinter|ALLOCATE", line), lines))
    known = {view.name for view in dump.views()}
    has_gap = any(map(is_elision, ahead[:2])) and not scan.follows_blank_line
    if has_gap or any(re.match(r"[^A-Za-z_=]*=[^=]", line) for line in ahead[:2]):
        return True
    is_cut = ahead == lines and bool(scan.peek(VIEW)) and not scan.follows_blank_line  # before its `=`
    return not known.issuperset(_TENSOR_NAME.findall("".join(ahead))) and (is_cut or "=" in "".join(ahead))


def _results(terms: Terms) -> tuple[View, ...]:
    found = [terms.view()]
    while terms.scan.take(r"(?:\((?:Avg|Var|Count)\))?,|\(Count\)") and terms.scan.peek(VIEW):
        found.append(terms.view())
    return tuple(found)


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def _argument(found: re.Match[str]) -> ArrayLayout:
    shape, strides = (tuple(int(n[:18]) for n in listed.split(",") if n) for listed in found.groups(""))
    return ArrayLayout(shape, strides if len(strides) == len(shape) else ())


def _call(terms: Terms) -> Apply:
    value = terms.statement_value()
    if isinstance(value, Apply):
        return value
    terms.scan.need(";", "an operator or `;`")
    return Apply("Set", (value,))


def _transforms(dump: Dump, terms: Terms) -> None:
    """Those of another state of the fusion, which show other loops, are skipped."""
    scan = terms.scan
    loops = {view.name: [max(axis, -1) for axis in ids(view.loop)] for view in dump.views()}
    scatters = {x.outputs[0].name for x in dump.statements if x.call.name == "scatter"}
    # Between these two places, all is part of the dump.
    read, end = scan.at, scan.closing_brace() or 0 if scan.peek("TransformPrinter") else 0
    while found := _ANNOUNCES_DOMAIN.search(scan.text, scan.at):
        heads = list(re.finditer(VIEW, scan.text[scan.at : found.start()]))
        start = scan.at = scan.at + heads[-1].start() if heads else scan.at
        view = terms.view() if heads else None
        if view is None or scan.at != found.start():
            scan.at = found.end()
            continue
        _require_no_transform(scan, read, min(start, end))
        if (domains := _domains(view, terms)) and loops.get(view.name) == ids(view.loop):
            dump.domains.setdefault(
                view.name, domains.with_scatter_steps() if view.name in scatters else domains
            )
        else:
            scan.passed_over.append(view.line)
        read = scan.at
    _require_no_transform(scan, read, end)


def _require_no_transform(scan: Scanner, start: int, end: int) -> None:
    """For text that is about to be skipped."""
    if _HOLDS_TRANSFORM.search(scan.text, start, end):
        scan.at = start
        scan.take("TransformPrinter:")
        raise scan.expected("a tensor, a domain or a transform")


def _domains(view: View, terms: Terms) -> Domains | None:
    scan = terms.scan
    listed: dict[str, Axes] = {}
    transforms: dict[Transform, None] = {}
    axes: dict[AxisId, IterDomain] = {}
    contiguity = None
    while True:
        if found := scan.take(_DOMAIN):
            listed[found[1]] = terms.axes(r"\)")
        elif transform := _transform(terms, axes):
            transforms[transform] = None
        elif found := scan.take("contiguity:([tfn]*)"):
            contiguity = found[1]
        else:
            break
    logical = listed.get("logical", listed.get("rfactor", listed.get("root")))
    if logical is None:
        return None
    root, allocation = listed.get("root", logical), listed.get("allocation")
    return Domains(root, logical, view.loop, tuple(transforms), allocation, contiguity, axes)


def _transform(terms: Terms, axes: dict[AxisId, IterDomain]) -> Transform | None:
    """`axes` gains those that the transform names."""
    scan = terms.scan

    def axis(after: str = "") -> AxisId:
        scan.need(after, f"`{after.rstrip('?')}`")
        found = terms.axis()
        return axes.setdefault(found.id, found).id

    def size(after: str) -> Expr:
        scan.need(after.replace(" ", ""), f"`{after}`")
        return terms.size()

    if found := scan.take("(Split|Outersplit):"):
        source, factor = axis(), size("by factor")
        split = Split(source, axis(_ARROW), axis(","), factor, found[1] == "Split")
        scan.take("(?:,st(?:art|op)offset:0)*")
        tail = scan.take(f",tail=({'|'.join(Tail)})")
        return replace(split, tail=Tail(tail[1])) if tail else split
    if scan.take("Merge:"):
        return Merge(axis(), axis("and"), axis(_ARROW))
    if scan.take("Resize:"):
        source, left, right = axis(), size("by"), size("and")
        return Resize(source, axis(_ARROW), left, right)
    if found := scan.take(rf"({'|'.join(spellings.SWIZZLES)})\(2D\):"):
        kind = spellings.SWIZZLES[found[1]]
        return Swizzle(axis(), axis(","), axis(_ARROW), axis(","), kind)
    if scan.peek(r"\w{0,12}(?:\(2D\))?:[irb][A-Zbt]|[Ss]wizzle"):
        raise unmodelled("transforms other than split, merge, resize and a swizzle of two axes")
    return None
