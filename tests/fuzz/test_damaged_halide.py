"""A Halide text with words dropped, repeated or swapped is read or stops. It never crashes the reader.

For a larger survey: `python tests/fuzz/test_damaged_halide.py COUNT`.
"""

import random
import re
import sys
from contextlib import suppress

import workbench as wb

CPP = """int main() {
ImageParam in(UInt(8), 2); Param<int> k; Var x, y, u, xo, xi; RVar ro, ri; Func f, g, h, a, b;
RDom r(0, 6, 1, 4);
h(x) = 0;
h(in(r.x, r.y) / 64) += 1;
g(x, y) = Tuple(h(x) + random_int(k), argmax(r, in(r.x, y))[0]);
g(x, r.y)[1] += g(x, r.y - 1)[0];
a(x, y) = select(x < 2, g(x, y), {x, y})[1];
b(x, y) = reinterpret<int>(u32(y));
f(x, y) = {a(x, y), b(x, y + 1)};
h.compute_root().update().split(r.x, ro, ri, 4).rfactor(ro, u).compute_root();
f.split(x, xo, xi, 2, TailStrategy::Predicate).specialize(k > 0).vectorize(xi);
a.compute_at(f, y);
b.compute_at(f, y).compute_with(a, x);
f.realize({4, 5});
}"""
PYTHON = """import halide as hl
x, y, u = hl.Var(), hl.Var(), hl.Var()
f, g, k = hl.Func(), hl.Func(), hl.Param(hl.Int(32))
r = hl.RDom([(1, 5), (0, 2)])
g[x] = (x, 0)
g[r.x] = (hl.min(g[r.x][0], r.y), hl.select(g[r.x][0] < r.y, g[r.x][1], r.x))
f[x] = g[x][1] + hl.argmin(r.x * k)[0]
f[r.x] += f[r.x - 1]
g.compute_root().update().rfactor([(r.y, u)])
f.specialize(k == 1).unroll(x, 2)
f.realize([7])
"""


def damaged(text, rng):
    parts = re.split(r"(\w+)", text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(1, len(parts) - 2, 2)
        alike = [word for word in parts[1::2] if (len(word) < 3) == (len(parts[at]) < 3)]
        if rng.random() < 0.8:
            parts[at] = rng.choice(alike)
        else:
            parts[at : at + 2] = parts[at : at + 2] * rng.choice([0, 2])
    return "".join(parts)


def is_read(seed):
    rng = random.Random(seed)
    text = damaged(rng.choice([CPP, CPP, PYTHON]), rng)
    with suppress(wb.Error):
        fusion = wb.paste(text)
        assert not fusion.stopped or 1 <= fusion.stopped.line <= text.count("\n") + 1, text
        return not fusion.stopped
    return False


def test_the_undamaged_texts_are_read():
    assert [wb.paste(text).stopped for text in (CPP, PYTHON)] == [None, None]


def test_damaged_texts_are_read_or_stop_at_a_line():
    assert {is_read(seed) for seed in range(25, 65)} == {True, False}


if __name__ == "__main__":
    print(sum(map(is_read, range(int(sys.argv[1])))), "were read")
