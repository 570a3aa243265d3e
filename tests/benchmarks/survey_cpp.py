"""Hold the C++ interpreter against g++ on random programs of integers, containers and algorithms.

    python tests/benchmarks/survey_cpp.py [COUNT] [FIRST_SEED]

Each program leaves a number in `n`. The interpreter may stop or leave it unknown, but must not get another.
"""

import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from workbench.diagnostics import Error
from workbench.frontend.interp.cpp.dialect import Dialect
from workbench.frontend.interp.cpp.source.syntax import parse
from workbench.frontend.recording import Recording

HEADERS = ("algorithm", "cstdint", "cstdio", "functional", "map", "numeric", "ranges", "set", "vector")
START = """int64_t n = 1, a = 5, b = -3; int small = 7; double d = 2.5; bool flag = true;
std::vector<int64_t> v{4, -1, 7, 4, 2}, w{9, 3};
std::set<int64_t> s{6, 2}; std::map<int64_t, int64_t> m{{3, 1}};
"""
END = """for (auto x : v) n = (n * 7 + x) % 100003; for (auto x : w) n = (n * 5 + x) % 100003;
for (auto x : s) n = (n * 3 + x) % 100003; for (auto [k, x] : m) n = (n * 11 + k * 2 + x) % 100003;
n = n + a * 3 + b * 5 + small + flag + (int64_t)(d * 4);
"""
# In these, E stands for an expression, T for a test of x, V for a vector, and S for a statement.
LEAVES = ("a", "b", "small", "flag", "0", "1", "2", "-7", "12", "(int64_t)V.size()", "V.front()", "V.back()")
EXPRESSIONS = (
    *(f"(E {symbol} E)" for symbol in ("+", "-", "<", "==", "!=", "&&", "||", "&", "|", "^", ">=")),
    *("(E * E % 101)", "(E / 3)", "(E / -2)", "(E % 4)", "(E >> 1)", "(-(E))", "(!E)", "(~E)", "(E ? E : E)"),
    *("(int64_t)(E * d)", "(int64_t)(uint8_t)(E)", "(int64_t)(int8_t)(E * 50)", "std::max<int64_t>(E, E)"),
    *("(int64_t)s.count(E)", "(s.find(E) == s.end())", "(m.find(E) != m.end())", "m.contains(E)", "(v == w)"),
    *(
        "m.begin()->second",
        "*s.begin()",
        "*V.rbegin()",
        "*std::ranges::max_element(V)",
        "(s == std::set<int64_t>{2, 6})",
    ),
    *("std::ranges::any_of(V, T)", "std::ranges::all_of(V, T)", "std::none_of(v.begin(), v.end(), T)"),
    *("std::ranges::count_if(V, T)", "std::ranges::count(V, E)", "(std::ranges::find_if(v, T) - v.begin())"),
    "std::distance(w.begin(), std::find(w.begin(), w.end(), E))",
    "(std::min_element(v.begin(), v.end()) - v.begin())",
    "(std::ranges::max_element(v, std::greater<>()) - v.begin())",
    "std::accumulate(v.begin(), v.end(), (int64_t)E)",
    "std::accumulate(v.begin(), v.end(), 0, [](auto sum, auto x) { return sum + x * 0.5; })",
    "*std::prev(v.end())",
)
STATEMENTS = (
    *("a = E;", "b += E;", "small = E;", "flag = E;", "d = (E) / 2;", "a++;", "--b;", "std::swap(a, b);"),
    *(
        "V.push_back(E);",
        "V.insert(V.begin(), E);",
        "v = w;",
        "V[0] = E;",
        "std::swap(v, w);",
        "s.insert(E);",
    ),
    *("s.erase(E);", "m[E] = 4;", "m[E] += 2;", "m.emplace(E, E);", "m.insert({E, E});", "v.resize(3, E);"),
    *("std::ranges::sort(V);", "std::ranges::reverse(V);", "std::ranges::fill(V, E);"),
    "std::sort(v.begin(), v.end(), std::greater<int64_t>());",
    "std::stable_sort(v.begin(), v.end(), [](auto x, auto y) { return x % 3 < y % 3; });",
    "std::iota(w.begin(), w.end(), (int64_t)E);",
    "std::erase_if(v, T); v.push_back(1);",
    "std::copy_if(v.begin(), v.end(), std::back_inserter(w), T);",
    "std::copy(w.begin(), w.end(), std::inserter(s, s.end()));",
    "std::transform(v.begin(), v.end(), v.begin(), [&](auto x) { return x + a; });",
    "std::ranges::for_each(V, [&](auto& x) { x -= b; });",
    "for (auto& x : V) x += 1;",
    "for (auto x : V) x += 1;",
    "for (auto& x : v | std::views::reverse) x = a++;",
    "for (auto& x : v | std::views::drop(1)) x += 2;",
    "for (auto x : v | std::views::filter(T) | std::views::take(2)) b += x;",
    "{ auto last = v | std::views::reverse; v.back() = E; last[0] += 1; a = last.front(); }",
    "for (auto x : v | std::views::transform([&](auto x) { return x * a % 9; })) b += x;",
    "for (auto it = v.begin(); it != v.end(); ++it) *it += 1;",
    "{ auto copy = m; copy[E] = 5; auto entry = *m.begin(); entry.second = 9; b = copy.size(); }",
    "{ std::pair<int64_t, int> p{E, 2.5 > d}; auto& [x, y] = p; x += y; a = p.first; }",
    "{ unsigned u = E; b = u / 2 % 1000; }",
    "{ auto x = E; x = 7.9; a = x; }",
    "{ int i = 0; while (i++ < 3 && E) { S } b += i; }",
    "for (auto [k, x] : m) x += k;",
    "for (auto& [k, x] : m) x += k;",
    "for (auto& entry : m) entry.second += 1;",
    "if (auto it = m.find(E); it != m.end()) it->second = 8;",
    "{ auto copy = V; copy[0] = 99; auto& same = V; same.back() = E; }",
    "{ auto f = [=]() { return a; }; a += 2; b = f(); }",
    "{ auto f = [c = 0]() mutable { return ++c; }; f(); b = f(); }",
    "{ int64_t c = a; auto f = [c]() mutable { return ++c; }; f(); b = f() + c; }",
    "{ auto [x, y] = std::make_pair(a, b); x += 1; b = x - y; }",
    *("if (E) { S } else { S }", "for (int i = 0; i < 3; ++i) { if (i == E) continue; S }"),
    "switch ((int)(E % 3)) { case 0: { S } case 1: { S } break; default: { S } }",
)
TESTS = (
    "[](auto x) { return x > 2; }",
    "[&](int64_t x) { return x % 2 == flag; }",
    "[=](auto x) { return x < a; }",
)


