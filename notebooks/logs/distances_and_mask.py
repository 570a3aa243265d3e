import torch
from nvfuser_direct import DataType, FusionDefinition

with FusionDefinition() as fd:
    scores = fd.define_tensor(shape=[48, 64], contiguity=True, dtype=DataType.Float)
    query = fd.ops.iota(48, 16, 1, dtype=DataType.Int)
    key = fd.ops.iota(64, 0, 1, dtype=DataType.Int)

    # How far apart each query and key are, up to 32.
    distance = fd.ops.sub(fd.ops.broadcast(query, [False, True]), fd.ops.broadcast(key, [True, False]))
    fd.add_output(fd.ops.minimum(fd.ops.abs(distance), 32))

    # The scaled scores, with a causal mask.
    visible = fd.ops.ge(fd.ops.broadcast(query, [False, True]), fd.ops.broadcast(key, [True, False]))
    fd.add_output(fd.ops.where(visible, fd.ops.mul(scores, 0.125), -10000.0))

fd.execute([torch.randn(48, 64, device="cuda")])
