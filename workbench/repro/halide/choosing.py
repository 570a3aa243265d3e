"""What is assumed for the sizes that a text leaves open, and the example values of the rest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from workbench.ir.extents import evaluate
from workbench.ir.printing import format_extent
from workbench.ir.scalars import ZERO, Expr, Number, as_int, call, walk
from workbench.ir.simplify import linear, simplify
from workbench.repro.halide.arithmetic import constant
from workbench.repro.halide.bounds import Bounds
from workbench.repro.halide.directives import Split
from workbench.repro.halide.model import Buffered, Func, Image, Measure, Model, Param, invalid
from workbench.repro.halide.sizes import size_named, with_symbols
from workbench.schedule.arguments import extent

_USUAL_EXTENTS, _OTHER_EXTENT, _USUAL_PARAM = (64, 48, 3), 4, 4


def shifted_inputs(bounds: Bounds, images: Sequence[Image]) -> dict[Measure, Expr]:
    """An input that is read before 0, and of whose bounds the text says nothing, starts where it is read."""
    sizes, chosen = bounds.sizes, {}
    for image in images:
        for at, needed in enumerate(bounds.boxes.get(image, ())):
            is_asked = any(Measure(image, at, is_extent) in sizes.asked for is_extent in (False, True))
            is_stated = (
                image.is_buffer or sizes.bound_buffer(image) or at in image.mins or image in bounds.edged
            )
            if needed.low is None or is_asked or is_stated or sizes.along(image, at).min != ZERO:
                continue
            if (first := simplify(call("min", needed.low, 0))) != ZERO and as_int(first) is not None:
                chosen[Measure(image, at, False)] = first
                where = f"{as_int(first)} in dimension {at}"
                sizes.m.assume(
                    f"{image.name} is taken to start at {where}, since it is read there.", image.origin
                )
    return chosen


def open_outputs(bounds: Bounds, images: Sequence[Image]) -> dict[Measure, Expr]:
    sizes, chosen = bounds.sizes, {}
    for func in sizes.outputs:
        for at in range(len(func.args)):
            measure = Measure(func, at, True)
            name = sizes.name_of(measure)
            if sizes.measured(measure) != size_named(name):
                continue
            if (derived := _from_inputs(bounds, images, measure, size_named(name))) is not None:
                chosen[measure] = derived
            taken = f"is taken to be {format_extent(with_symbols(derived))}" if derived else "is a free size"
            reason = (
                f"The text gives no size for {func.name}, so {name} {taken}. Paste with {name}=… to fix it."
            )
            sizes.m.assume(reason, func.definitions[0].origin)
    return chosen


def _from_inputs(bounds: Bounds, images: Sequence[Image], measure: Measure, size: Expr) -> Expr | None:
    """The most that an input has the data for; or, where edges are handled, the size of the input."""
    sizes, at = bounds.sizes, measure.dimension
    multiple = _multiple(sizes.m, measure, ("RoundUp",))
    for image in images:
        for along, needed in enumerate(bounds.boxes.get(image, ())):
            first, length = sizes.along(image, along)
            if needed.high is None or not (k := linear(needed.high).terms.get(size, 0)) > 0:
                continue
            spare = simplify(first + length - 1 - needed.high + size * k)
            if not any(
                isinstance(m := sizes.symbols.get(getattr(part, "name", "")), Measure)
                and m.owner in sizes.outputs
                for part in walk(spare)
            ):
                return simplify(call("max", spare // k // multiple * multiple, 0))
    for image in images:
        box = bounds.edged.get(image) or bounds.boxes.get(image, [])
        if at < len(box) and (high := box[at].high) is not None and size in walk(high):
            length = sizes.along(image, at).extent
            if size not in walk(length) and (image in bounds.edged or length in walk(high)):
                return simplify(call("ceildiv", length, multiple) * multiple)
    return None


def _multiple(m: Model, measure: Measure, tails: Sequence[str] | None = None) -> int:
    """What the splits of an output's dimension divide."""
    func = measure.owner
    if not isinstance(func, Func):
        return 1
    splits = [d for d in m.directives if isinstance(d, Split) and d.stage.func is func]
    own = [d for d in splits if d.old == func.args[measure.dimension].name and (not tails or d.tail in tails)]
    return min(math.lcm(*(max(as_int(split.factor) or 1, 1) for split in own)), 2**20)


