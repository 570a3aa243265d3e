from nvfuser_direct import DataType, FusionDefinition

with FusionDefinition() as fd:
    T1 = fd.ops.iota(48, 16, 1, dtype=DataType.Int)
    T2 = fd.ops.iota(64, 0, 1, dtype=DataType.Int)
    T3 = fd.ops.broadcast(T1, is_broadcast_dim=[False, True])
    T4 = fd.ops.broadcast(T2, is_broadcast_dim=[True, False])
    T5 = fd.ops.sub(T3, T4)
    T8 = fd.ops.broadcast(T1, is_broadcast_dim=[False, True])
    T9 = fd.ops.broadcast(T2, is_broadcast_dim=[True, False])
    T10 = fd.ops.ge(T8, T9)
    fd.add_output(T10)
    fd.add_output(T5)

inputs = []
fd.execute(inputs)
