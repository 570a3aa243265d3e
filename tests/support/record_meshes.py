"""Records which collectives the real nvFuser makes for sharded fusions, in `data/meshes.jsonl.gz`.

    python -m support.record_meshes PYTHON_WITH_NVFUSER [COUNT]

It needs no GPU. A row has a script, as the workbench exports it. It then has nvFuser's `refusal`, or its `ir`
after the pre-segmenter passes and the number of its segments that are `communications`. Only a fusion with no
kernel gets as far as a host program without a GPU, so only those rows have the `types` of the collectives.
"""

import gzip
import json
import os
import random
import re
import subprocess
import sys
from dataclasses import asdict
from tempfile import TemporaryDirectory

import workbench as wb
from support.paths import DATA
from support.random_meshes import sharded_fusion
from workbench.compilers.nvfuser import worker
from workbench.compilers.nvfuser.session import CARDS

ANSWERS = DATA / "meshes.jsonl.gz"
ORACLE = """
import ctypes, json, os, runpy, sys
worker, card, scripts = json.load(sys.stdin)
runpy.run_path(worker)["describe_card"](["g++"], card)
import torch
torch.cuda._lazy_init = lambda: None
import nvfuser_direct
for script in scripts:
    print("@@case", flush=True)
    if os.fork() == 0:
        os.dup2(1, 2)
        try:
            run = "execute(inputs, device=0, _enable_options=['host_ir_lowering'])"
            exec(script.replace("'cuda'", "'meta'").replace("execute(inputs)", run))
        except Exception as error:
            ctypes.CDLL(None).fflush(None)
            print("@@error", error, flush=True)
        ctypes.CDLL(None).fflush(None)
        os._exit(0)
    os.wait()
"""
ENVIRONMENT = {"NVFUSER_NUM_THREADS": "1", "NVFUSER_DUMP": "fusion_ir_preseg,segmented_fusion,host_ir"}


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


def refusal(error):
    return " ".join(error.split("Exception raised")[0].rpartition("Fuser/issues.")[2].split())[:160]


def row(script, printed):
    log, _, error = printed.partition("@@error")
    if "group details:" not in log:
        return {"script": script, "refusal": refusal(error)}
    if failed := re.search(r"Error from segmentation group \d+: (?!stopped before compiling)", error):
        return {"script": script, "refusal": refusal(error[failed.end() :])}
    if error and not re.search("stopped before compiling|communicator_->is_available|cudaError", error):
        return {"script": script, "refusal": refusal(error)}
    found = {"script": script, "communications": log.count("g{(communication)")}
    found["ir"] = re.search(r"Inputs:.*?\} // %kernel\n", log, re.DOTALL)[0]
    types = re.findall(r"Communication.*?type=(\w+)", log)
    return found | {"types": list(dict.fromkeys(types))} if types else found


def main(python, count="110"):
    drawn = (sharded_fusion(random.Random(seed), is_one_op=seed % 2) for seed in range(int(count)))
    scripts = [fusion.export("nvfuser_direct") for fusion in (*by_hand(), *drawn)]
    request = json.dumps([worker.__file__, asdict(CARDS["H100"]), scripts])
    with TemporaryDirectory() as folder:
        environment = os.environ | ENVIRONMENT
        printed = subprocess.check_output(
            [python, "-c", ORACLE], input=request, text=True, cwd=folder, env=environment
        )
    rows = map(row, scripts, printed.split("@@case")[1:])
    ANSWERS.write_bytes(gzip.compress("".join(f"{json.dumps(each)}\n" for each in rows).encode(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
