"""Random TensorIR schedules, drawn by trying steps on the real TVM, as texts to paste.

    python -m support.random_tvm 300      surveys that many, and prints each that goes wrong

After each step the text compares the lengths of some loops with TVM's, and stops at `wrong_loops` if they
differ. The expected values come from NumPy.
"""

import collections
import random
import re
import sys

import numpy as np
import tvm
from numpy.lib.stride_tricks import sliding_window_view as windows
from tvm import te

import workbench as wb

START = """A = te.placeholder((8, 12), name="A")
k = te.reduce_axis((0, 3), name="k")
B = te.compute((8, 12), lambda i, j: A[i, j] * 2 + 1, name="B")
"""
PROGRAMS = [
    ("C = te.compute((8, 12), lambda i, j: B[i, j] - 3, name='C')", lambda b: b - 3),
    ("C = te.compute((12, 8), lambda i, j: B[j, i] - 3, name='C')", lambda b: b.T - 3),
    ("C = te.compute((8, 12), lambda i, j: B[i, 11 - j], name='C')", lambda b: b[:, ::-1]),
    ("C = te.compute((8, 10), lambda i, j: B[i, j] + B[i, j + 2], name='C')", lambda b: b[:, :10] + b[:, 2:]),
    ("C = te.compute((4, 6), lambda i, j: B[2 * i, 2 * j + 1], name='C')", lambda b: b[::2, 1::2]),
    ("C = te.compute((8, 24), lambda i, j: B[i, j // 2], name='C')", lambda b: b.repeat(2, 1)),
    ("C = te.compute((8, 3, 12), lambda i, n, j: B[i, j], name='C')", lambda b: np.stack([b] * 3, 1)),
    (
        "C = te.compute((8, 10), lambda i, j: te.sum(B[i, j + k], k), name='C')",
        lambda b: windows(b, 3, 1).sum(-1),
    ),
    (
        "r = te.reduce_axis((0, 12))\nC = te.compute((8,), lambda i: te.sum(B[i, r], r), name='C')",
        lambda b: b.sum(1),
    ),
    (
        "r = te.reduce_axis((0, 12))\nS = te.compute((8,), lambda i: te.sum(B[i, r], r), name='S')\n"
        "C = te.compute((8, 12), lambda i, j: B[i, j] - S[i], name='C')",
        lambda b: b - b.sum(1, keepdims=True),
    ),
    (
        "D = te.compute((8, 12), lambda i, j: A[i, j] * 2, name='D')\n"
        "C = te.compute((8, 12), lambda i, j: B[i, j] + D[i, j], name='C')",
        lambda b: 2 * b - 1,
    ),
    (
        "D = te.compute((8, 12), lambda i, j: B[i, j] * 2, name='D')\n"
        "C = te.compute((8, 12), lambda i, j: B[i, j] + D[i, j], name='C')",
        lambda b: 3 * b,
    ),
]
PLACEMENTS = ["split", "split", "fuse", "reorder", "parallel", "compute_at", "cache_read", "cache_write"]
PLACEMENTS += ["reverse_compute_at"] * 4
LAYOUTS = ["split", "cache_read", "cache_write", "compute_at", "blockize", "reindex", "reindex"]
LAYOUTS += ["transform_layout", "transform_layout", "transform_block_layout"]


def _index_map(rng, rank):
    names = [f"i{at}" for at in range(rank)]
    results = rng.sample(names, rank)
    if rng.random() < 0.6:
        last, factor = results.pop(), rng.choice([2, 4, 5])
        results = [f"{last} // {factor}", *results, f"{last} % {factor}"]
    elif rank > 1 and rng.random() < 0.5:
        results[:2] = [f"{results[0]} * {rng.choice([8, 12])} + {results[1]}"]
    return f"lambda {', '.join(names)}: ({', '.join(results)},)"