def expanded(rng: random.Random, template: str, depth: int) -> str:
    vector = rng.choice("vw")

    def filled(hole: re.Match[str]) -> str:
        choices = {"E": EXPRESSIONS if depth and rng.random() < 0.7 else LEAVES, "T": TESTS, "V": [vector]}
        simple = STATEMENTS if depth else STATEMENTS[:8]
        return expanded(rng, rng.choice(choices.get(hole[0], simple)), max(depth - 1, 0))

    return re.sub(r"\b[ETVS]\b", filled, template)


def program(seed: int) -> str:
    rng = random.Random(seed)
    return START + "\n".join(expanded(rng, "S", 3) for _ in range(4)) + "\n" + END


def compiled(programs: list[str]) -> list[int]:
    source = "".join(f"#include <{header}>\n" for header in HEADERS)
    source += "".join(f"int64_t f{at}() {{ {text} return n; }}\n" for at, text in enumerate(programs))
    source += "int main() {" + "".join(f'printf("%ld\\n", f{at}());' for at in range(len(programs))) + "}"
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "programs")
        subprocess.run(
            ["g++", "-std=c++20", "-w", "-xc++", "-", "-o", binary], input=source.encode(), check=True
        )
        return list(map(int, subprocess.check_output([binary]).split()))


def interpreted(text: str) -> object:
    cpp = Dialect(Recording("classic", {}, {})).cpp
    try:
        cpp.in_turn(parse(text, 1))
    except Error as error:
        return error
    return cpp.lookup("n")


def main(count: int = 200, first: int = 0) -> None:
    programs, outcomes = [program(seed) for seed in range(first, first + count)], Counter[str]()
    for seed, (text, expected) in enumerate(zip(programs, compiled(programs), strict=True), first):
        found = interpreted(text)
        outcome = "no answer" if not isinstance(found, int) else "right" if found == expected else "wrong"
        outcomes[outcome] += 1
        if outcome != "right":
            print(f"{outcome}, seed {seed}: {found}")
        if outcome == "wrong":
            print(text.removeprefix(START).removesuffix(END))
    print(dict(outcomes))
    sys.exit(outcomes["wrong"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
