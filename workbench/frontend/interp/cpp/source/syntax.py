"""C++ as small trees. Each statement is parsed alone, so that a mistake costs only what follows it."""

from __future__ import annotations

import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.interp.cpp.source.outline import passage
from workbench.frontend.interp.values import not_understood, too_large
from workbench.frontend.limits import LIMITS
from workbench.frontend.text.sentences import excerpt

if TYPE_CHECKING:
    import tree_sitter

_OPENING = b"void f() { "
# What the grammar takes for a template or a declaration: `x < n && y >`, `f(x) = 0;` and `f[i](x) =`.
_AMBIGUOUS = re.compile(
    rb"(?<=\w )< |(?<=\) = )0(?=;)|(?<=\)=)0(?=;)|(?<=\w\[)[A-Za-z_]\w*+(?=\]\()"
    rb"|(?<=ANY_THROW\()\w++ \w++[({][^;\n]*(?=\);)"
)

_BULLET = re.compile(r"(?:[-+~]|[!*]+ )(?!(?<=[-+])[-+][\w(*])|[^\x00-\x7f]")
_MARKS = re.compile(r"^\s*-->|<-- |\*\*(?:\s*$|[-+]|\w+\*\*)", re.MULTILINE)
_STRAY_WORD = re.compile(r"[A-Za-z][a-z]*(?: [a-z]+)*[ \t]*\n")
_TYPE = re.compile(
    r"(?:auto|const\w*|static|unsigned|int|long|float|double|bool|Func|Expr|Var|Fusion|Target)\b"
)


@dataclass(slots=True, eq=False)
class Syntax:
    kind: str
    line: int
    source: bytes = field(repr=False)
    span: slice
    children: list[Syntax] = field(default_factory=list)  # the named ones, less comments
    fields: dict[str, Syntax] = field(default_factory=dict)
    role: str | None = None  # the field that it fills in its parent
    is_broken: bool = False  # by a mistake in it that is outside the statements that it holds

    @property
    def text(self) -> str:
        return self.source[self.span].decode(errors="replace")

    @property
    def opening(self) -> str:
        return str(memoryview(self.source)[self.span][:40], errors="ignore")

    @property
    def excerpt(self) -> str:
        return excerpt(self.text)

    def __getitem__(self, role: str) -> Syntax:
        if role not in self.fields:
            raise unreadable_syntax(self)
        return self.fields[role]

    def all(self, role: str) -> list[Syntax]:
        return [child for child in self.children if child.role == role]


def unreadable_syntax(node: Syntax) -> Error:
    what = node.kind.replace("_", " ")
    return not_understood(
        f"The workbench does not support this {what}: `{node.excerpt}`. Rewrite it in simpler C++."
    )


def syntax_error(text: str) -> Error:
    is_elided = re.search(r"(?:^|[\s=(])(?:\.\.\.|…)", text)
    advice = (
        "Replace the `...` with the code that it stands for."
        if is_elided
        else "Look for a missing bracket or semicolon."
    )
    message = f"This is not complete C++: `{excerpt(text)}`. {advice}"
    return refusal(Kind.SYNTAX_ERROR, message)


def _parser() -> tree_sitter.Parser:
    """It is imported only now, since the readers of Python share modules with this one."""
    import tree_sitter
    import tree_sitter_cpp

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_cpp.language()))


def parse(text: str, line: int, *, is_definition: bool = False) -> list[Syntax]:
    """The statements of `text`, which starts on `line`; or the function that it defines."""
    if len(text) > LIMITS.statement_characters:
        raise too_large(f"This statement has over {LIMITS.statement_characters:,} characters. Split it up.")
    source = text.encode() if is_definition else _OPENING + text.encode() + b"\n}"
    parser = _parser()
    root = parser.parse(plainer := _AMBIGUOUS.sub(_stand_in, source)).root_node
    if root.has_error and plainer != source:
        root = min(root, parser.parse(source).root_node, key=lambda node: node.has_error)
    tree = _Converter(source, line).convert(root, 0)
    if [child.kind for child in tree.children] not in (["function_definition"], ["template_declaration"]):
        raise syntax_error(text)
    [function] = tree.children
    if is_definition:
        return [function]
    if function.is_broken or function["body"].is_broken:
        raise syntax_error(text)
    return function["body"].children


def _stand_in(found: re.Match[bytes]) -> bytes:
    """Of the same length, so that each node still finds its own text."""
    return b"<=" if found[0] == b"< " else b"1" * len(found[0])


def _is_accidental(node: Syntax) -> bool:
    """The grammar takes a bullet for an operator, `Note:` for a label, and a stray word for a type."""
    if node.kind == "labeled_statement":
        return node.opening[0].isupper() and not node.opening.partition(":")[0].isupper()
    if node.kind not in ("expression_statement", "declaration"):
        return False
    if node.kind == "declaration" and _STRAY_WORD.match(node.opening) and not _TYPE.match(node.opening):
        return True
    is_marked = _MARKS.search(node.text) and _MARKS.search(passage(node.text, node.line).bare)
    return bool(is_marked or _BULLET.match(node.opening))


class _Converter:
    def __init__(self, source: bytes, line: int) -> None:
        self.source, self.line = source, line
        self.line_ends = [found.start() for found in re.finditer(b"\n", source)]

    def convert(self, node: tree_sitter.Node, depth: int) -> Syntax:
        if depth > LIMITS.cpp_statement_depth:
            raise too_large(
                f"This statement is nested more than {LIMITS.cpp_statement_depth} deep. "
                "Split it into several."
            )
        line = self.line + bisect_left(self.line_ends, node.start_byte)
        made = Syntax(node.type, line, self.source, slice(node.start_byte, node.end_byte))
        if made.kind == "<=":
            made.kind = made.text.strip()
        elif made.kind == "number_literal" and made.text.isidentifier():
            made.kind = "identifier"
        made.is_broken = node.is_error or node.is_missing
        cursor = node.walk()
        more = cursor.goto_first_child()
        while more and (child := cursor.node):
            if child.type != "comment" and (child.is_named or cursor.field_name or child.is_missing):
                self._adopt(made, self.convert(child, depth + 1), cursor.field_name, child.is_named)
            more = cursor.goto_next_sibling()
        if _is_accidental(made):
            raise Error(replace(syntax_error(made.text).diagnostic, line=line))
        return made

    def _adopt(self, parent: Syntax, child: Syntax, role: str | None, is_named: bool) -> None:
        child.role = role
        if role:
            parent.fields.setdefault(role, child)
        if is_named:
            parent.children.append(child)
        is_own_statement = parent.kind == "compound_statement" and child.kind not in ("ERROR", "}")
        parent.is_broken |= child.is_broken and not is_own_statement
