"""The reader gives a variable the value that Python does, or else says that it does not know.

For a longer survey of random programs: python tests/frontend/test_python.py 5000
"""

import random
import sys

import numpy as np
import pytest

import workbench as wb
from support.scripts import assert_gives, script
from workbench.frontend.interp.python.dialect import Dialect
from workbench.frontend.interp.python.interpreter import Interpreter
from workbench.frontend.interp.python.parsing import parse
from workbench.frontend.interp.python.values import Distinct, contents
from workbench.frontend.interp.values import Unknown
from workbench.frontend.text.markup import Region

# Each leaves its result in `n`. A ¶ ends a line.
FOLLOWED = """
xs = [3, 1, 2]; xs.sort(); xs.remove(2); n = xs
xs = [3]; xs.clear(); n = 1 if xs else 2
d = {1: 2}; d.setdefault(3, 4); n = d.get(3, 7)
xs = [1, 2, 3]; del xs[:2]; n = xs
xs = ys = [1]; xs *= 2; a = b = {1: 1}; a |= {2: 2}; n = ys, b
xs = [1, 2]; n = 0¶for x in xs:¶    n += 1¶    if len(xs) < 4: xs.append(1)
s = {1}; s.add(1); n = len(s), s < {2}, {"a", "b"} == {"b", "a"}, s == [1], sorted({1, 2, 3} - s)
n = 0; [n := i for i in range(3)]
k = []; [i for i in range(3) if i > 5 if k.append(i)]; n = k
import math, numpy as np; n = math.pow(2, 3), float(np.ceil(2.5) // 2), math.ceil(2.5), round(2**60 + 1)
from dataclasses import dataclass¶@dataclass¶class C:¶    a: int¶    b: int = 4¶n = C(8, 2).b, C(a=1).b
from typing import NamedTuple¶class C(NamedTuple):¶    a: int = 4¶n = C(8).a
class C:¶    @property¶    def a(self): return False¶n = 1 if C().a else 2
class C:¶    @classmethod¶    def a(cls, x=3): return x¶n = C.a(5)
class C:¶    a = b = 1¶C.a = 2; c = C(); setattr(c, "b", 3); n = c.a, c.b
class A:¶    def f(self): return 2¶class B(A):¶    def f(self): return super().f() + 1¶n = B().f()
def g(k):¶    yield k¶    yield from range(k)¶n = list(g(2))
n = 1¶try:¶    x = {}["a"]¶    n = 2¶except KeyError:¶    n += 10
def f(): raise ValueError¶try:¶    n = f()¶except ValueError:¶    n = 5¶else:¶    n = 6
n = 0¶for i in range(3):¶    try:¶        continue¶    finally:¶        n += 1
n = 1¶def f():¶    global n¶    n = 5¶    return 1¶n += f()
x = 1¶def f():¶    x = 2¶    def g():¶        global x¶        x += 7¶    g()¶    return x¶n = f(), x
"""
UNKNOWN = """
xs = [1, 2, 3]¶if hidden: xs.append(4)¶n = len(xs)
xs = []¶if hidden: xs.append(4)¶n = 1 if xs else 2
xs = [1]¶if hidden: xs[0] = 4¶n = [1 for _ in xs]
d = {}¶if hidden: d["a"] = 1¶n = d.get("a", 5)
n = {1: 2}.get(hidden, 5)
n = [1, 2].count(hidden)
import heapq; xs = [3, 1]; heapq.heapify(xs); n = xs[0]
k = 0¶for i in hidden:¶    n = k¶    k += 1
class A:¶    def __len__(self): return 0¶n = 1 if A() else 2
class A:¶    def __eq__(self, other): return True¶n = A() == A()
"""


def read(text):
    py, statements = Interpreter(Dialect()), parse(Region(1, text))
    with py.reading(statements[0]):
        for statement in statements:
            py.follow_outermost(statement)
    return py.scope.names


def is_known(value):
    return not any(isinstance(item, Unknown) for item in contents(value))


@pytest.mark.parametrize("line", FOLLOWED.strip().splitlines())
def test_a_value_is_the_one_that_python_gives(line):
    exec(text := line.replace("¶", "\n"), names := {})
    assert repr(read(text)["n"]) == repr(names["n"])


@pytest.mark.parametrize("line", UNKNOWN.strip().splitlines())
def test_a_value_that_cannot_be_followed_is_unknown(line):
    assert isinstance(read(line.replace("¶", "\n"))["n"], Unknown)


