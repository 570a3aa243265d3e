"""Records what the real nvFuser makes of `layout_cases`, in `data/nvfuser_layouts.jsonl.gz`.

Its Python bindings lack these calls, so the cases are compiled and linked with its wheel's library. That
takes a few minutes and no GPU. The wheel lacks some headers, which come from a checkout of its version:

    python -m support.record_layouts SITE_PACKAGES_OF_NVFUSER FUSER_CHECKOUT [COMPILER_OPTION ...]

A row has the case's name and what nvFuser printed at each stage that it reached: `ir`, `cuda` and `banks`.
If it refused the case, `refused` is the stage, and `error` is the start of its message.
"""

import gzip
import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from support.layout_cases import ANSWERS, CASES
from support.paths import ROOT
from workbench.compilers.nvfuser.session import CARDS

PROGRAM = """
#include <fusion.h>
#include <ir/builder.h>
#include <ir/interface_nodes.h>
#include <ops/alias.h>
#include <ops/arith.h>
using namespace nvfuser;

TensorView* makeContigConcreteTensor(std::vector<int64_t> shape, DataType dtype) {
  return TensorViewBuilder().shape(shape).dtype(dtype).contiguity(true).build();
}

void record(const char* name, void (*build)(Fusion&)) {
  Fusion fusion;
  FusionGuard guard(&fusion);
  std::cout << "@@name " << name << "@@ir ";
  try {
    build(fusion);
    fusion.print(std::cout);
    std::cout << "@@cuda ";
    fusion.printKernel();
    std::cout << "@@banks ";
    for (auto& [tensor, ways] : fusion.bankConflictInfo()) {
      for (auto read : ways.first) std::cout << "read " << read << " ";
      for (auto write : ways.second) std::cout << "write " << write << " ";
    }
  } catch (const std::exception& error) {
    std::cout << "@@error " << error.what();
  }
}

int main() {
CASES
}
"""


def compiled(folder, site, checkout, options, cases=CASES, declarations=""):
    """The program, and the library that describes a card to it."""
    calls = (f'record("{name}", [](Fusion& fusion) {{\n{code}}});' for name, code in cases.items())
    program = PROGRAM.replace("using namespace", f"{declarations}\nusing namespace")
    (folder / "cases.cpp").write_text(program.replace("CASES", "\n".join(calls)))
    headers = [
        site / "nvfuser_common/include/nvfuser",
        site / "torch/include",
        *site.glob("nvidia/*/include"),
    ]
    headers += [site / "torch/include/torch/csrc/api/include", site / "triton/backends/nvidia/include"]
    include = [*(f"-I{each}" for each in headers), "-idirafter", str(checkout / "csrc")]
    libraries = [site / "nvfuser_common/lib", site / "torch/lib", *site.glob("nvidia/*/lib")]
    link = [f"-L{each}" for each in libraries] + ["-lnvfuser_codegen", "-ltorch_cpu", "-lc10"]
    card = [f"-DCARD_{key.upper()}={json.dumps(value)}" for key, value in asdict(CARDS["H100"]).items()]
    for command in (
        ["-shared", "-fPIC", *card, str(ROOT / "workbench/compilers/nvfuser/card.cpp"), "-o", "card.so"],
        [*options, "cases.cpp", "-o", "cases", *link, "-Wl,--allow-shlib-undefined"],
    ):
        subprocess.run(["g++", "-std=c++20", "-w", *include, *command], cwd=folder, check=True)
    return {"LD_PRELOAD": str(folder / "card.so"), "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))}


def row(printed):
    found = dict(part.split(" ", 1) for part in f"name {printed}".split("@@"))
    if "error" in found:
        *_, stage, _ = found
        message = found["error"].split("Exception raised")[0].rpartition("Fuser/issues.")[2]
        found |= {"refused": stage, stage: "", "error": " ".join(message.split())[:200]}
    return {key: text.strip() for key, text in found.items()}


def main(site, checkout, *options):
    with TemporaryDirectory() as folder:
        environment = compiled(Path(folder), Path(site), Path(checkout), options)
        printed = subprocess.check_output([f"{folder}/cases"], env=environment, text=True)
    lines = "".join(f"{json.dumps(row(each))}\n" for each in printed.split("@@name ")[1:])
    ANSWERS.write_bytes(gzip.compress(lines.encode(), mtime=0))


if __name__ == "__main__":
    main(*sys.argv[1:])