def _step(rng, sch, blocks, kinds):
    """A line of a schedule. `blocks` are the handles by the names that the text has for them."""
    block, kind = rng.choice([*blocks]), rng.choice(kinds)
    count, body = len(sch.get_loops(blocks[block])), sch.get(blocks[block])
    related = sch.get_consumers if kind == "reverse_compute_at" else sch.get_producers
    names = [sch.get(x).name_hint for x in related(blocks[block])]
    others = [name for name, x in blocks.items() if sch.get(x).name_hint in names]
    other = rng.choice(others) if "compute_at" in kind else None
    at = rng.randrange(count)
    loop, inner = (f"sch.get_loops({block})[{place}]" for place in (at, min(at + 1, count - 1)))
    buffer = rng.choice([("read", 0), ("write", 0)])
    rank = len((body.reads if buffer[0] == "read" else body.writes)[0].region)
    arguments = {
        "split": f"{loop}, [None, {rng.choice([2, 3, 4])}]",
        "fuse": f"{loop}, {inner}",
        "reorder": f"{inner}, {loop}",
        "compute_at": f"{other}, {loop}",
        "reverse_compute_at": f"{other}, {loop}",
        "cache_read": f"{block}, 0, 'global'",
        "cache_write": f"{block}, 0, 'global'",
        "reindex": f"{block}, {buffer}",
        "transform_layout": f"{block}, {buffer}, {_index_map(rng, rank)}",
        "transform_block_layout": f"{block}, {_index_map(rng, len(body.iter_vars))}",
    }.get(kind, loop)
    made = f"b{len(blocks)} = " if kind in ("cache_read", "cache_write", "reindex") else ""
    return f"{made}sch.{kind}({arguments})"


def drawn(seed, kinds, compares_loops=False):
    """A text whose every step the real TVM has taken, and the function of `A` that it computes."""
    rng = random.Random(seed)
    program, expected = rng.choice(PROGRAMS)
    lines = [START + program, "sch = tvm.s_tir.Schedule(te.create_prim_func([A, C]))"]
    lines += [f"b{name} = sch.get_sblock('{name}')" for name in "BCDS" if f"{name} = " in lines[0]]
    exec("\n".join(lines), names := {"te": te, "tvm": tvm})
    wanted = len(lines) + rng.randint(2, 6) * (1 + compares_loops)
    for _ in range(60):
        sch, blocks = names["sch"], {name: x for name, x in names.items() if re.fullmatch(r"b\w+", name)}
        try:
            exec(line := _step(rng, sch, blocks, kinds), names)
        except Exception:
            continue
        lines.append(line)
        if compares_loops:
            block = line.partition(" = ")[0] if " = " in line else rng.choice([*blocks])
            lengths = f"[sch.get(x).extent for x in sch.get_loops({block})]"
            real = [getattr(x, "value", None) for x in eval(lengths, names)]
            lines.append(f"if {lengths} != {real}: sch.wrong_loops()" if None not in real else "")
        if len(lines) >= wanted:
            break
    return "\n".join(lines), lambda a: expected(a * 2 + 1)


def outcome(text, expected, backend="cpu"):
    """Why the paste stopped, or None. All that it has accepted must run, and give the right values."""
    f, a = wb.paste(text), np.arange(96, dtype=np.float32).reshape(8, 12)
    if not f.stopped:
        np.testing.assert_array_equal(f.run(a, backend=backend)[0], expected(a))
    return f.stopped


if __name__ == "__main__":
    counts = collections.Counter()
    for seed in range(int(sys.argv[1])):
        kinds = LAYOUTS if seed % 3 == 0 else PLACEMENTS
        text, expected = drawn(seed, kinds, compares_loops=kinds is LAYOUTS)
        try:
            stop = outcome(text, expected)
            said = re.sub(r"\b[A-DS]\w*(?<!Cannot)\b|\d+", "_", stop.message)[:100] if stop else "right"
        except (wb.Error, AssertionError) as error:
            stop, said = None, "wrong, or refused by run"
            print(f"seed {seed}: {str(error)[:300]}", text.removeprefix(START), sep="\n", end="\n\n")
        if "wrong_loops" in said:
            print(f"seed {seed}: other loops", *text.split("\n")[3 : stop.line], sep="\n", end="\n\n")
        counts[said] += 1
    print(*(f"{count:5} {said}" for said, count in counts.most_common()), sep="\n")