def test_a_definition_goes_on_from_that_of_its_base_class():
    text = """
@dataclass
class Config:
    scale: float = 1.0

class Base(FusionDefinition):
    def definition(self):
        self.x = self.define_tensor([4])
        self.add_output(self.ops.neg(self.x))

class Scaled(Base):
    def definition(self):
        super().definition()
        self.add_output(self.ops.mul(self.x, Config(scale=3.0).scale))

Scaled().execute([torch.randn(4)])
"""
    assert_gives(text, lambda x: [-x, 3 * x])


def test_a_loop_over_a_list_of_unknown_length_stops_the_paste():
    body = "ks = [1, 2]\n{}\nfor _ in ks:\n    x = x + x\nfd.add_output(x)"
    assert_gives(script(body.format("ks.sort()")), lambda x: np.float32(4) * x)
    assert wb.paste(script(body.format("if hidden: ks.pop()"))).stopped.line == 8


START = "a, b, c = 1, 2, 3\nxs = [4, 0, 2]\nys = xs\nd = {1: 5}\ns = {2}\n"
NUMBERS = (
    *("a", "b", "c", "0", "1", "3", "hidden", "len(xs)", "len(d)", "len(s)", "sum(ys)", "xs[-1]", "d[1]"),
    *("({n} + {n})", "({n} - {n})", "({n} * {n} % 7)", "({n} // 2)", "max({n}, {n})", "xs.count({n})"),
    *("({n} if {t} else {n})", "d.get({n}, {n})", "len({l})", "sum({l})", "({n} or {n})", "({n} and {n})"),
)
TESTS = ("{n} < {n}", "{n} == {n}", "{n} in {l}", "{n} in s", "{n} in d", "not {l}", "{n}", "s <= set({l})")
LISTS = (
    *(
        "xs[:6]",
        "ys[1:5]",
        "[{n}, {n}]",
        "list(range({n} % 4))",
        "sorted(s)[:4]",
        "list(d)[:4]",
        "sorted({l})",
    ),
    *("[i + {n} for i in {l} if {t}]", "({l} + {l})[:5]", "{l}[::-1]", "[i for i, _ in zip({l}, {l})]"),
    *("list(map(abs, xs[-4:]))", "sorted({l})"),
)
SIMPLE = (
    *("a = {n}", "b += {n}", "c = {n}", "a, b = b, {n}", "xs.append({n})", "xs += {l}", "ys = {l}"),
    *("xs[0] = {n}", "d[{n}] = {n}", "s.add({n})", "xs.sort()", "c = xs.pop()", "del ys[:1]", "xs = ys"),
    *("d.setdefault({n}, {n})", "s |= set({l})", "xs.insert({n}, {n})", "c = d.pop({n}, 0)", "xs[1:] = {l}"),
)
BLOCKS = (
    "if {t}:\n{b}",
    "if {t}:\n{b}\nelif {t}:\n{b}\nelse:\n{b}",
    "for c in {l}:\n{b}",
    "for a in {l}:\n    if {t}: break\n{b}\nelse:\n{b}",
    "for _ in range({n} % 3):\n{b}\n    if {t}: continue\n{b}",
    "def f(c):\n    global a, b, xs, ys, s\n{b}\n    if {t}: return {n}\n{b}\n    return c\nb = f({n})",
)


def random_program(rng):
    """`hidden` is a name that Python is given, and the reader is not."""

    def drawn(forms, depth):
        plain = [form for form in forms if "{" not in form]
        first, *pieces = rng.choice(plain if depth < 0 and plain else forms).split("{")
        return first + "".join(part(piece[0], depth - 1) + piece[2:] for piece in pieces)

    def part(kind, depth):
        if kind != "b":
            return drawn({"n": NUMBERS, "t": TESTS, "l": LISTS}[kind], min(depth, 0))
        return "\n".join("    " + line for _ in range(2) for line in statement(depth).split("\n"))

    def statement(depth):
        return drawn(BLOCKS[: 4 + depth], depth) if depth > 0 and rng.random() < 0.4 else drawn(SIMPLE, 1)

    return START + "\n".join(statement(2) for _ in range(5))


def survey(count):
    """How many values were known, all of them rightly."""
    known = 0
    for seed in range(count):
        text = random_program(random.Random(seed))
        ours = read(text)
        for hidden in (0, 1, 5):
            try:
                exec(text, names := {"hidden": hidden})
            except LookupError:
                continue
            for name in (name for name in ("a", "b", "c", "xs", "ys", "d", "s") if is_known(ours[name])):
                value = set(ours[name]) if isinstance(ours[name], Distinct) else ours[name]
                assert value == names[name], f"{name}, with hidden = {hidden}, in:\n{text}"
                known += 1
    return known


def test_random_programs_give_pythons_values():
    assert survey(60) > 600


if __name__ == "__main__":
    print(survey(int(sys.argv[1])), "values agree")
