"""Evaluate a derivation by brute force: its text, as Python, at every point of its loops."""

import itertools
import math


def value(formula, names):
    return eval(str(formula), {"ceilDiv": lambda a, b: -(-a // b)}, names)


def volume(indices, sizes):
    return math.prod(value(extent, dict(sizes)) for extent in indices.loops.values())


def all_points(indices, sizes):
    ranges = [range(value(extent, dict(sizes))) for extent in indices.loops.values()]
    return [dict(zip(indices.loops, point, strict=True)) for point in itertools.product(*ranges)]


def function(formulas, sizes):
    """From a point to the tuple of these formulas' values."""
    code = compile(f"({''.join(f'{formula}, ' for formula in formulas)})", "<derivation>", "eval")
    names = {"ceilDiv": lambda a, b: -(-a // b), **sizes}
    return lambda point: eval(code, names, point)


def visits(indices, sizes=None):
    """Each point that passes the predicates, with its address and its element."""
    sizes = {**indices.sizes, **(sizes or {})}
    passes = function([" and ".join(f"({x})" for x in indices.predicates.condition) or "True"], sizes)
    place = function([indices.address, *indices.element], sizes)
    found = ((point, place(point)) for point in all_points(indices, sizes) if passes(point)[0])
    return [(point, address, tuple(element)) for point, (address, *element) in found]


def addresses(indices, sizes=None):
    return [address for _, address, _ in visits(indices, sizes)]
