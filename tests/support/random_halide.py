"""Random Halide pipelines under random schedules, spelled both in C++ and in Python.

Each piece of text is a `Both`. The Python spelling is also what the real Halide runs.
"""

import random
from typing import NamedTuple

import numpy as np

TYPES = {
    "float32": ("float", "Float(32)"),
    "int32": ("int", "Int(32)"),
    "uint8": ("uint8_t", "UInt(8)"),
    "int16": ("int16_t", "Int(16)"),
    "uint32": ("uint32_t", "UInt(32)"),
}
BOUNDARIES = ["repeat_edge", "constant_exterior", "repeat_image", "mirror_image", "mirror_interior"]
LOOPS = ["x", "y", "xo", "yo", "xi", "yi", "t", "u"]


def baseline_target():
    """This machine's architecture without its optional features, so that every processor gives one answer."""
    import halide as hl

    host, feature = hl.get_host_target(), hl.TargetFeature
    features = [feature.StrictFloat, feature.NoAsserts, feature.NoBoundsQuery]
    return hl.Target(host.os, host.arch, host.bits, features)


class Both(NamedTuple):
    cpp: str
    python: str


def both(cpp, python, *parts):
    """Two templates, filled with each language's spelling of the parts."""
    parts = [part if isinstance(part, Both) else Both(str(part), str(part)) for part in parts]
    return Both(cpp.format(*(p.cpp for p in parts)), python.format(*(p.python for p in parts)))


def same(template, *parts):
    return both(template, template, *parts)


def call(name, *parts):
    slots = ", ".join(["{}"] * len(parts))
    return both(f"{name}({slots})", f"hl.{name}({slots})", *parts)


def at(func, x, y):
    return both("{}({}, {})", "{}[{}, {}]", func, x, y)


def cast(dtype, value):
    return both(f"cast<{TYPES[dtype][0]}>({{}})", f"hl.cast(hl.{TYPES[dtype][1]}, {{}})", value)


def divided(a, b):
    return both("({} / {})", "({} // {})", a, b)


