"""Turns a dump's statements into the steps that define its tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import Call, Expr, Symbol, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Error, Kind, refusal
from workbench.frontend.dump import spellings
from workbench.frontend.dump.calls import COPIES, operator_call, reducer_of
from workbench.frontend.dump.draft import Draft
from workbench.frontend.dump.loops import transform
from workbench.frontend.dump.printed import Domains, Dump, Statement, View, ids
from workbench.frontend.dump.sizes import resolved
from workbench.frontend.dump.terms import size_symbol
from workbench.ids import AxisId, TensorId
from workbench.ir.python_syntax import TensorRef
from workbench.ops.arguments import format_shape
from workbench.schedule.primitives.define import (
    AddInput,
    AddOutput,
    AddScalar,
    Define,
    Rename,
    contiguity_field,
)
from workbench.schedule.rewrites.rfactor import RFactor


class Definer:
    """Each tensor that it makes is left with the dump's logical domain as its loops."""

    def __init__(self, dump: Dump, domains: Mapping[str, Domains], draft: Draft) -> None:
        self.dump, self.domains, self.draft = dump, domains, draft
        self.tensors: dict[str, TensorId] = {}
        self.aliases: dict[Expr, Expr] = {}
        self._waiting: dict[str, Statement] = {}  # pads that a cat makes, and first stages of reductions
        self._readers: dict[str, list[Statement]] = defaultdict(list)
        for statement in dump.statements:
            for name in dict.fromkeys(view.name for view in statement.operands):
                self._readers[name].append(statement)

    def define(self) -> None:
        self._inputs()
        for statement in self.dump.statements:
            self.draft.line = statement.line
            if self._is_part_of_next(statement):
                self._waiting[statement.outputs[0].name] = statement
            elif statement.call.name == "cat":
                self._cat(statement)
            elif reducer_of(statement):
                self._reduction(statement)
            else:
                self._define(statement, *operator_call(statement, self.domains, self.draft))
        self._outputs()

    def _inputs(self) -> None:
        dump, draft = self.dump, self.draft
        listed = dump.inputs or []
        names = {item.name for item in listed}
        unlisted = sorted((v for v in dump.sources() if v.name not in names), key=lambda view: view.number)
        if unlisted and dump.inputs is not None and dump.outputs is not None:
            view = min(unlisted, key=lambda view: view.line)
            message = f"{view.name} is neither an input nor computed here. Paste the whole dump."
            raise refusal(Kind.UNDEFINED_NAME, message, line=view.line)
        values = [x for s in dump.statements for x in s.call.arguments if isinstance(x, Expr)]
        scalars = [x for x in find(Symbol, *values) if not x.dtype.is_integer and x.name not in names]
        more: list[View | Symbol] = [*unlisted, *scalars]
        if added := ", ".join(item.name for item in more):
            draft.assume(added, "Nothing computes these, so they are inputs, in this order.")
        for item in listed + more:
            if isinstance(item, Symbol):
                draft.take(AddScalar(item.name, item.dtype))
            else:
                self._input(item)

    def _input(self, view: View) -> None:
        self.draft.line, domains = view.line, self.domains[view.name]
        shape = []
        for place, axis in enumerate(domains.visible):
            size, own = resolved(axis.size, self.aliases), size_symbol(view.name, place)
            if isinstance(size, Call):  # another segment computes it
                self.aliases[size] = size = own
            self.aliases[own] = size
            shape.append(size)
        visible = ids(domains.visible)
        order = [visible.index(axis) for axis in ids(domains.allocation or ()) if axis in visible]
        layout = tuple(order) if len(order) == len(visible) and order != sorted(order) else None
        expanded = tuple(place for place, axis in enumerate(domains.visible) if axis.expanded)
        contiguity = contiguity_field(
            self._contiguity(view, [visible[at] for at in layout or range(len(shape))])
        )
        step = AddInput(view.name, tuple(shape), self._input_type(view), layout, expanded, contiguity)
        [self.tensors[view.name]] = self.draft.take(step)

    def _contiguity(self, view: View, axes: Sequence[AxisId]) -> list[bool]:
        """The dump's letters go with its allocation domain, which may be a split or a merge of `axes`."""
        domains = self.domains[view.name]
        listed, letters = domains.allocation or domains.logical, domains.contiguity or ""
        if len(letters) < len(listed):  # older releases print none for a broadcast or a reduction
            listed = tuple(axis for axis in listed if not axis.is_broadcast and not axis.is_reduction)
        loose = domains.ancestors(
            axis for axis, letter in zip(listed, letters, strict=False) if letter == "f"
        )
        return [axis not in loose for axis in axes]

    def _input_type(self, view: View) -> DType:
        readers = self._readers[view.name]
        copies = [reader.outputs[0].name for reader in readers if reader.call.name in (*COPIES, "broadcast")]
        readers = [*readers, *(reader for name in copies for reader in self._readers[name])]
        casts = (spellings.cast_types(reader.call.name) for reader in readers)
        if spelling := view.dtype or next((types[0] for types in casts if types and types[0]), None):
            return spellings.dtype_of(spelling)
        self.draft.assume(view.name, "The dump gives it no type, so it is float32.")
        return DType.FLOAT32

    def _outputs(self) -> None:
        outputs = self.dump.outputs
        if self.dump.failure:
            outputs = [view for view in outputs or () if view.name in self.tensors]
        elif outputs is None:
            stored = [v for s in self.dump.statements for v in s.outputs if v.memory == "g"]
            named = {view.name: view for view in (*stored, *self.dump.sinks())}
            outputs = sorted(named.values(), key=lambda view: view.number)
            reason = (
                "The dump lists no outputs, so they are the global and the unread tensors, in this order."
            )
            self.draft.assume(", ".join(view.name for view in outputs), reason)
        for view in outputs:
            self.draft.line = view.line
            self.draft.take(AddOutput(self._tensor(view)))

    def _is_part_of_next(self, statement: Statement) -> bool:
        name = statement.outputs[0].name
        readers, domains = self._readers[name], self.domains[name]
        if len(readers) != 1 or any(view.name == name for view in self.dump.outputs or ()):
            return False
        if statement.call.name == "pad":
            return readers[0].call.name == "cat"
        is_cut = bool(domains.between(domains.root, domains.logical))
        is_partial = is_cut or (statement.call.name == "Welford" and len(readers[0].operands) > 1)
        return is_partial and bool(reducer_of(statement)) and reducer_of(readers[0]) == reducer_of(statement)

    def _cat(self, statement: Statement) -> None:
        """The dump shows the parts already padded."""
        pads = [self._waiting.pop(view.name, None) for view in statement.operands]
        parts = [pad.operands[0] for pad in pads if pad and pad.operands]
        if not parts or len(parts) < len(pads):
            raise spellings.unmodelled("a cat whose parts are not padded just before it")
        first = len(self.draft.state.tensors)
        self._define(statement, "cat", [tuple(parts), statement.call.arguments[-1]])
        for id_, view in enumerate(statement.operands if len(parts) > 1 else (), first):
            self.draft.take(Rename(TensorId(id_), view.name))
            self.tensors[view.name] = TensorId(id_)

    def _reduction(self, last: Statement) -> None:
        """Stages that rFactor made are defined as one reduction, and factored again."""
        stages = [last]
        while stages[0].operands and stages[0].operands[0].name in self._waiting:
            stages.insert(0, self._waiting.pop(stages[0].operands[0].name))
        domains = [self.domains[stage.outputs[0].name] for stage in stages]
        places: list[int] = []
        for domain in reversed(domains):
            later = [axis for place, axis in enumerate(domain.visible) if place in places]
            reduced = domain.ancestors([*later, *(axis for axis in domain.logical if axis.is_reduction)])
            places = [place for place, axis in enumerate(domain.root) if axis.id in reduced]
        operator, operands = str(reducer_of(last)), stages[0].operands
        if len(operands) != 1 + (operator == "fused_multiply_sum"):
            raise spellings.unmodelled("a reduction of partial results whose first stage is not shown")
        dtype = self.draft.state[self._tensor(operands[0])].dtype
        options = {"dtype": dtype.value} if operator in ("sum", "prod") and not dtype.is_float else {}
        self._define(last, operator, [*operands, tuple(places)], options)
        for stage, domain in zip(stages[:-1], domains, strict=False):
            self.draft.line, tensor = stage.line, self.tensors[last.outputs[0].name]
            transform(self.draft, tensor, domain, domain.root, domain.logical, self.aliases)
            factored = tuple(place for place, axis in enumerate(domain.logical) if axis.is_reduction)
            names = tuple(view.name for view in stage.outputs)
            self.tensors.update(zip(names, self.draft.take(RFactor(tensor, factored, names)), strict=False))

    def _define(
        self,
        statement: Statement,
        operator: str,
        arguments: Sequence[Any],
        options: dict[str, Any] | None = None,
    ) -> None:
        names, known = tuple(view.name for view in statement.outputs), len(self.draft.state.tensors)
        made = self.draft.take(
            Define(operator, self._plain(tuple(arguments)), tuple((options or {}).items()), names)
        )
        if len(made) != len(names):
            raise refusal(Kind.NOT_UNDERSTOOD, f"{statement.call.name} does not give {len(names)} results.")
        for view, id_ in zip(statement.outputs, made, strict=True):
            if id_ < known:  # the op had nothing to do
                [id_] = self.draft.take(Define("set", (TensorRef(id_),), (), (view.name,)))
            self.tensors[view.name] = self._typed(view, id_)
            self._require_shape(view)

    def _typed(self, view: View, id_: TensorId) -> TensorId:
        """nvFuser computes some ops on 16-bit floats without showing a cast."""
        state = self.draft.state
        if view.dtype is None or (dtype := spellings.dtype_of(view.dtype)) is state[id_].dtype:
            return id_
        self.draft.take(Rename(id_, f"{view.name}_{state[id_].dtype}"))
        return self.draft.take(Define("cast", (TensorRef(id_), dtype.value), (), (view.name,)))[0]

    def _require_shape(self, view: View) -> None:
        tensor, printed = self.draft.state[self.tensors[view.name]], self.domains[view.name].shape
        sizes = [[evaluate(size, {}) for size in shape] for shape in (tensor.shape, printed)]
        if len(printed) != len(tensor.shape) or any(
            a != b and None not in (a, b) for a, b in zip(*sizes, strict=True)
        ):
            raise mismatch(view, format_shape(tensor), printed)

    def _tensor(self, view: View) -> TensorId:
        if view.name not in self.tensors:
            raise refusal(
                Kind.UNDEFINED_NAME, f"{view.name} is not computed before here. Paste the whole dump."
            )
        return self.tensors[view.name]

    def _plain(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._plain, value))
        if isinstance(value, View):
            return TensorRef(self._tensor(value))
        if isinstance(value, Expr):
            return resolved(value, self.aliases)
        if not isinstance(value, int | str | None):
            raise spellings.unmodelled(f"{getattr(value, 'name', 'this')} as an operand")
        return value


def mismatch(view: View, shape: str, printed: Sequence[Expr]) -> Error:
    message = (
        f"The op makes {view.name} {shape}, but the dump shows [{', '.join(map(format_extent, printed))}]. "
        "Paste the whole dump, with its transforms (NVFUSER_DUMP=fusion_ir)."
    )
    return spellings.NeedsTransforms.of(Kind.SHAPE_MISMATCH, message)
