"""A paste loads only the readers that its text needs."""

import json
import subprocess
import sys

TEXTS = {
    "tvm": "A = te.placeholder((8,), name='A')\nB = te.compute((8,), lambda i: A[i] * 2, name='B')\n"
    "s = te.create_schedule(B.op)\ns[B].split(B.op.axis[0], 4)  # split it; then build\n",
    "halide.python": "import halide as hl\nx, f = hl.Var('x'), hl.Func('f')\nf[x] = x * 2\nf.realize([8])\n",
    "nvfuser.python": "x = fd.define_tensor([8])\nfd.add_output(fd.ops.neg(x))\n",
}
READERS = (*TEXTS, "halide.cpp", "nvfuser.dump", "nvfuser.log", "nvfuser.cuda", "nvfuser.cpp.locating")
PROBE = """
import json, sys
sys.modules["tree_sitter"] = sys.modules["tree_sitter_cpp"] = None  # so that importing either fails
import workbench as wb

def loaded():
    return [name.removeprefix("workbench.frontend.") for name in sys.modules if ".frontend" in name]

found = [loaded()]
for text in json.loads(sys.argv[1]):
    assert wb.paste(text).check().ok
    assert wb.paste(f"{text}unknown(1)\\n", skip=text.count("\\n") + 1).stopped is None
    found.append(loaded())
print(json.dumps(found))
"""


def test_each_paste_loads_its_own_reader_and_needs_no_cpp_parser():
    command = [sys.executable, "-c", PROBE, json.dumps(list(TEXTS.values()))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    on_import, *after_pastes = json.loads(done.stdout)
    assert on_import == []
    for count, modules in enumerate(after_pastes, 1):
        assert {name for name in READERS if name in modules} == set(list(TEXTS)[:count])
