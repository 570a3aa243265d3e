"""The sizes of a pipeline's inputs and outputs, and the names of its tensors and symbols."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from itertools import count

from workbench.arith.dtypes import DType
from workbench.arith.expr import ZERO, Expr, Size, Symbol, as_int, const, rewrite
from workbench.frontend.halide.intervals import FuncIntervals
from workbench.frontend.halide.language import Buffered, Func, Image, Measure, Param, Pipeline, Range, invalid
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.stages import Widener
from workbench.frontend.interp.values import out_of_scope
from workbench.ops.arguments import extent

_EXTENTS = ("width", "height", "channels")
_LONGEST_NAME = 60


def size_named(name: str) -> Expr:
    """A size as the analyses see it, until it is emitted. Halide's sizes are 32-bit."""
    return Size(name, least=0, most=DType.INT32.limits[1])


def with_symbols(expr: Expr) -> Expr:
    return rewrite(expr, lambda part: Symbol(part.name) if isinstance(part, Size) else part)


class Names:
    """A second `blur` is `blur_1`."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()

    def of(self, thing: object, wish: str) -> str:
        if thing not in self._given:
            stem = re.sub(r"\W|^(?=\d)|^$", "_", wish[:_LONGEST_NAME], flags=re.ASCII)
            stem += "_" * (keyword.iskeyword(stem) and isinstance(thing, Param))
            choices = (f"{stem}_{number}" if number else stem for number in count())
            self._given[thing] = next(name for name in choices if name not in self._taken)
            self._taken.add(self._given[thing])
        return self._given[thing]


class Sizes:
    """`chosen` holds what has been assumed for a min or an extent. Until then an open extent is a symbol."""

    def __init__(self, m: Model, pipeline: Pipeline, names: Names, chosen: dict[Measure, Expr]) -> None:
        self.m, self.pipeline, self.names, self.chosen = m, pipeline, names, chosen
        self.outputs = pipeline.outputs
        self.symbols: dict[str, Measure | Param] = {}  # all that have been met
        self.asked: set[Measure] = set()  # by the text
        self.widener = Widener(self._asked)
        self._following: set[Measure] = set()

    def number(self, size: Expr) -> Expr:
        """A size of the text, over constants and symbols."""
        low, high = FuncIntervals({}, {}).of(self.widener.index(size))
        if low is None or low != high:
            raise out_of_scope("a size that is worked out in this way")
        return low

    def along(self, owner: Buffered, dimension: int) -> Range:
        return Range(*(self.measured(Measure(owner, dimension, is_extent)) for is_extent in (False, True)))

    def bound_buffer(self, image: Buffered) -> Image | None:
        return self.pipeline.buffers.get(image, image.bound_to) if isinstance(image, Image) else None

    def name_of(self, measure: Measure) -> str:
        at = measure.dimension
        ending = _EXTENTS[at] if at < len(_EXTENTS) else f"extent_{at}"
        return self.names.of(measure, f"{self.names.of(measure.owner, measure.owner.name)}_{ending}")

    def _asked(self, leaf: Measure | Param) -> Expr:
        if isinstance(leaf, Measure):
            self.asked.add(leaf)
            return self.measured(leaf)
        if leaf in self.pipeline.fixed:
            return self.pipeline.fixed[leaf]
        self.symbols[name := self.names.of(leaf, leaf.name)] = leaf
        return size_named(name) if leaf.is_size else Symbol(name, leaf.dtype)

    def measured(self, measure: Measure) -> Expr:
        if measure in self.chosen:
            return self.chosen[measure]
        if isinstance(measure.owner, Func) and measure.owner not in self.outputs:
            raise invalid(f"{measure.owner.name} is not an output, so it has no buffer to ask about.")
        if measure not in self._following and (stated := self._stated(measure)) is not None:
            self._following.add(measure)
            known = self.number(stated)
            self._following.remove(measure)
            return known
        if not measure.is_extent:
            return ZERO
        self.symbols[name := self.name_of(measure)] = measure
        return size_named(name)

    def _stated(self, measure: Measure) -> Expr | None:
        owner, at = measure.owner, measure.dimension
        if isinstance(owner, Func) and self.pipeline.regions:
            return self.pipeline.regions[self.outputs.index(owner)][at][measure.is_extent]
        if (constraint := (owner.extents if measure.is_extent else owner.mins).get(at)) is not None:
            return constraint
        if isinstance(owner, Image):
            return self._stated_for_image(owner, measure)
        if measure.is_extent and (given := self.m.recording.given(self.name_of(measure))) is not None:
            return const(as_int(extent(given, f"The size {self.name_of(measure)}")) or 0, DType.INT64)
        return owner.estimates[at][measure.is_extent] if at in owner.estimates else None

    def _stated_for_image(self, image: Image, measure: Measure) -> Expr | None:
        at = measure.dimension
        if image.is_buffer:
            takers: Sequence[Image] = [
                x for x in self.m.inputs if isinstance(x, Image) and self.bound_buffer(x) is image
            ]
            return Measure(takers[0], at, True) if takers and measure.is_extent else None
        buffer = self.bound_buffer(image)
        if not measure.is_extent:
            return (
                buffer.mins.get(at) if buffer else image.estimates[at].min if at in image.estimates else None
            )
        stated = buffer.extents.get(at) if buffer else None
        return stated if isinstance(stated, Param) else None
