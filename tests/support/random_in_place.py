"""Random schedules of fusions in which an output overwrites an input."""

import workbench as wb
from support import random_fusions


def _like(draw, y, x):
    """Values of `y` in the shape and the type of `x`."""
    rng, square = draw.rng, [axis for axis, n in enumerate(x.shape) if n == x.shape[0]]
    if y.shape != x.shape:
        y = x + wb.sum(wb.cast(y, "float32"))
    if square[1:] and rng.random() < 0.3:
        order = list(range(len(x.shape)))
        order[0], order[square[1]] = square[1], 0
        y = wb.permute(y, order)
    elif x.shape and x.shape[0] > 1 and rng.random() < 0.2:
        source, step, last = y, rng.choice([-1, 1]), x.shape[0] - 1
        y = wb.compute(x.shape, lambda i, *j: source[wb.clamp(i + step, 0, last), *j])
    return y if y.dtype == x.dtype else wb.cast(y, x.dtype)


class InPlaceDraw(random_fusions.Draw):
    def _define(self):
        super()._define()
        f, rng = self.fusion, self.rng
        x = rng.choice(f.inputs)
        alike = [tensor for tensor in f.tensors if tensor.shape == x.shape]
        y = _like(self, rng.choice([f.outputs[0], *alike]), x)
        self._attempt("in place", f.alias_output, y, x)

    def _schedule(self):
        super()._schedule()
        if self._chance(0.15):
            self._attempt("copy kernel", self.fusion.segment_inplace_update, self.fusion.outputs[-1])


def verdict(fusion):
    """As that of any fusion. A race must go away with its fix."""
    kind = random_fusions.verdict(fusion)
    if kind == "in-place-race":
        fusion.apply(fusion.kernel().problems[0].fixes[0])
        assert random_fusions.verdict(fusion) != kind
    return kind
