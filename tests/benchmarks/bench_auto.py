"""How long `auto_schedule` takes, and whether channels-last runs as fast as contiguous under it.

    python tests/benchmarks/bench_auto.py [scheduling | layouts] [--rounds N]

Both tables count processor time, so a busy machine disturbs them little. Runs are on the CPU back end, with
the two layouts taking turns; each figure is the least of the rounds.
"""

import argparse
import time

import workbench as wb

SHAPE, CHANNELS_LAST = (32, 64, 56, 56), [0, 2, 3, 1]


def softmax(f):
    return wb.softmax(f.input("x", ("M", "N")))


def perceptrons(count):
    def define(f):
        y = f.input("x", ("M", 256))
        for k in range(count):
            variance, mean = wb.var_mean(y, [1], keep_dim=True)
            hidden = wb.linear((y - mean) * wb.rsqrt(variance + 1e-5), f.input(f"up{k}", (512, 256)))
            y = y + wb.linear(wb.gelu(hidden), f.input(f"down{k}", (256, 512)))
        return y

    return define


def bias_relu(f, x):
    return wb.relu(x + f.input("bias", (1, SHAPE[1], 1, 1)))


def residual(f, x):
    return x * 0.5 + f.input("y", SHAPE, order=x._ir.allocation and CHANNELS_LAST)


def batch_norm(f, x):
    mean = wb.mean(x, [0, 2, 3], keep_dim=True)
    return (x - mean) * wb.rsqrt(wb.mean(x * x, [0, 2, 3], keep_dim=True) - mean * mean + 1e-5)


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def scheduling():
    print(f"{'scheduling, s':24}{'tensors':>9}{'cuda':>9}{'cpu':>9}")
    for name, define in {
        "softmax": softmax,
        "1 perceptron": perceptrons(1),
        "20 of them": perceptrons(20),
    }.items():
        f = wb.Fusion()
        f.output(define(f))
        rounds = 3 if len(f.tensors) < 100 else 1
        times = [min(seconds(f.copy().auto_schedule, t) for _ in range(rounds)) for t in ("cuda", "cpu")]
        print(f"{name:24}{len(f.tensors):9}{times[0]:9.2f}{times[1]:9.2f}", flush=True)


def layouts(rounds):
    print(f"{'running, ms':24}{'NCHW':>9}{'NHWC':>9}{'ratio':>9}")
    for define in (bias_relu, residual, batch_norm):
        calls = []
        for order in (None, CHANNELS_LAST):
            f = wb.Fusion()
            f.output(define(f, f.input("x", SHAPE, order=order)))
            f.auto_schedule("cpu")
            inputs = f.example_inputs()
            assert f.run(*inputs, backend="cpu")[0].strides == inputs[0].strides
            calls.append(lambda f=f, inputs=inputs: f.run(*inputs, backend="cpu"))
        plain, last = map(min, zip(*([seconds(call) for call in calls] for _ in range(rounds)), strict=True))
        print(f"{define.__name__:24}{plain * 1e3:9.1f}{last * 1e3:9.1f}{last / plain:9.2f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", choices=["scheduling", "layouts"], help="default: both")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    if args.table != "layouts":
        scheduling()
    if args.table != "scheduling":
        layouts(max(args.rounds, 1))
