import torch
from nvfuser_direct import DataType, FusionDefinition

with FusionDefinition() as fd:
    x = fd.define_tensor(shape=[64, 1024], contiguity=True, dtype=DataType.Float)
    sums = fd.ops.sum(fd.ops.exp(x), dims=[1], keepdim=True)
    logs = fd.ops.log(fd.ops.squeeze(sums, dims=[1]))
    fd.add_output(fd.ops.sum(logs, dims=[0]))

fd.execute([torch.randn(64, 1024, device="cuda")])
