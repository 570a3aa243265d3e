import torch
from nvfuser_direct import DataType, FusionDefinition, ParallelType

with FusionDefinition() as fd:
    x = fd.define_tensor(shape=[16, 512], contiguity=True, dtype=DataType.Float)
    e = fd.ops.exp(x)
    total = fd.ops.sum(e, dims=[1])
    wide = fd.ops.broadcast(total, [False, True])
    y = fd.ops.div(e, wide)
    fd.add_output(y)

    for tensor in (e, total):
        tensor.split(1, 128)
        tensor.axis(2).parallelize(ParallelType.block_x)
    for tensor in (wide, y):
        tensor.split(1, 4)
        tensor.axis(1).parallelize(ParallelType.block_x)
    for tensor in (e, total, wide, y):
        tensor.axis(0).parallelize(ParallelType.grid_x)
    fd.sched.inline_most()

fd.manual_execute([torch.randn(16, 512, device="cuda")])
