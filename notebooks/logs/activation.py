import torch
from nvfuser_direct import DataType, FusionDefinition

with FusionDefinition() as fd:
    x = fd.define_tensor(shape=[96, 1024], contiguity=True, dtype=DataType.Float)
    batch = fd.ops.broadcast(x, [True, False, False])
    rows = fd.ops.squeeze(batch, dims=[0])
    wide = fd.ops.cast(fd.ops.tanh(rows), DataType.Double)
    fd.add_output(fd.ops.cast(wide, DataType.Half))

fd.execute([torch.randn(96, 1024, device="cuda")])