class Pipeline:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.size = rng.randint(9, 14), rng.randint(8, 11)
        self.dtypes = {"edge": rng.choice(list(TYPES))}
        self.readers, self.updates, self.loops, self.reading = {}, {}, {}, None
        self.algorithm, self.directives = [], []
        generator = np.random.default_rng(seed)
        shape = rng.randint(5, 12), rng.randint(5, 12)
        photo = generator.integers(0 if self.dtypes["edge"][0] == "u" else -120, 128, shape)
        picks = generator.integers(-9, 10, (90, 100), dtype=np.int32)
        self.inputs = [photo.astype(self.dtypes["edge"]), picks, rng.randint(-3, 3)]
        self._declare()
        self._build()

    def _build(self):
        self.names = [f"f{number}" for number in range(self.rng.randint(2, 4))]
        for name in self.names:
            self._define(name)
        for name in reversed(self.names):
            self._schedule(name)

    def _declare(self):
        rng, photo = self.rng, TYPES[self.dtypes["edge"]][1]
        boundary = rng.choice(BOUNDARIES)
        value = ", 7" if boundary == "constant_exterior" else ""
        self.algorithm += [
            Both(f"Var {', '.join(LOOPS)}", f"{', '.join(LOOPS)} = hl.vars('{' '.join(LOOPS)}')"),
            Both("RVar ro, ri", "ro, ri = hl.RVar('ro'), hl.RVar('ri')"),
            Both(f"ImageParam photo({photo}, 2)", f"photo = hl.ImageParam(hl.{photo}, 2)"),
            Both("ImageParam picks(Int(32), 2)", "picks = hl.ImageParam(hl.Int(32), 2)"),
            Both("Param<int> offset", "offset = hl.Param(hl.Int(32), 'offset')"),
            Both(
                f"Func edge = BoundaryConditions::{boundary}(photo{value})",
                f"edge = hl.BoundaryConditions.{boundary}(photo{value})",
            ),
        ]

    def _coordinate(self, var):
        rng = self.rng
        pick = at("picks", call("clamp", var, 0, 20), rng.randint(0, 5))
        return rng.choice(
            [
                *[same(var)] * 4,
                *[same(f"{var} + {rng.randint(1, 2)}"), same(f"{var} - {rng.randint(1, 2)}")] * 2,
                divided(same(f"({var} - 3)"), 2),
                same(f"2 * {var} - 1"),
                same(f"4 - {var}"),
                same(f"({var} - 2) % 5"),
                same(f"{var} + offset"),
                call("clamp", same(f"{var} - 1"), 0, 6),
                call("clamp", pick, -2, 5),
                same(f"{var} + {{}}", call("clamp", pick, 0, 2)),
            ]
        )

    def _element(self, source, x, y):
        return at(source, x, y)

    def _read(self, dtype, x="x", y="y", source=None):
        source = source or self.rng.choice([name for name in self.dtypes if name != self.reading][-2:])
        self.readers.setdefault(source, set()).add(self.reading)
        value = self._element(source, self._coordinate(x), self._coordinate(y))
        if self.dtypes[source] == "float32" != dtype:
            # A cast of a float that is out of range is undefined. Going through int32 does not help,
            # because Halide simplifies uint32(int32(x)) to uint32(x).
            limits = np.iinfo(dtype)
            value = call("clamp", value, max(limits.min, -999), min(limits.max, 999))
        return cast(dtype, value)

    def _value(self, dtype, depth, x="x", y="y"):
        """Floats hold small whole numbers, so that no order of summing changes them."""
        rng = self.rng
        if depth == 0:
            ramp = cast("int32", same(f"{x} * 3 - {y} * 5"))
            return cast(dtype, ramp) if rng.random() < 0.15 else self._read(dtype, x, y)
        a, b, k = self._value(dtype, depth - 1, x, y), self._value(dtype, 0, x, y), rng.randint(2, 7)
        choices = [
            same("({} + {})", a, b),
            same("({} - {})", a, b),
            same("({} * {} + {})", a, k % 3 + 1, b),
            call(rng.choice(["min", "max"]), a, b),
            call("select", same(f"({x} + {y}) % 3 < 1"), a, b),
            call("select", same("{} < {}", a, b), same("{} + 1", a), b),
            cast(dtype, call("absd", a, b)),
        ]
        if dtype != "float32":
            choices += [same("({} + {})", divided(a, k), b), same("({} % {} - {})", a, k, b), divided(a, b)]
            choices += [same("({} % {})", a, b), same("(({} >> 2) ^ {})", a, b)]
        return rng.choice(choices)

    def _define(self, name):
        rng, self.reading = self.rng, name
        dtype, previous = rng.choice(list(TYPES)), list(self.dtypes)[-1]
        self.algorithm.append(Both(f"Func {name}", f"{name} = hl.Func('{name}')"))
        own = at(name, "x", "y")
        value = same("{} + {}", self._read(dtype, source=previous), self._value(dtype, rng.randint(0, 1)))
        kind = rng.choice(["pure", "pure", "inline", "sum", "sum", "extreme", "mask", "row", "range"])
        if kind == "inline":
            r = self._domain(name, rng.randint(1, 2))
            term = self._value(dtype, 0, f"(x + {r}.x)", f"(y - {r}.y)")
            value = same("{} + {}", value, call(rng.choice(["sum", "maximum", "minimum"]), r, term))
        self.algorithm.append(same("{} = {}", own, value))
        if kind not in ("pure", "inline"):
            self.algorithm.append(self._update(name, dtype, kind, own))
        self.dtypes[name] = dtype

    def _domain(self, name, least):
        rng, r = self.rng, f"r{name}"
        ends = [rng.randint(-2, 1), rng.randint(least, 4), rng.randint(-2, 1), rng.randint(least, 3)]
        self.algorithm.append(
            both(f"RDom {r}({{}}, {{}}, {{}}, {{}})", f"{r} = hl.RDom([({{}}, {{}}), ({{}}, {{}})])", *ends)
        )
        if rng.random() < 0.4:
            self.algorithm.append(
                same(f"{r}.where({rng.choice([f'{r}.x <= {r}.y', f'{r}.x + x != 2 * {r}.y'])})")
            )
        return r

    def _update(self, name, dtype, kind, own):
        rng, r = self.rng, f"r{name}"
        if kind == "row":
            row = rng.randint(0, 3)
            self.updates[name] = ["x"]
            return same("{} += {}", at(name, "x", row), same("{} * 2", at(name, "x", row + 1)))
        if kind in ("mask", "range"):
            first, extent = (0, 1) if kind == "mask" else (rng.randint(0, 3), rng.randint(2, 5))
            self.algorithm.append(
                Both(f"RDom {r}({first}, {extent})", f"{r} = hl.RDom([({first}, {extent})])")
            )
            self.updates[name] = ["y"]
            if kind == "range":
                return same("{} -= {}", at(name, f"{r}.x", "y"), self._value(dtype, 0, f"{r}.x"))
            self.algorithm.append(same(f"{r}.where((x + 2 * y) % 4 != 1)"))
            return same("{} = {} + {}", own, self._value(dtype, 0), cast(dtype, f"{r}.x"))
        self._domain(name, 2)
        term = same("{} + {}", self._value(dtype, 0, f"(x + {r}.x)", f"(y + {r}.y)"), cast(dtype, f"{r}.x"))
        self.updates[name] = ["x", "y", r]
        if kind == "sum":
            return same("{} += {}", own, term)
        return same("{} = {}", own, call(rng.choice(["min", "max"]), own, term))

    def _tail(self, is_inner):
        tail = self.rng.choice(["GuardWithIf", "Predicate", "ShiftInwards", "Auto", *["RoundUp"] * is_inner])
        return Both(f"TailStrategy::{tail}", f"hl.TailStrategy.{tail}")

    def _schedule(self, name):
        rng, readers = self.rng, self.readers.get(name, set())
        is_root, host = True, next(iter(readers)) if len(readers) == 1 else None
        if name != self.names[-1]:
            choice = rng.random()
            if choice < 0.25:
                return
            if choice < 0.85 and self.loops.get(host):
                loops, is_root = self.loops[host], False
                depth = rng.randrange(len(loops))
                self.directives.append(same(f"{name}.compute_at({host}, {loops[depth][0]})"))
                start = max(
                    (k for k, (_, is_parallel) in enumerate(loops[: depth + 1]) if is_parallel), default=0
                )
                if rng.random() < 0.6 and name not in self.updates:
                    self.directives.append(
                        same(f"{name}.store_at({host}, {loops[rng.randint(start, depth)][0]})")
                    )
            else:
                self.directives.append(same(f"{name}.compute_root()"))
                if rng.random() < 0.5:
                    self.directives.append(
                        both("{}.in(){}", "{}.in_(){}", name, ".compute_root().reorder(y, x)")
                    )
        self.loops[name] = self._transform(name, is_root)
        if name in self.updates:
            self._schedule_update(name)

    def _transform(self, name, is_root):
        """The loops that may host a producer, outermost first, and whether each is parallel."""
        rng, a, b = self.rng, self.rng.randint(2, 4), self.rng.randint(2, 4)
        directive, loops = rng.choice(
            [
                ("serial(x)", "y x"),
                ("reorder(y, x)", "x y"),
                (f"split(x, xo, xi, {a}, {{}})", "y xo xi"),
                (f"split(y, y, yi, {a}, {{}}).reorder(yi, x)", "y x yi"),
                (f"tile(x, y, xo, yo, xi, yi, {a}, {b}, {{}})", "yo xo yi xi"),
                (f"tile(x, y, xi, yi, {a}, {b}, {{}}).fuse(x, y, t)", "t yi xi"),
                (f"vectorize(x, {2 * (a // 2)}, {{}})", "y x"),
                (f"unroll(y, {b}, {{}})", "y"),
                ("fuse(x, y, t)", "t"),
            ]
        )
        loops, is_parallel = loops.split(), is_root and rng.random() < 0.4
        self.directives.append(
            same(
                f"{name}.{directive}" + f".parallel({loops[0]})" * is_parallel,
                self._tail(name != self.names[-1]),
            )
        )
        return [(loop, is_parallel and not k) for k, loop in enumerate(loops)]

    def _schedule_update(self, name):
        rng, (var, *others) = self.rng, self.updates[name]
        guard = Both("TailStrategy::GuardWithIf", "hl.TailStrategy.GuardWithIf")
        choices = [f"serial({var})", f"unroll({var}, 2, {{}})", f"split({var}, t, u, 3, {{}})"]
        if others:
            r = others[-1]
            choices += [f"reorder(x, {r}.x, {r}.y)", f"split({r}.x, ro, ri, 2).unroll(ri)"]
            choices += [f"rfactor({r}.y, u)", f"split({r}.x, ro, ri, 2).rfactor(ri, u).compute_root()"]
        self.directives.append(same(f"{name}.update(0).{(directive := rng.choice(choices))}", guard))
        has_y = others and "rfactor" not in directive  # only a loop of both stages can host a producer
        self.loops[name] = [loop for loop in self.loops[name] if has_y and loop[0] == "y"]

    def cpp(self):
        lines = [each.cpp for each in (*self.algorithm, *self.directives)]
        lines.append(f"{self.names[-1]}.compile_to_callable({{photo, picks, offset}})")
        lines.append(f"{self.names[-1]}.realize({{{self.size[0]}, {self.size[1]}}})")
        return "int main() {\n" + "".join(f"    {line};\n" for line in lines) + "}\n"

    def _python(self, statements):
        return "import halide as hl\n" + "".join(f"{each.python}\n" for each in statements)

    def python(self):
        last = self.names[-1]
        run = f"{last}.compile_to_callable([photo, picks, offset])\n{last}.realize({list(self.size)})\n"
        return self._python([*self.algorithm, *self.directives]) + run

    def by_halide(self, is_scheduled=True):
        import halide as hl

        made = {}
        exec(self._python([*self.algorithm, *self.directives * is_scheduled]), made)
        photo, picks, offset = self.inputs
        made["photo"].set(hl.Buffer(photo))
        made["picks"].set(hl.Buffer(picks))
        made["offset"].set(offset)
        for name in self.names:  # Halide then compiles five times sooner
            made[name].never_partition_all()
            if name in self.updates:
                made[name].update().never_partition_all()
        return np.array(made[self.names[-1]].realize(list(self.size), baseline_target()))
