"""Random Halide pipelines with scans, histograms, tuples, `compute_with`, tails and specializations."""

from support.random_halide import TYPES, Both, Pipeline, at, both, call, cast, same

KINDS = ["scan", "wave", "histogram", "scatter", "patch", "tuple", "coupled", "argmax", "pair", "pair sums"]
_TYPES = ["int32", "uint8", "int16", "uint32"]  # in which no order of a long sum changes it
_GUARD = Both("TailStrategy::GuardWithIf", "hl.TailStrategy.GuardWithIf")


def pair(a, b):
    return both("Tuple({}, {})", "({}, {})", a, b)


class Updating(Pipeline):
    """One or two Funcs of these kinds, and then a pure output, so that nothing is stored outside that."""

    def __init__(self, seed):
        self.first_kind = KINDS[seed % len(KINDS)]
        self.tuples, self.choices, self.partners = set(), {}, {}
        super().__init__(seed)

    def _build(self):
        rng, self.names = self.rng, []
        for number, kind in enumerate([self.first_kind, *rng.sample(KINDS, rng.randint(0, 1))]):
            previous = list(self.dtypes)[-1:] + list(self.partners.get(list(self.dtypes)[-1], ()))[:1]
            self._add(f"f{number}", kind, previous)
            if kind.startswith("pair"):
                self._add(f"g{number}", kind, previous)
                self.partners[f"g{number}"] = f"f{number}", kind
        last = list(self.dtypes)[-1]
        self._add("out", "pure", [last, *self.partners.get(last, ())[:1]])
        for name in reversed(self.names):
            if name in self.partners:
                self._schedule_pair(name, *self.partners[name])
            elif name not in (first for first, _ in self.partners.values()):
                self._specialize(name)

    def _element(self, source, x, y):
        element = at(source, x, y)
        return same(f"{{}}[{self.rng.randint(0, 1)}]", element) if source in self.tuples else element

    def _add(self, name, kind, sources):
        rng, self.reading, r = self.rng, name, f"r{name}"
        dtype, own = rng.choice(_TYPES[1:] if kind in ("wave", "coupled") else _TYPES), at(name, "x", "y")

        def value(x="x", y="y"):
            reads = [self._read(dtype, x, y, source) for source in sources]
            return same(" + ".join(["{}"] * len(reads)), *reads)

        def update(template, *parts, choices):
            self.algorithm.append(same(template, *parts))
            self.updates[name], self.choices[name] = ["y"], choices

        self.algorithm.append(Both(f"Func {name}", f"{name} = hl.Func('{name}')"))
        if kind not in ("pure", "tuple", "pair"):
            self._domain(name, 2)
        start = (
            cast(dtype, 3) if rng.random() < 0.3 and kind in ("histogram", "scatter", "patch") else value()
        )
        if kind == "argmax":
            found = call(rng.choice(["argmax", "argmin"]), r, value(f"(x + {r}.x)", f"(y + {r}.y)"))
            start = same("{} + {}", start, cast(dtype, same(f"{{}}[{rng.randint(0, 2)}]", found)))
        if kind in ("tuple", "coupled"):
            start = pair(start, value())
        self.algorithm.append(same("{} = {}", own, start))
        along = [f"split({r}.x, ro, ri, 2).unroll(ri)", f"reorder(x, {r}.x, {r}.y)", "vectorize(x, 2, {})"]
        factors = [f"rfactor({r}.y, u).compute_root()", f"split({r}.x, ro, ri, 2).rfactor(ro, u)"]
        term, place = (
            value(f"(x + {r}.x)", f"{r}.y"),
            call("clamp", at("picks", same(f"{r}.x + 2"), 3), -2, 6),
        )
        if kind == "scan":
            step = rng.choice([f"{r}.x - 1", f"{r}.y", f"3 - {r}.x"])
            update("{} += {} + {}", at(name, "x", f"{r}.x"), at(name, "x", step), term, choices=along)
        elif kind == "wave":
            before = at(name, "x", f"2 * {r}.y + {r}.x - 1")
            update("{} = {} * 3 - {}", at(name, "x", f"2 * {r}.y + {r}.x"), before, term, choices=along)
        elif kind == "histogram":
            update("{} += {}", at(name, "x", place), term, choices=[*along, *factors, *factors])
        elif kind == "scatter":
            update("{} = {}", at(name, "x", place), term, choices=along)
        elif kind == "patch":
            update("{} += {}", at(name, "x", f"{r}.y"), term, choices=factors)
        elif kind == "tuple" and rng.random() < 0.5:
            python = f"{{0}} = (hl.undef(hl.{TYPES[dtype][1]}), {{0}}[1] + {{0}}[0])"
            update("{}", both("{0}[1] += {0}[0]", python, own), choices=["split(x, t, u, 3, {})"])
        elif kind == "coupled" and rng.random() < 0.5:
            update("{} = {}", own, pair(same("{}[1] + {}", own, term), same("{}[0] * 3", own)), choices=along)
        elif kind == "coupled":
            index = call("select", same("{}[0] < {}", own, term), same("{}[1]", own), cast(dtype, f"{r}.x"))
            least = call("min", same("{}[0]", own), term)
            update("{} = {}", own, pair(least, index), choices=[*along, factors[0], factors[0]])
        elif kind == "pair sums":
            update("{} += {}", own, term, choices=[])
        self.tuples |= {name} if kind in ("tuple", "coupled") else set()
        self.dtypes[name] = dtype
        self.names.append(name)

    def _tail(self, is_inner):
        tail = self.rng.choice(["Predicate", "PredicateStores", "Auto", *["PredicateLoads"] * is_inner])
        return Both(f"TailStrategy::{tail}", f"hl.TailStrategy.{tail}")

    def _specialize(self, name):
        """The specialization has the general schedule, and then changes a loop that hosts nothing."""
        self._schedule(name)
        inner = [x for x in self.directives[-2:] if x.cpp.startswith(f"{name}.tile(")]
        if inner and self.rng.random() < 0.8:
            self.directives.append(same(f"{name}.specialize(offset > 0).unroll(xi)"))

    def _schedule_update(self, name):
        self.directives.append(same(f"{name}.update(0).{self.rng.choice(self.choices[name])}", _GUARD))
        self.loops[name] = []

    def _schedule_pair(self, second, first, kind):
        rng, readers = self.rng, self.readers[first] | self.readers[second]
        hosts = self.loops.get(next(iter(readers))) if len(readers) == 1 else None
        place = f"compute_at({next(iter(readers))}, {rng.choice(hosts)[0]})" if hosts else "compute_root()"
        loops, fused = rng.choice(
            [
                ("serial(y)", "y x"),
                ("split(y, yo, yi, 3, {})", "yo yi x"),
                ("tile(x, y, xo, yo, xi, yi, 2, 3, {})", "yo xo yi"),
                *[("parallel(y).vectorize(x, 4, {})", "y x")] * (not hosts),
            ]
        )
        loop = rng.choice(fused.split())
        for stage in ["", ".update(0)"][: 1 + (kind == "pair sums")]:
            self.directives += [same(f"{name}{stage}.{loops}", _GUARD) for name in (first, second)]
            self.directives.append(same(f"{second}{stage}.compute_with({first}{stage}, {loop})"))
        self.directives += [same(f"{name}.{place}") for name in (first, second)]
