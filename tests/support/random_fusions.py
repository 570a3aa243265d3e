"""Random fusions under random steps, legal or not. `rng` is a `random.Random`, or Hypothesis's."""

import contextlib
import math

import workbench as wb
from workbench.backends.cuda.simulator import simulation_cost
from workbench.lower.verify import verify

LAUNCH_TYPES = ["BIDx", "BIDy", "BIDz", "TIDx", "TIDy", "TIDz"]
DTYPES = ["float32"] * 8 + ["float64", "float16", "bfloat16", "int32", "int64", "bool"]
SIZES = [2, 3, 4, 5, 6, 7, 8, 12, 16]
MOST_ELEMENTS = 3000


class Draw:
    """`features` names what the fusion and its accepted steps use."""

    def __init__(self, rng, ops=None):
        self.rng, self.ops = rng, ops or OPS
        self.features = set()
        self.fusion = wb.Fusion()
        self._define()
        for _ in range(rng.choice([1, 1, 1, 2])):
            self._schedule()

    def _chance(self, share):
        return self.rng.random() < share

    def _input(self, shape):
        rng, dtype = self.rng, self.rng.choice(DTYPES)
        if dtype != "float32":
            self.features.add("other dtypes")
        order = rng.sample(range(len(shape)), len(shape)) if self._chance(0.15) else None
        return self.fusion.input(f"x{len(self.fusion.inputs)}", shape, dtype, order)

    def _define(self):
        rng = self.rng
        shape = [rng.choice([*SIZES, 1, 32]) for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3]))]
        if shape and self._chance(0.03):
            shape[rng.randrange(len(shape))] = 0
            self.features.add("empty")
        made = [self._input(shape)]
        for _ in range(rng.randint(1, 6)):
            operand = made[-1] if self._chance(0.75) else rng.choice(made)
            name = rng.choice(list(self.ops))
            with contextlib.suppress(wb.Error):
                result = self.ops[name](self, operand, made)
                if result is not None and math.prod(result.shape) <= MOST_ELEMENTS:
                    made.append(result)
                    self.features.add(name.split(" #")[0])
        self.fusion.output(
            wb.set(made[-1]) if made[-1] in self.fusion.inputs or self._chance(0.3) else made[-1]
        )
        if self._chance(0.25):
            self.fusion.output(rng.choice(made))
            self.features.add("several outputs")

    def _attempt(self, feature, step, *arguments, **options):
        """A refused step must leave the fusion as it was."""
        before = self.fusion.step
        try:
            result = step(*arguments, **options)
        except wb.Error:
            assert self.fusion.step == before
            return None
        self.features.add(feature)
        return result

    def _transform(self, tensor):
        rng = self.rng
        for _ in range(rng.randint(0, 4) if _rank(tensor) else 0):
            axis, other, kind = rng.randrange(_rank(tensor)), rng.randrange(_rank(tensor)), rng.random()
            if kind < 0.5:
                factor = rng.choice([1, 2, 2, 3, 4, 4, 5, 8, 32])
                self._attempt("split", tensor.split, axis, factor, inner=self._chance(0.8))
            elif kind < 0.8:
                self._attempt("merge", tensor.merge, axis, None if self._chance(0.7) else other)
            else:
                self._attempt("reorder", tensor.reorder, {axis: other})

    def _parallelize(self, tensor):
        rng, types = self.rng, self.rng.sample(LAUNCH_TYPES, len(LAUNCH_TYPES))
        for axis in range(_rank(tensor)):
            if self._chance(0.55):
                parallel = types.pop() if types and self._chance(0.8) else rng.choice(["Unroll", "Unswitch"])
                feature = {"BID": "blocks", "TID": "threads"}.get(parallel[:3], parallel.lower())
                self._attempt(feature, tensor.parallelize, axis, parallel)

    def _schedule(self):
        rng, f = self.rng, self.fusion

        def any_tensor():
            return rng.choice([tensor for tensor in f.tensors if tensor not in f.inputs])

        for name in ("cache_after", "cache_before", "cache_fork"):
            if self._chance(0.15):
                self._attempt("caches", getattr(rng.choice(f.tensors), name))
        reductions = [tensor for tensor in f.tensors if "reduction" in _kinds(tensor)]
        reference = rng.choice(reductions) if reductions and self._chance(0.6) else f.outputs[0]
        self._transform(reference)
        reduced = [axis for axis, kind in enumerate(_kinds(reference)) if kind == "reduction"]
        if len(reduced) > 1 and self._chance(0.6):
            factored = self._attempt(
                "rfactor", reference.rfactor, rng.sample(reduced, rng.randint(1, len(reduced) - 1))
            )
            reference = reference if factored is None else factored
        if self._chance(0.85):
            self._attempt("propagate", reference.propagate)
        if self._chance(0.2):
            self._transform(any_tensor())
        if self._chance(0.7):
            self._parallelize(reference)
            if self._chance(0.85):
                self._attempt("parallelize_like", f.parallelize_like, reference)
        if self._chance(0.15):
            self._parallelize(any_tensor())
        if self._chance(0.2):
            self._attempt("vectorize", any_tensor().parallelize, -1, "Vectorize")
        for memory in ("shared", "shared", "global"):
            if self._chance(0.2):
                self._attempt(f"{memory} memory", any_tensor().set_memory, memory)
        self._place(reference, any_tensor)

    def _place(self, reference, any_tensor):
        rng, f, kind = self.rng, self.fusion, self.rng.random()
        policy = rng.choice(["classic", "classic", "consumer_aware"])
        if self._chance(0.15):
            self._attempt("minimal promotion", f.set_promotion, "minimal")
        if kind < 0.45:
            self._attempt(f"inline_most {policy}", f.inline_most, policy=policy)
        elif kind < 0.55:
            self._attempt("inline_all_at", f.inline_all_at, reference, rng.randint(0, _rank(reference)), True)
        elif kind < 0.9:
            for tensor in reversed([t for t in f.tensors if t not in f.inputs and self._chance(0.7)]):
                position = rng.randint(0, 3)
                if kind < 0.68:
                    self._attempt("inline_at", tensor.inline_at, position, self._chance(0.5))
                elif kind < 0.72:
                    self._attempt("compute_with", tensor.compute_with, position, True)
                elif kind < 0.78:
                    self._attempt("replay_and_inline", tensor.replay_and_inline, f.outputs[0], position)
                else:
                    hosts = tensor._ir.consumers or [f.outputs[0]._id]
                    self._attempt("compute_at", tensor.compute_at, f._state[rng.choice(hosts)].name, position)


