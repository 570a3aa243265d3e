"""Lower `nvfuser_direct` scripts with no GPU. survey_exports.py runs this in nvFuser's own Python.

Each line of the input is a script as a JSON string. Each line of the output is a JSON object with nvFuser's
error, if any, and each of the script's tensors as nvFuser prints it.
The arguments are the path of the workbench's worker.py, and those of its `describe_card` as JSON.
"""

import json
import os
import runpy
import signal
import sys
import warnings
from functools import partialmethod

warnings.simplefilter("ignore")
runpy.run_path(sys.argv[1])["describe_card"](*json.loads(sys.argv[2]))

import nvfuser_direct  # noqa: E402
import torch  # noqa: E402

SECONDS_FOR_ONE_SCRIPT = 60


def lowered(script):
    names, error = {}, None
    try:
        exec(script, names)
    except Exception as exception:
        # card.cpp stops each kernel just before NVRTC, so even a good script ends in an exception.
        message = f"{type(exception).__name__}: {exception}"
        faults = [line for line in message.splitlines() if line.startswith("Error from")] or [message]
        error = next((fault for fault in faults if "stopped before compiling" not in fault), None)
    tensors = {name: str(x) for name, x in names.items() if isinstance(x, nvfuser_direct.TensorView)}
    return {"error": error, "tensors": tensors}


def without_data(*arguments, dtype, device):
    return torch.empty(arguments[-1], dtype=dtype, device="meta")


def main():
    torch.randn = torch.randint = without_data
    execute = nvfuser_direct.FusionDefinition.execute
    nvfuser_direct.FusionDefinition.execute = partialmethod(execute, device=0)
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # nvFuser prints its own reports there
    for line in sys.stdin:
        # A fork costs no imports, and a crash in it loses one script only.
        if os.fork() == 0:
            signal.alarm(SECONDS_FOR_ONE_SCRIPT)
            print(json.dumps(lowered(json.loads(line))), file=answers)
            os._exit(0)
        if status := os.wait()[1]:
            print(json.dumps({"error": f"nvFuser ended with status {status}", "tensors": {}}), file=answers)


if __name__ == "__main__":
    main()
