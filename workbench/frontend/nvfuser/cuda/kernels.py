"""Finds the kernels that a text quotes, and reads their parameters."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from workbench.arith.dtypes import DType
from workbench.diagnostics import Kind, refusal
from workbench.frontend.interp.cpp.source.syntax import Syntax, parse
from workbench.frontend.nvfuser.cuda.values import at_line, declared_name, element_type
from workbench.frontend.text.markup import regions

_START = re.compile(r"__global__\s+void\s+(?:__\w+__\([^()]*\)\s*)*(\w+)\s*\((?=[^{;]*Tensor<)")
_BRACES = re.compile(r'//.*|/\*(?s:.*?)(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*"|([{}])')
# What is CUDA's and not C++, and says nothing that the kernel's meaning depends on.
_DECORATION = re.compile(
    r"__global__|__restrict__|__grid_constant__|(?:__(?:launch_bounds|cluster_dims|align)__|alignas)"
    r"\([^()\n]*\)|#pragma.*|NVFUSER_(?:DEFINE|UPDATE)_MAGIC_ZERO;?"
)
_DOTS = re.compile(r"\s*+(?P<comment>//|/\*)?\s*+(?:\.\.\.|…)")
_METHOD_TEMPLATE = re.compile(r"\.(?=(?:reduce|welford)\w*<)")  # or `r.reduce<true>(x)` reads as comparisons


@dataclass(frozen=True, slots=True)
class Parameter:
    """`rank` is None for a scalar, and `dtype` for a type that is not modelled."""

    name: str
    dtype: DType | None
    rank: int | None


@dataclass(frozen=True)
class QuotedKernel:
    """From `__global__`, which is on `line`, to the closing brace."""

    name: str
    text: str
    line: int
    is_whole: bool = True

    def elisions(self, in_comments: bool) -> list[int]:
        """The lines that start with dots, which stand for code that was left out."""
        found = ((at, _DOTS.match(text)) for at, text in enumerate(self.text.split("\n"), self.line))
        return [at for at, dots in found if dots and bool(dots["comment"]) == in_comments]

    @cached_property
    def syntax(self) -> Syntax:
        if not self.is_whole:
            message = f"The text ends inside the kernel {self.name}. Paste the whole kernel."
            raise refusal(Kind.SYNTAX_ERROR, message, line=self.line)
        if dots := self.elisions(in_comments=False):
            message = (
                f"Part of the kernel {self.name} is omitted. "
                "Replace the `...` with the code that it stands for."
            )
            raise refusal(Kind.SYNTAX_ERROR, message, line=dots[0])
        with at_line(self.line):
            plain = _METHOD_TEMPLATE.sub(".template ", _DECORATION.sub("", self.text))
            plain = plain.replace("__shared__", "thread_local")  # a storage class that the grammar knows
            return parse(plain, self.line, is_definition=True)[0]

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        with at_line(self.line):
            return tuple(map(_parameter, self.syntax["declarator"]["parameters"].children))


def _parameter(node: Syntax) -> Parameter:
    name, written = declared_name(node["declarator"]), node["type"]
    if written.kind == "template_type" and written["name"].text in ("Tensor", "CpuScalarTensor"):
        element, *ranks = (argument.text for argument in written["arguments"].children)
        return Parameter(name, element_type(element), int(ranks[0]) if ranks and ranks[0].isdecimal() else 0)
    return Parameter(name, element_type(written.text) if node["declarator"].text == name else None, None)


def kernels_in(text: str, line: int = 1) -> list[QuotedKernel]:
    """The kernels of a text that starts on `line`.

    >>> [kernel] = kernels_in("It prints\\n> __global__ void k(Tensor<float, 2, 2> T0, double d1) {\\n> }")
    >>> kernel.line, [(x.name, str(x.dtype), x.rank) for x in kernel.parameters]
    (2, [('T0', 'float32', 2), ('d1', 'float64', None)])
    """
    parts = regions(text) if "__global__" in text else []
    return [kernel for part in parts for kernel in _kernels(part.text, part.line + line - 1)]


def _kernels(text: str, line: int) -> Iterator[QuotedKernel]:
    starts, counted = list(_START.finditer(text)), 0
    for start, limit in zip(starts, [*(x.start() for x in starts[1:]), len(text)], strict=False):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        depth, end = 0, None
        for brace in _BRACES.finditer(text, start.end(), limit):
            if brace[1] and not (depth := depth + (1 if brace[1] == "{" else -1)):
                end = brace.end()
                break
        yield QuotedKernel(start[1], text[start.start() : end or limit], line, end is not None)
