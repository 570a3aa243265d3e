"""Random normalisations, with the views, column sums and further outputs that models put around them."""

import math

import workbench as wb


def rotated(x):
    """RoPE's partner of each element: the second half of its row, negated, and then the first."""
    starts, stops, half = [0] * (len(x.shape) - 1), [None] * (len(x.shape) - 1), x.shape[-1] // 2
    return wb.cat(
        [-wb.slice(x, [*starts, half], [*stops, None]), wb.slice(x, [*starts, 0], [*stops, half])], -1
    )


def _normalised(rng, x, axes):
    match rng.choice(["rms", "layer", "softmax"]):
        case "rms":
            statistic = wb.mean(x * x, axes, keep_dim=True)
            return x * wb.rsqrt(statistic + 1), statistic
        case "layer":
            variance, mean = wb.var_mean(x, axes, correction=0, keep_dim=True)
            return (x - mean) * wb.rsqrt(variance + 1), mean
    weights = wb.exp(x - wb.max(x, axes, keep_dim=True))
    total = wb.sum(weights, axes, keep_dim=True)
    return weights / total, total


def _viewed(rng, f, y):
    *rows, columns = y.shape
    starts, stops = [0] * len(rows), [None] * len(rows)
    match rng.choice(["rope", "gate", "pad", "heads", "flatten", "transpose", "weight", "first rows"]):
        case "rope":
            return y * 2 + rotated(y)
        case "gate":
            half = columns // 2
            return wb.slice(y, [*starts, 0], [*stops, half]) * wb.slice(
                y, [*starts, half], [*stops, 2 * half]
            )
        case "pad":
            return wb.pad(wb.cos(y), [rng.choice([-1, 3, 8]), rng.choice([0, 8])], 2.0)
        case "heads" if isinstance(columns, int) and columns % 2 == 0:
            return -wb.reshape(y, [*rows, 2, columns // 2])
        case "flatten":
            return wb.abs(wb.flatten(y, rng.randrange(len(y.shape))))
        case "transpose" if rows:
            return wb.transpose(y, 0, rng.randrange(1, len(y.shape))) + 1
        case "first rows" if rows:
            return wb.slice(y, [*starts, 0], [1, *stops])
    return y * f.input(f"w{len(f.inputs)}", [columns])


def random_norm(rng):
    """A fusion. Its symbolic sizes, if it has any, are `B` and `D`."""
    f, is_symbolic = wb.Fusion(), rng.random() < 0.4
    sizes = [rng.choice([3, 8, 21]), rng.choice([2, 5]), rng.choice([6, 16, 34, 64, 200])]
    x = f.input("x", ["B", sizes[1], "D"] if is_symbolic else sizes, rng.choice(["float32", "bfloat16"]))
    if is_symbolic:
        f.set_sizes(B=sizes[0], D=sizes[2])
    y = x = wb.cast(x, "float32")
    if rng.random() < 0.3:
        y = _viewed(rng, f, y)
    rank = len(y.shape)
    axes = rng.choice([[rank - 1]] * 4 + [list(range(rank))[-2:], list(range(rank - 1)) or [0]])
    before, (y, statistic) = y, _normalised(rng, y, axes)
    for extra in rng.sample([y, y * before, before], rng.choice([0, 0, 1, 2])) if rank > 1 else ():
        f.output(wb.sum(extra, list(range(rank - 1))))
    for extra in rng.sample([y, statistic, wb.flatten(statistic)], rng.choice([0, 0, 1])):
        f.output(extra)
    for _ in range(rng.choice([0, 1, 1, 2])):
        y = _viewed(rng, f, y)
    if not is_symbolic and math.prod(y.shape) == math.prod(x.shape) and rng.random() < 0.3:
        y = wb.reshape(y, x.shape) + x
    f.output(wb.cast(y, rng.choice(["float32", "float16"])))
    return f
