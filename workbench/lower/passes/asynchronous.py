"""Mark the copies that are asynchronous, once their width is known."""

from dataclasses import replace

from workbench.arith.expr import Var
from workbench.ir.state import State
from workbench.lower import kernel_ir as kir
from workbench.lower.emit.copies import is_asynchronous_load


def mark_asynchronous(body: kir.Body, state: State) -> kir.Body:
    """Each copy that `cp.async` or TMA makes to shared memory lands only at a later wait.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (4,)), name="y"))
    >>> _ = f["x"].cache_after(op_type="CpAsync", name="t").set_memory("shared").parallelize(0, "Vectorize")
    >>> f.kernel().passes["vectorize"].splitlines()[1]
    't[0] = x[0]  # 4 at once, asynchronously'
    """
    loads = {tensor.id: tensor for tensor in state.live if is_asynchronous_load(state, tensor)}

    def mark(statement: kir.Statement) -> kir.Statement:
        match statement:
            case kir.VectorCopy(tensor=id_) if id_ in loads:
                return replace(statement, cache_op=loads[id_].cache_op)
            case kir.Store((target,), (kir.Cell() as source,), id_) if id_ in loads:
                return kir.VectorCopy(target, source, Var("lane", 1), id_, loads[id_].cache_op)
        return statement

    return kir.transform(body, mark) if loads else body