def _kinds(tensor):
    return [axis.kind for axis in tensor._ir.domain(tensor._ir.loop)]


def _rank(tensor):
    return len(_kinds(tensor))


def _some_axes(draw, x):
    return draw.rng.sample(range(len(x.shape)), draw.rng.randint(1, len(x.shape))) if x.shape else []


def _unary(draw, x, made):
    return draw.rng.choice([wb.set, wb.neg, wb.abs, wb.sin, wb.relu, wb.tanh, wb.sigmoid, wb.floor])(x)


def _binary(draw, x, made):
    other = (
        draw.rng.choice(made)
        if draw._chance(0.5)
        else draw._input([n if draw._chance(0.7) else 1 for n in x.shape])
    )
    return draw.rng.choice([wb.add, wb.sub, wb.mul, wb.maximum])(x, other)


def _broadcast(draw, x, made):
    flags = [False] * len(x.shape)
    flags.insert(draw.rng.randint(0, len(flags)), True)
    wide = wb.broadcast(x, flags)
    shape = [draw.rng.choice(SIZES) if n == 1 else n for n in wide.shape]
    return (
        wide
        if draw._chance(0.3)
        else wb.expand(wide, shape)
        if draw._chance(0.15)
        else wide + draw._input(shape)
    )


def _squeeze(draw, x, made):
    return wb.squeeze(x, [x.shape.index(1)]) if 1 in x.shape else None


def _reduce(draw, x, made):
    return draw.rng.choice([wb.sum, wb.sum, wb.max, wb.min])(x, _some_axes(draw, x))


def _normalise(draw, x, made):
    return wb.softmax(x, -1) if draw._chance(0.3) else x - wb.mean(x, _some_axes(draw, x), keep_dim=True)


def _reshape(draw, x, made):
    rest, shape = math.prod(x.shape), []
    for _ in range(draw.rng.randint(0, 2)):
        shape.append(draw.rng.choice([n for n in range(1, 13) if rest % n == 0]))
        rest //= shape[-1]
    return wb.reshape(x, [*shape, rest])


def _slice(draw, x, made):
    starts = [draw.rng.randint(0, n // 2) if draw._chance(0.5) else 0 for n in x.shape]
    return wb.slice(x, starts, [n - (n > 2 and draw._chance(0.4)) for n in x.shape])


def _stencil(draw, x, made):
    if not x.shape or x.shape[-1] < 3:
        return None
    return wb.compute([*x.shape[:-1], x.shape[-1] - 2], lambda *i: x[i] + x[*i[:-1], i[-1] + 2] * 2)


def _resample(draw, x, made):
    if not x.shape or not x.shape[0]:
        return None
    return wb.compute([x.shape[0] * 2, *x.shape[1:]], lambda i, *j: x[i // 2, *j] - x[i % x.shape[0], *j])


OPS = {
    "pointwise #1": _unary,
    "pointwise #2": _binary,
    "pointwise #3": _binary,
    "pointwise #4": lambda draw, x, made: wb.where(x > 0, x, wb.cast(x, draw.rng.choice(DTYPES)) * 2),
    "broadcast #1": _broadcast,
    "broadcast #2": _broadcast,
    "squeeze": _squeeze,
    "reduction #1": _reduce,
    "reduction #2": _reduce,
    "normalisation": _normalise,
    "welford": lambda draw, x, made: draw.rng.choice(wb.welford(x, _some_axes(draw, x))),
    "permute": lambda draw, x, made: wb.permute(x, draw.rng.sample(range(len(x.shape)), len(x.shape))),
    "reshape": _reshape,
    "slice": _slice,
    "pad": lambda draw, x, made: wb.pad(x, [draw.rng.randint(-1, 3), draw.rng.randint(0, 3)], 1),
    "cat": lambda draw, x, made: wb.cat([x, draw.rng.choice(made)], -1),
    "computed indices #1": _stencil,
    "computed indices #2": _resample,
}


def verdict(fusion, backend="cpu", simulate_up_to=0):
    """ "ok", or the kind of the refusal. Anything but a refusal beforehand or the right values fails."""
    try:
        program = fusion.kernel().program
    except wb.Error as error:
        return error.diagnostic.kind
    verify(program)
    threads = sum(kernel.launch.blocks * kernel.launch.threads for kernel, _ in program.launches())
    for chosen in (
        (backend, "simulator")
        if threads <= simulate_up_to and simulation_cost(program) < 10**6
        else (backend,)
    ):
        report = fusion.check(backend=chosen)
        assert report.ok, f"{report}\n{fusion.history().code.str.cat(sep=chr(10))}"
    return "ok"
