"""Logs with nvFuser 0.2.36's CUDA, and an interpreter for it that shares no code with the product.

The interpreter turns a kernel into a Python generator with regular expressions, and runs a block's threads
one after another from barrier to barrier. It knows only what the kernels of the mutation test use.
"""

import gzip
import math
import re
from functools import cache, reduce
from itertools import product
from types import SimpleNamespace

import numpy as np

from support.paths import DATA

KERNEL = re.compile(r"^__global__ .*?^\}", re.M | re.S)


@cache
def cuda_log(name):
    return gzip.decompress((DATA / "logs" / "cuda" / f"{name}.log.gz").read_bytes()).decode()


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def line_of(text, piece):
    return text[: text.index(piece)].count("\n") + 1


class Cells(dict):
    """An array in which a cell that was never written reads as NaN."""

    def __init__(self, size, values=(), sizes=(), strides=()):
        super().__init__(enumerate(values))
        self.size, self.logical_size, self.alloc_stride = size, sizes, strides

    def __missing__(self, index):
        if not 0 <= index < self.size:
            raise IndexError(index)
        return math.nan

    def __setitem__(self, index, value):
        self[index]
        super().__setitem__(index, value)

    def set(self, value):
        self.update(dict.fromkeys(range(self.size), value))


def _copy(width, target, to, source, start):
    if to % width or start % width:
        raise IndexError("misaligned")
    for lane in range(width):
        target[to + lane] = source[start + lane]


_REWRITES = [
    (r"//.*|/\*.*?\*/|#pragma.*|NVFUSER_\w+;|pdl::\w+\(\);", ""),
    (r".*(?:__shared__|\* shared_mem|smem_offset =).*", ""),
    (r"\((?:nvfuser_index_t|float)\) ?|(?<=\d)LL|(?<=e[-+]\d\d)f", ""),
    (r"\n\s*(?=[-+*/=?:] )", " "),
    (r"for\(nvfuser_index_t (\w+) = 0; \w+ < (.*); \+\+\w+\)", r"for \1 in range(\2)"),
    (r"Array<\w+, (\d+), \d+> (\w+);", r"\2 = Cells(\1);"),
    (r"float\* (\w+) = reinterpret_cast.*", r"\1 = shared.setdefault('\1', Cells(50_000));"),
    (r"auto& |(?:nvfuser_index_t|bool) \w+;", ""),
    (r"load\w+<\w+, (\d+)[^>]*>\( *&(\w+)\[(.*?)\], *&(\w+)\[(.*)\]\)", r"copy(\1, \2, \3, \4, \5)"),
    (r"__barrier_sync\(0\)", "yield"),
    (r"(?:blockReduce|warp::warpReduceTIDX)<.*?>\((\w+)\[0\], (\w+)\[0\], .*?\{ a = (.*?); \}.*",
     r"\1[0] = reduce(lambda a, b: \3, (yield \2[0]));"),
    (r"broadcast::blockBroadcast<.*?>\((\w+)\[0\], (\w+)\[0\].*", r"\1[0] = (yield \2[0])[0];"),
    (r"(?m)^( *\w+\[\w+\] = )(.*) \? (.*) : (.*);", r"\1\3 if \2 else \4;"),
    (r"(?m)^( *[ib]\d+ = .*|.*\[\(.*)$", lambda found: found[0].replace(" / ", " // ")),
    ("&&", "and"),
]  # fmt: skip


def _as_python(kernel):
    head, code = kernel.split("\n", 1)
    for pattern, replacement in _REWRITES:
        code = re.sub(pattern, replacement, code)
    names = ", ".join(re.findall(r"T\d+", head))
    lines, depth = [f"def thread(threadIdx, blockIdx, shared, {names}):", " yield"], 1
    for line in filter(None, map(str.strip, code.split("\n"))):
        depth -= line.startswith("}")
        lines.append(" " * depth + line.lstrip("} ").rstrip(";").replace(" {", ":"))
        depth += line.endswith("{")
    return "\n".join(lines)


@np.errstate(all="ignore")
def interpreted(kernel, inputs, output_size, launch, backwards=False):
    """The one output, flat; or None if an access was out of bounds or misaligned. Reductions are over x."""

    def point(x, y=0, z=0):
        return SimpleNamespace(x=x, y=y, z=z)

    names = {"Cells": Cells, "copy": _copy, "reduce": reduce, "nvfuser_zero": 0, "NEG_INFINITY": -math.inf}
    names |= {
        "sinf": np.sin,
        "cosf": np.cos,
        "expf": np.exp,
        "fmax": max,
        "reciprocal": lambda x: 1 / x,
    }
    names |= {"ceilDiv": lambda a, b: (a + b - 1) // b}
    names |= {"blockDim": point(*launch.block), "gridDim": point(*launch.grid)}
    exec(_as_python(kernel), names)
    tensors = [Cells(x.size, x.ravel("K").tolist(), x.shape) for x in inputs]
    output = Cells(output_size)
    try:
        for block in product(*map(range, launch.grid)):
            shared, places = {}, list(product(*map(range, launch.block)))
            threads = {
                at: names["thread"](point(*at), point(*block), shared, *tensors, output) for at in places
            }
            rows = {}
            while threads:
                given, rows = rows, {}
                for at in sorted(threads, reverse=backwards):
                    row = given.get(at[1:])
                    try:
                        rows.setdefault(at[1:], {})[at] = threads[at].send(
                            row and [row[x] for x in sorted(row)]
                        )
                    except StopIteration:
                        del threads[at]
    except (IndexError, ZeroDivisionError, OverflowError):
        return None
    return np.array([output[index] for index in range(output_size)])
