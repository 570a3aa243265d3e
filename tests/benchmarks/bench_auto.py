"""How long `auto_schedule` takes, in processor time, so that a busy machine disturbs it little.

python tests/benchmarks/bench_auto.py
"""

import time

import workbench as wb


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


if __name__ == "__main__":
    scheduling()
