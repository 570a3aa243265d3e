"""What is assumed for the sizes that a text leaves open, and the example values of the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ZERO, Call, Expr, Number, as_int, call, const, find, walk
from workbench.arith.printer import format_extent
from workbench.arith.simplify import linear, simplify
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.halide.arithmetic import constant
from workbench.frontend.halide.language import (
    Access,
    Definition,
    Func,
    Image,
    Measure,
    Param,
    Pipeline,
    Store,
    steps_of,
)
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.steps.bounds import Bounds, Names, Sizes, size_named, with_symbols
from workbench.ops.arguments import extent

_USUAL_EXTENTS, _OTHER_EXTENT, _USUAL_PARAM = (60, 44, 3), 4, 4


def settled(
    m: Model, pipeline: Pipeline, names: Names, stages: Mapping[Definition, Expr], images: Sequence[Image]
) -> tuple[Bounds, Bounds]:
    """The bounds with the outputs' open sizes as symbols, and with what is assumed for them."""

    def inferred(chosen: dict[Measure, Expr]) -> Bounds:
        return Bounds(stages, Sizes(m, pipeline, names, chosen))

    sizes, chosen = Sizes(m, pipeline, names, {}), dict[Measure, Expr]()
    ends = walk(*(end for var in steps_of(*stages.values()) for end in var.range))
    _fix_floats(
        sizes, ends
    )  # extents are integers, so one that is computed in floats cannot vary between runs
    try:
        first = Bounds(stages, sizes)
        unbounded = [stage for stage in stages if not first.is_bounded(stage)]
        if any(
            isinstance(stage.formula, Store) for stage in unbounded
        ):  # a Param may scale a histogram's bins
            reads = [read for read in find(Access, *stages.values()) if read.source in unbounded]
            _fix_floats(sizes, walk(*(index for read in reads for index in read.args)))
            first = inferred(chosen)
    except Error as error:
        if error.diagnostic.kind != Kind.TOO_LARGE:
            raise
        first = inferred(chosen := _fixed(sizes))
    if shifted := _shifted_inputs(first, images):
        first = inferred(chosen := chosen | shifted)
    derived = _open_outputs(first, images)
    return first, inferred(chosen | derived) if derived else first


def _fix_floats(sizes: Sizes, parts: Iterable[Expr]) -> None:
    """Fix the Params from which a size is computed in floats."""
    for param in find(Param, *(part for part in parts if not part.dtype.is_integer)):
        if not param.is_size:
            name = sizes.names.of(param, param.name)
            value = of_param(sizes, name, param)
            sizes.pipeline.fixed[param] = fixed = constant(1 if value is None else value, param.dtype)
            reason = (
                f"{name} determines a size, so it is fixed at {fixed.value:g} and is not an "
                "input of the fusion."
            )
            sizes.m.assume(f"{reason} To change it, use wb.paste(text, {name}=…).", param.origin)


def _fixed(sizes: Sizes) -> dict[Measure, Expr]:
    """Numbers in place of the symbols, where a pyramid's bounds are too intricate with those."""
    chosen: dict[Measure, Expr] = {}
    for name, measure in list(sizes.symbols.items()):
        if isinstance(measure, Measure):
            given = _given(sizes, name, measure, {})
            chosen[measure] = const(value := _usual(sizes, measure) if given is None else given)
            reason = f"{name} is fixed at {value}. To change it, use wb.paste(text, {name}=…)."
            sizes.m.assume(reason, measure.owner.origin)
    return chosen


def _shifted_inputs(bounds: Bounds, images: Sequence[Image]) -> dict[Measure, Expr]:
    """An input that is surely read before 0, and whose bounds the text leaves open, starts there."""
    sizes, chosen = bounds.sizes, dict[Measure, Expr]()
    for image in (x for x in images if not (x.is_buffer or sizes.bound_buffer(x) or x in bounds.edged)):
        for at, (low, _) in enumerate(bounds.boxes.get(image, ())):
            is_asked = any(Measure(image, at, is_extent) in sizes.asked for is_extent in (False, True))
            if low is None or is_asked or at in image.mins or (image, at) in bounds.loose:
                continue
            if sizes.along(image, at).min == ZERO and (first := as_int(simplify(call("min", low, 0)))):
                chosen[Measure(image, at, False)] = const(first)
                reason = (
                    f"{image.name} is assumed to start at {first} in dimension {at}, "
                    "because the pipeline reads it there."
                )
                sizes.m.assume(reason, image.origin)
    return chosen


