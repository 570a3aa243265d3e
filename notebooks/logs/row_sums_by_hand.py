import torch
from nvfuser_direct import DataType, FusionDefinition, ParallelType

with FusionDefinition() as fd:
    x = fd.define_tensor(shape=[32, 256], contiguity=True, dtype=DataType.Float)
    e = fd.ops.exp(x)
    total = fd.ops.sum(e, dims=[1])
    y = fd.ops.log(total)
    fd.add_output(y)

    for tensor in (e, total):
        tensor.axis(0).parallelize(ParallelType.grid_x)
        tensor.axis(1).parallelize(ParallelType.block_x)
    y.axis(0).parallelize(ParallelType.grid_y)

fd.manual_execute([torch.randn(32, 256, device="cuda")])
