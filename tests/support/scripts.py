"""FusionDefinition scripts to paste."""

import textwrap

import numpy as np

from support.pasting import pasted

REPORT = """import torch
from nvfuser import FusionDefinition, DataType

def nvfuser_fusion_id4(fd : FusionDefinition) -> None :
    T0 = fd.define_tensor(shape=[-1, -1], contiguity=[True, True], dtype=DataType.Float, stride_order=[1, 0])
    T1 = fd.define_tensor(shape=[-1], contiguity=[True], dtype=DataType.Float, is_cpu=False)
    S2 = fd.define_scalar(float("-inf"), dtype=DataType.Double)
    V3 = fd.define_vector([T0.size(0), T0.size(1)], dtype=DataType.Int)
    T4 = fd.ops.broadcast_in_dim(T1, shape=V3, broadcast_dims=[1])
    T5 = fd.ops.gt(T0, T4)
    T6 = fd.ops.where(T5, T0, S2)
    T7 = fd.ops.max(
        T6,  # the row's greatest (if any
        dims=[1],
        keepdim=False,
        dtype=DataType.Null,
    )
    fd.add_output(T7)

with FusionDefinition() as fd:
    nvfuser_fusion_id4(fd)

inputs = [
    torch.randn(40, dtype=torch.float32, device='cuda:0').as_strided((5, 6), (6, 1)),
    torch.testing.make_tensor((6,), dtype=torch.float32, device='cuda:0'),
]
fd.execute(inputs)
"""


def script(body, inputs="torch.randn(4, 6)", after="fd.execute(inputs)"):
    """`x` is the first input, and `xs` all of them. The body starts on line 5."""
    return (
        f"inputs = [{inputs}]\nwith FusionDefinition() as fd:\n"
        "    xs = [fd.from_pytorch(t) for t in inputs]\n    x = xs[0]\n"
        f"{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n{after}\n"
    )


def assert_gives(text, expected, rtol=1e-4):
    """`expected` maps the example inputs to NumPy's outputs."""
    f = pasted(text)
    inputs = f.example_inputs()
    wanted = expected(*inputs)
    for got, want in zip(f.run(*inputs), wanted if isinstance(wanted, list) else [wanted], strict=True):
        assert got.shape == np.shape(want)
        np.testing.assert_allclose(got.astype(float), np.asarray(want).astype(float), rtol=rtol, atol=rtol)
    return f
