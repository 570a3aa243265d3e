"""Records which collectives the real nvFuser makes for sharded fusions, in `data/meshes.jsonl`.

    python -m support.record_meshes PYTHON_WITH_NVFUSER [COUNT]

It needs no GPU. A row has a script, as the workbench exports it. It then has
nvFuser's `refusal`, or the `collectives` in the host program of device 0 and the `ir` after its passes.
"""

import json
import random
import re
import subprocess
import sys

import workbench as wb
from support.paths import DATA
from support.random_meshes import sharded_fusion

ANSWERS = DATA / "meshes.jsonl"
# The bindings run the pre-segmenter passes only on the way to a GPU, so those are called by their symbol.
ORACLE = """
import ctypes, json, os, sys, torch, nvfuser_direct as nv
path = next(line.split()[-1] for line in open("/proc/self/maps") if "libnvfuser_codegen" in line)
run_passes = ctypes.CDLL(path)._ZN7nvfuser13preseg_passes12PreSegmenter7runPassEPNS_6FusionE
run_passes.argtypes = [ctypes.c_void_p]
for script in json.load(sys.stdin):
    print("@@case", flush=True)
    if os.fork() == 0:
        os.dup2(1, 2)
        try:
            (fd := nv.FusionDefinition()).__enter__()  # the passes need its guard, so it is never left
            exec(script.partition("inputs = [")[0].replace("with FusionDefinition() as fd", "if True"))
            run_passes(ctypes.c_void_p.from_address(id(fusion := fd.fusion) + 16).value)
            print("@@ir", fusion.print_math(), flush=True)
            executor = nv.multidevice.MultiDeviceExecutor(fusion, nv.multidevice.MultiDeviceExecutorParams())
            print("@@host", executor, flush=True)
        except Exception as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""


def by_hand():
    """Fusions with ops that `sharded_fusion` does not draw, and typical mistakes."""

    def case(shape, define, *shardings, devices=(0, 1)):
        f = wb.Fusion()
        y = f.output(define(f, f.input("x", shape)))
        for name, axis, factor, parallel in shardings:
            tensor = (y if name == "y" else f[name]).set_device_mesh(devices)
            if factor:
                tensor.split(axis, factor, inner=False)
            tensor.parallelize(axis, parallel)
        return f

    rows, columns, whole = ("x", 0, 2, "DIDx"), ("x", 1, 2, "DIDx"), ("y", 0, None, "Serial")
    yield case((8, 12), lambda f, x: wb.reshape(x, (8, 4, 3)), columns, ("y", 1, 2, "DIDx"))
    yield case((8, 12), lambda f, x: wb.reshape(x, (96,)), rows, ("y", 0, 2, "DIDx"))
    yield case((8, 12), lambda f, x: wb.reshape(x, (96,)), rows, whole)
    yield case((8, 12), lambda f, x: wb.softmax(x, 1), rows)
    yield case((8, 12), lambda f, x: wb.softmax(x, 1), columns)
    yield case((8, 12), lambda f, x: wb.sum(x, [0]), rows, ("y", 1, 2, "DIDx"))
    yield case((8, 12), lambda f, x: wb.sum(x, [0]), ("x", 0, None, "Serial"), ("y", 0, 2, "DIDx"))
    yield case((8, 12), lambda f, x: wb.sum(x, [0, 1]), rows)
    yield case((8, 12), lambda f, x: x + wb.broadcast(f.input("b", (12,)), [True, False]), rows)
    yield case((8, 12), lambda f, x: x + wb.broadcast(f.input("b", (12,)), [True, False]), columns)
    yield case((2, 12), lambda f, x: wb.welford(x, [0])[0], ("x", 0, None, "DIDx"))
    yield case((8, 12), lambda f, x: wb.exp(x), rows, columns)
    yield case((8, 12), lambda f, x: wb.exp(x), ("x", 0, 2, "DIDy"), whole)
    yield case((7, 12), lambda f, x: wb.exp(x), rows, whole)
    yield case((8, 12), lambda f, x: wb.set(x), rows, ("x", 2, 2, "DIDy"), whole, devices=[[0, 1], [2, 3]])


def row(script, printed):
    if "@@host" not in printed:
        message = printed.split("Exception raised")[0].rpartition("Fuser/issues.")[2]
        return {"script": script, "refusal": " ".join(message.split())[:160]}
    ir, host = printed.partition("@@ir")[2].split("@@host")
    found = re.findall(r"Communication\(?\s*\d*\s*\(?type=(\w+).*?[Oo]utput=(T\d+)", host)
    return {"script": script, "collectives": [type_ for type_, _ in dict.fromkeys(found)], "ir": ir.strip()}


def main(python, count="60"):
    fusions = [*by_hand(), *(sharded_fusion(random.Random(seed)) for seed in range(int(count)))]
    scripts = [fusion.export("nvfuser_direct") for fusion in fusions]
    printed = subprocess.check_output([python, "-c", ORACLE], input=json.dumps(scripts), text=True)
    rows = map(row, scripts, printed.split("@@case")[1:])
    ANSWERS.write_text("".join(f"{json.dumps(each)}\n" for each in rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
