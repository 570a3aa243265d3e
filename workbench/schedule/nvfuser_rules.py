"""Rules by which nvFuser refuses a schedule that the workbench can run all the same."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.analysis.id_model.explain import self_mappings
from workbench.diagnostics import Diagnostic, Kind
from workbench.ir.domain import ParallelType
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir.step import Step, working
from workbench.ir.tensor import Tensor
from workbench.schedule.primitives.inline_position import Uninline
from workbench.schedule.primitives.loops import Parallelize

_MOVING_KINDS = (OpKind.SET, OpKind.SLICE, OpKind.PAD)
_MOVING_OPS = ("cast", "where", "index_select")


def broken_rules(state: State, kind: Kind | None) -> list[Diagnostic]:
    """Where the state breaks nvFuser's rules for one kind of problem.

    >>> f = wb.Fusion()
    >>> y = f.output(wb.neg(f.input("x", (8, 4)), name="y")).parallelize(1, "Vectorize")
    >>> f.check().ok, broken_rules(f._state, Kind.ILLEGAL_VECTORIZE)[0].message
    (True, 'nvFuser cannot vectorize axis 1 of y: it vectorizes only loads and stores, and y computes ...')
    """
    if kind == Kind.SELF_MAPPING:
        return list(self_mappings(state))
    if kind == Kind.ILLEGAL_VECTORIZE:
        return [problem for tensor in state.live for problem in _refused_vectors(state, tensor)]
    return []


def _refused_vectors(state: State, tensor: Tensor) -> Iterator[Diagnostic]:
    op, name = tensor.op, tensor.name
    for position, axis in enumerate(tensor.domain(tensor.loop)):
        if op is None or axis.parallel is not ParallelType.VECTORIZE:
            continue
        fix: Step
        if op.kind not in _MOVING_KINDS and op.name not in _MOVING_OPS:
            reason = (
                f"it vectorizes only loads and stores, and {name} computes {op.name}. Vectorize a "
                "cache_after or cache_before copy instead"
            )
            fix = Parallelize(tensor.id, position, ParallelType.UNROLL)
        elif position < tensor.inline_position:
            reason = (
                "a vector is loaded or stored by a single instruction, so its axis cannot be inlined. "
                f"Inline {name} less deeply"
            )
            fix = Uninline(tensor.id, position)
        else:
            continue
        message = f"nvFuser cannot vectorize axis {position} of {name}: {reason}."
        fixes = tuple(working(state, [fix]))
        yield Diagnostic(Kind.ILLEGAL_VECTORIZE, message, (tensor.id,), (axis.id,), fixes=fixes)