def _open_outputs(bounds: Bounds, images: Sequence[Image]) -> dict[Measure, Expr]:
    sizes, chosen = bounds.sizes, dict[Measure, Expr]()
    for measure in _extents(sizes):
        func, name = measure.owner, sizes.name_of(measure)
        if sizes.measured(measure) == size_named(name):
            if (derived := _from_inputs(bounds, images, measure, size_named(name))) is not None:
                chosen[measure] = derived
            taken = (
                f"is assumed to be {format_extent(with_symbols(derived))}"
                if derived
                else "is a symbolic size"
            )
            reason = f"The text gives no size for {func.name}, so {name} {taken}."
            sizes.m.assume(f"{reason} To set it, use wb.paste(text, {name}=…).", func.origin)
    return chosen


def _from_inputs(bounds: Bounds, images: Sequence[Image], measure: Measure, size: Expr) -> Expr | None:
    """The most that an input has the data for; or all that an update stores; or the size of an input."""
    sizes = bounds.sizes
    multiple = _multiple(sizes.m, measure, ("RoundUp",))
    for image in images:
        for along, needed in enumerate(bounds.boxes.get(image, ())):
            first, length = sizes.along(image, along)
            most = needed.high and _largest(size, needed.high, first + length - 1)
            if most and not any(size_named(sizes.name_of(other)) in walk(most) for other in _extents(sizes)):
                return simplify(call("max", most // multiple * multiple, 0))
    owners = [func for func, _ in bounds.stored if measure.owner in (func, func.factored_from)]
    stored = next(filter(None, (bounds.stored.get((func, measure.dimension)) for func in owners)), None)
    if stored and not any(size_named(sizes.name_of(other)) in walk(stored) for other in _extents(sizes)):
        return simplify(call("max", stored + 1 - sizes.along(measure.owner, measure.dimension).min, 0))
    if not (edges := [edge for image in images for edge in _edges(bounds, image, measure, size)]):
        return None
    _, length = max(edges, key=lambda edge: edge[0])
    return simplify(call("ceildiv", length, multiple) * multiple)


def _largest(size: Expr, high: Expr, last: Expr) -> Expr | None:
    """The largest size for which `high` is at most `last`, if it grows with the size in a plain way."""
    for atom, k in linear(high).terms.items():
        if k > 0 and atom == size:
            return simplify(last - high + size * k) // k
        if k > 0 and isinstance(atom, Call) and atom.function == "floordiv" and size in walk(atom):
            inner, divisor = atom.args
            if (as_int(divisor) or 0) > 0:
                return _largest(size, inner, (simplify(last - high + atom * k) // k + 1) * divisor - 1)
    return None


def _edges(bounds: Bounds, image: Image, measure: Measure, size: Expr) -> Iterator[tuple[bool, Expr]]:
    """The extents that may suit the output, and whether the output's size moves what is read along each."""
    box = bounds.edged.get(image) or bounds.boxes.get(image, [])
    for at, (_, high) in enumerate(box):
        length = bounds.sizes.along(image, at).extent
        if high is None or size in walk(length):
            continue
        has_edge = image in bounds.edged or length in walk(high) or linear(length - 1) == linear(high)
        is_alike = at == measure.dimension and len(box) == measure.owner.rank
        if has_edge and (size in walk(high) or is_alike):
            yield size in walk(high), length


def _multiple(m: Model, measure: Measure, tails: Sequence[str] | None = None) -> int:
    """What the splits of an output's dimension divide."""
    func = measure.owner
    if not isinstance(func, Func):
        return 1
    splits = [d for d in m.directives if d.kind == "split" and d.stage.func is func]
    own = [
        d
        for d in splits
        if d.loops[0] == func.args[measure.dimension].name
        and (not tails or (d.tail in tails and not d.branch))
    ]
    return min(math.lcm(*(max(as_int(split.factor) or 1, 1) for split in own)), 2**20)


def _extents(sizes: Sizes) -> list[Measure]:
    return [Measure(func, at, True) for func in sizes.outputs for at in range(len(func.args))]


def examples(first: Bounds, bounds: Bounds) -> dict[str, Number]:
    """A value for each symbol: the user's, the text's, or a small one at which the inputs suffice."""
    sizes, values = bounds.sizes, dict[str, Number]()
    symbols = dict(sizes.symbols)
    for name, owner in sorted(symbols.items(), key=lambda item: isinstance(item[1], Measure)):
        value = (
            _given(sizes, name, owner, values) if isinstance(owner, Measure) else of_param(sizes, name, owner)
        )
        if value is not None:
            values[name] = value
    known = {name: _usual(sizes, owner) for name, owner in (first.sizes.symbols | symbols).items()} | values
    rest = {name: owner for name, owner in symbols.items() if name not in values and owner.dtype.is_integer}
    for _ in range(2):  # one input may set the output's size, which the others must then suffice for
        known |= {
            name: _enough(first, bounds, x, known) for name, x in rest.items() if isinstance(x, Measure)
        }
    return values | {name: known[name] for name in rest}


def of_param(sizes: Sizes, name: str, param: Param) -> Number | None:
    if (given := sizes.m.recording.given(name)) is not None:
        if param.is_size:
            extent(given, f"The size {name}")
        if not param.dtype.is_float and constant(given, param.dtype).value != given:
            raise refusal(Kind.BAD_ARGUMENT, f"{name} has the type {param.dtype}, so it cannot be {given}.")
        return constant(given, param.dtype).value
    if any(param is other for other in sizes.m.undeclared.values()):
        kind = "a size" if param.is_size else f"an input of type {param.dtype}"
        sizes.m.assume(f"The text does not define {name}, so it is assumed to be {kind}.", param.origin)
    value = sizes.pipeline.values.get(param, param.value)
    return param.estimate if value is None else value


def _given(sizes: Sizes, name: str, measure: Measure, known: Mapping[str, Number]) -> int | None:
    """By the user, or by the Buffer that the text passes."""
    if (given := sizes.m.recording.given(name)) is not None:
        return as_int(extent(given, f"The size {name}"))
    buffer = sizes.bound_buffer(measure.owner)
    stated = buffer.extents.get(measure.dimension) if buffer else None
    return None if stated is None else evaluate(sizes.number(stated), known)


def _usual(sizes: Sizes, owner: Measure | Param) -> int:
    if isinstance(owner, Param):
        return _USUAL_EXTENTS[0] if owner.is_size else _USUAL_PARAM
    at = owner.dimension
    if (estimate := owner.owner.estimates.get(at)) and (known := as_int(estimate.extent)):
        return known
    usual = _USUAL_EXTENTS[at] if at < len(_USUAL_EXTENTS) else _OTHER_EXTENT
    multiple = _multiple(sizes.m, owner)
    return -(-usual // multiple) * multiple


def _enough(first: Bounds, bounds: Bounds, measure: Measure, known: Mapping[str, Number]) -> int:
    image, at, name = measure.owner, measure.dimension, bounds.sizes.name_of(measure)
    usual, is_read = int(known[name]), image in bounds.boxes.keys() & first.boxes
    if not isinstance(image, Image) or image in bounds.edged or not is_read:
        return usual
    high, earlier = bounds.boxes[image][at].high, first.boxes[image][at].high
    if high is None or earlier is None or size_named(name) in walk(earlier):
        return usual
    sets_output = size_named(name) in walk(high)
    last = evaluate(earlier if sets_output else high, known)
    start = evaluate(bounds.sizes.along(image, at).min, known) or 0
    needed = usual if last is None else max(last - start + 1, 0)
    return (usual if sets_output else max(usual, needed)) if at in image.estimates else needed
