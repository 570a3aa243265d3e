"""What `reverse_compute_at` accepts, lowering accepts. Run this file with a count for a larger survey."""

import contextlib
import random
import sys

import numpy as np
import pytest

import workbench as wb


def random_stage(rng, a, b):
    k = wb.reduce_axis(12)
    formulas = [
        lambda i, j: a[i, j] + b[i, j],
        lambda i, j: a[i, j] + b[7 - i, j],
        lambda i, j: a[i // 2, j],
        lambda i, j: a[i, j] + a[i, wb.minimum(j + 1, 11)],
        lambda i, j: wb.sum(a[i, k], k) + b[i, j],
    ]
    if rng.random() < 0.2:
        return a - wb.sum(b, [rng.randint(0, 1)], keep_dim=True)
    return wb.compute((8, 12), rng.choice(formulas))


def moves_that_lower(seed):
    rng, f, moves = random.Random(seed), wb.Fusion(), 0
    stages = [f.input("x", (8, 12)) * 2]
    for _ in range(rng.randint(1, 3)):
        stages.append(random_stage(rng, stages[-1], rng.choice(stages)))
    f.output(stages[-1])
    for _ in range(6):
        tensor = rng.choice(f.tensors[2:])
        producer, at = rng.choice(tensor.definition.inputs), rng.randrange(len(tensor.loop_domain))
        with contextlib.suppress(wb.Error):
            if (draw := rng.random()) < 0.3:
                producer.split(0, 3)
            elif draw < 0.6:
                producer.compute_at(tensor, at)
        try:
            f.kernel()
            tensor.reverse_compute_at(producer, rng.randint(1, len(producer.loop_domain)))
        except wb.Error:
            continue
        assert f.kernel().loop_nest, seed
        moves += 1
    return moves


def test_each_move_that_is_accepted_lowers():
    assert sum(map(moves_that_lower, range(15))) > 10


def test_a_move_into_loops_that_the_reader_reduces_over_is_refused():
    f = wb.Fusion()
    x, k = f.input("x", (8, 12)), wb.reduce_axis(12)
    t = wb.compute((8, 12), lambda i, j: x[i, j] * 2, name="t")
    u = wb.compute((8, 12), lambda i, j: t[7 - i, j], name="u")
    y = f.output(wb.compute((8, 12), lambda i, j: wb.sum(u[i, k], k) + t[i, j], name="y"))
    with pytest.raises(wb.Error, match="Cannot compute y at position 2 of u: two different loops of y"):
        y.reverse_compute_at(u, 2)
    y.reverse_compute_at(u, 1)
    [a] = f.example_inputs()
    np.testing.assert_allclose(f.run(a)[0], 2 * (a[::-1].sum(1, keepdims=True) + a), atol=1e-4)


if __name__ == "__main__":
    print(sum(map(moves_that_lower, range(int(sys.argv[1])))), "moves were accepted, and all lower.")