class Examples:
    """A value for each symbol: the user's, the text's, or a small one at which the inputs are large enough."""

    def __init__(self, bounds: Bounds, first_guess: Bounds) -> None:
        self.bounds, self.sizes, self.m = bounds, bounds.sizes, bounds.sizes.m
        self.values: dict[str, Number] = {}
        self._first_guess = first_guess

    def choose(self) -> Mapping[str, Number]:
        symbols = dict(self.sizes.symbols)
        for name, owner in sorted(symbols.items(), key=lambda item: isinstance(item[1], Measure)):
            value = self._of_param(name, owner) if isinstance(owner, Param) else self._of_measure(name, owner)
            if value is not None:
                self.values[name] = value
        guesses = {name: self._usual(owner) for name, owner in symbols.items() if name not in self.values}
        guesses |= {
            name: self._usual(o) for name, o in self._first_guess.sizes.symbols.items() if name not in symbols
        }
        known = {**guesses, **self.values}
        for name, owner in symbols.items():
            if name not in self.values and isinstance(owner, Measure):
                self.values[name] = self._enough(name, owner, known)
            elif name not in self.values and owner.dtype.is_integer:
                self.values[name] = known[name]
        return self.values

    def _value(self, size: Expr, known: Mapping[str, Number]) -> int | None:
        return evaluate(with_symbols(size), known)

    def _of_param(self, name: str, param: Param) -> Number | None:
        if (given := self.m.recording.given(name)) is not None:
            if param.dtype.is_integer and (
                not isinstance(given, int) or constant(given, param.dtype).value != given
            ):
                raise invalid(f"{name} is a {param.dtype}, so it cannot be {given}.")
            return constant(given, param.dtype).value
        if param in self.m.undeclared.values():
            kind = "a size" if param.is_size else f"a {param.dtype} input"
            self.m.assume(f"The text does not define {name}, so it is taken to be {kind}.", param.origin)
        value = self.sizes.pipeline.values.get(param, param.value)
        return param.estimate if value is None else value

    def _of_measure(self, name: str, measure: Measure) -> int | None:
        if (given := self.m.recording.given(name)) is not None:
            return as_int(extent(given, f"The size {name}"))
        buffer = self.sizes.bound_buffer(measure.owner)
        stated = buffer.extents.get(measure.dimension) if buffer else None
        return None if stated is None else self._value(self.sizes.number(stated), self.values)

    def _usual(self, owner: Measure | Param) -> int:
        if isinstance(owner, Param):
            return _USUAL_EXTENTS[0] if owner.is_size else _USUAL_PARAM
        if (estimate := owner.owner.estimates.get(owner.dimension)) and (known := as_int(estimate.extent)):
            return known
        usual = _USUAL_EXTENTS[owner.dimension] if owner.dimension < len(_USUAL_EXTENTS) else _OTHER_EXTENT
        outputs = [f for f in self.sizes.outputs if owner.dimension < len(f.args)]
        multiple = _multiple(self.m, Measure(outputs[0], owner.dimension, True)) if outputs else 1
        return -(-usual // multiple) * multiple

    def _enough(self, name: str, measure: Measure, known: Mapping[str, Number]) -> int:
        image: Buffered = measure.owner
        usual, at = int(known[name]), measure.dimension
        if not isinstance(image, Image) or image not in self.bounds.boxes or image in self.bounds.edged:
            return usual
        first = self._value(self.sizes.along(image, at).min, known) or 0
        high, earlier = self.bounds.boxes[image][at].high, self._first_guess.boxes[image][at].high
        if high is None or earlier is None or size_named(name) in walk(earlier):
            return usual
        follows = size_named(name) in walk(high)  # the output's size is that of this input, less a border
        last = self._value(earlier if follows else high, known)
        needed = usual if last is None else max(last - first + 1, 0)
        return (usual if follows else max(usual, needed)) if at in image.estimates else needed
