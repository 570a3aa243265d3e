"""Turns a dump's statements into the steps that define its tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from workbench.arith.dtypes import DType
from workbench.arith.evaluate import evaluate
from workbench.arith.expr import ONE, ZERO, Call, Const, Expr, Symbol, find
from workbench.arith.printer import format_extent
from workbench.diagnostics import Kind, refusal
from workbench.frontend.nvfuser.dump.definition.calls import Translation, define, reducer_of
from workbench.frontend.nvfuser.dump.draft import (
    Draft,
    NeedsTransforms,
    Surroundings,
    dtype_of,
    not_computed,
    unmodelled,
)
from workbench.frontend.nvfuser.dump.loops import transform
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, Statement, View, ids
from workbench.frontend.nvfuser.dump.sizes import Aliases
from workbench.frontend.nvfuser.dump.syntax.terms import size_symbol
from workbench.ids import AxisId, TensorId
from workbench.ir.step import Step, take_step
from workbench.ir.tensor import Tensor
from workbench.ir_text import spellings
from workbench.ops.arguments import format_shape
from workbench.schedule.primitives.define import AddInput, AddScalar, Rename, contiguity_field
from workbench.schedule.primitives.domains import CommitLeafToLogical
from workbench.schedule.primitives.loops import SetAllocationOrder
from workbench.schedule.replay import with_result_names


class Definer:
    """Each printed tensor becomes one tensor, whose loops are the dump's logical domain.

    A reduction that rFactor cut into stages is defined whole. `factored` has its statements, first to last,
    for the schedule to cut it again.
    """

    def __init__(
        self, dump: Dump, domains: Mapping[str, Domains], draft: Draft, around: Surroundings
    ) -> None:
        self.dump, self.domains, self.draft, self.around = dump, dict(domains), draft, around
        self.tensors: dict[str, TensorId] = {}
        self.aliases = Aliases()
        self.sizes: dict[str, int] = {}  # the symbols for which the dump prints a number somewhere
        self.factored: list[list[Statement]] = []
        self._waiting: dict[str, Statement] = {}  # pads that a cat makes, and first stages of reductions
        self._outputs = {view.name for view in dump.outputs or ()}
        self._readers: dict[str, list[Statement]] = defaultdict(list)
        for statement in dump.statements:
            for view in statement.operands:
                self._readers[view.name].append(statement)

    def define(self) -> None:
        self._inputs()
        for statement in self.dump.statements:
            self.draft.line = statement.line
            if self._is_part_of_next(statement):
                self._waiting[statement.outputs[0].name] = statement
            elif statement.call.name == "cat" and statement.operands and self._is_waiting(statement):
                self._cat(statement)
            elif statement.call.name in ("sdpa", "sdpa_bwd"):
                self._attention(statement)
            elif self._is_committed(statement):
                self._commit(statement)
            else:
                self._op(statement)

    def _op(self, statement: Statement) -> None:
        (self._reduction if reducer_of(statement) else self._call)(statement)

    def _is_committed(self, statement: Statement) -> bool:
        """Whether `commitLeafToLogical` made the result's logical domain, as the op itself does not."""
        name, domains = statement.call.name, self.domains[statement.outputs[0].name]
        root, logical = ids(domains.root), ids(domains.logical)
        if root == logical or statement.outputs[1:] or self._readers[statement.outputs[0].name]:
            return False
        is_permute = spellings.is_copy(name) and sorted(root) == sorted(logical)
        is_regrouped = all(each.only_regroups for each in domains.between(domains.root, domains.logical))
        is_listed = statement.outputs[0].name in self.dump.domains
        return is_listed and is_regrouped and not is_permute and name not in ("reshape", "view")

    def _commit(self, statement: Statement) -> None:
        """Define the op over its root domain, and then transform that as the text's author did."""
        [view] = statement.outputs
        printed = self.domains[view.name]
        self.domains[view.name] = Domains.plain(printed.root)
        self._op(statement)
        self.domains[view.name], id_ = printed, self.tensors[view.name]
        transform(self.draft, id_, printed, printed.root, printed.logical, self.aliases)
        self.draft.take(CommitLeafToLogical(id_))
        lay_out(self.draft, view, id_, printed)

    def outputs(self) -> list[View]:
        """Those that the dump lists, as far as it was read, or else those that it seems to have."""
        if self.dump.failure or self.draft.failure:
            return [view for view in self.dump.outputs or () if view.name in self.tensors]
        if self.dump.outputs is not None:
            for view in self.dump.outputs:
                self.draft.line = view.line
                self._tensor(view)
            return self.dump.outputs
        statements = [s for s in self.dump.statements if s.call.name not in spellings.GRID_DEPENDENCIES]
        unread = {view.name for view in self.dump.sinks()}
        ends = (v for s in statements for v in s.outputs if v.memory == "g" or v.name in unread)
        outputs = sorted((view for view in ends if view.name in self.tensors), key=lambda view: view.number)
        reason = (
            "The dump lists no outputs, so they are assumed to be the tensors that are in global memory or "
            "have no consumers, in this order."
        )
        self.draft.assume(", ".join(view.name for view in outputs), reason)
        return outputs

    def _inputs(self) -> None:
        dump, draft, given = self.dump, self.draft, self.around.inputs
        listed = dump.inputs or []
        sources = dump.sources()
        for view in (view for view in sources if view.name in given):
            draft.line, self.tensors[view.name] = view.line, given[view.name]
            self._require_shape(view)
        calls = [statement.call for statement in dump.statements]
        values = _scalars_in(tuple((*call.arguments, *call.options.values()) for call in calls))
        symbols = [*(item for item in listed if isinstance(item, Symbol)), *find(Symbol, *values)]
        for symbol in symbols:
            if value := self.around.scalars.get(symbol.name):
                self.aliases.add(symbol, value)
        # The sizes and scalars of the surrounding fusion keep their names in its segments.
        for known in draft.state.inputs:
            for size in [known] if isinstance(known, Symbol) else find(Symbol, *draft.state[known].shape):
                self.aliases.add(size, size)
        names = {item.name for item in listed} | given.keys()
        unlisted = sorted((view for view in sources if view.name not in names), key=lambda view: view.number)
        if unlisted and dump.inputs is not None and dump.outputs is not None:
            view = min(unlisted, key=lambda view: view.line)
            message = f"{view.name} is not an input, and no op in the dump computes it. Paste the whole dump."
            raise refusal(Kind.UNDEFINED_NAME, message, line=view.line)
        meant = set(self.aliases.known)
        scalars = [x for x in symbols if not x.dtype.is_integer and x.name not in names and x not in meant]
        more: list[View | Symbol] = [*unlisted, *scalars]
        if added := ", ".join(item.name for item in more):
            reason = "No op in the dump computes these, so they are assumed to be inputs, in this order."
            draft.assume(added, reason)
        for view in (item for item in listed + more if isinstance(item, View) and item.name not in given):
            for size in (size for size in self.domains[view.name].shape if isinstance(size, Symbol)):
                self.aliases.add(size, size)
        for item in listed + more:
            if isinstance(item, View) and item.name not in given:
                self._input(item)
            elif isinstance(item, Symbol) and item not in meant:
                draft.take(AddScalar(item.name, item.dtype))
                self.aliases.add(item, item)

    def _input(self, view: View) -> None:
        self.draft.line, domains = view.line, self.domains[view.name]
        shape = []
        for place, axis in enumerate(domains.visible):
            size, own = self.aliases(axis.size), size_symbol(self.around.rename(view.name), place)
            if axis.is_broadcast and not axis.expanded:
                size = ONE
            elif isinstance(size, Call):  # another segment computes it
                size = own
            if not self.aliases.is_known(axis.size):
                self.aliases.add(axis.size, size)
            self.aliases.add(size_symbol(view.name, place), size)
            shape.append(size)
        visible = ids(domains.visible)
        order = [visible.index(axis) for axis in ids(domains.allocation or ()) if axis in visible]
        layout = tuple(order) if len(order) == len(visible) and order != sorted(order) else None
        expanded = tuple(place for place, axis in enumerate(domains.visible) if axis.expanded)
        flags = self._contiguity(view, [visible[at] for at in layout or range(len(shape))])
        name, dtype = self.around.rename(view.name), self._input_type(view)
        step = AddInput(name, tuple(shape), dtype, layout, expanded, contiguity_field(flags))
        [self.tensors[view.name]] = self.draft.take(step)

    def _contiguity(self, view: View, axes: Sequence[AxisId]) -> list[bool]:
        """The dump's letters go with its allocation domain, which may be a split or a merge of `axes`."""
        domains = self.domains[view.name]
        listed, letters = domains.allocation or domains.logical, domains.contiguity or ""
        if len(letters) < len(listed):  # older releases print none for a broadcast or a reduction
            listed = tuple(axis for axis in listed if not axis.is_broadcast and not axis.is_reduction)
        flagged = zip(listed, letters, strict=False)
        loose = domains.ancestors(axis for axis, letter in flagged if letter == "f")
        return [axis not in loose for axis in axes]

    def _input_type(self, view: View) -> DType:
        readers = self._readers[view.name]
        copies = [x for x in readers if spellings.is_copy(x.call.name) or x.call.name == "broadcast"]
        readers = [*readers, *(reader for x in copies for reader in self._readers[x.outputs[0].name])]
        casts = (spellings.cast_types(reader.call.name) for reader in readers)
        if spelling := view.dtype or next((types[0] for types in casts if types and types[0]), None):
            return dtype_of(spelling)
        self.draft.assume(view.name, "The dump does not give its type, so float32 is assumed.")
        return DType.FLOAT32

    def _sole_reader(self, name: str) -> Statement | None:
        readers = self._readers[name]
        return readers[0] if len(readers) == 1 and name not in self._outputs else None

    def _is_waiting(self, statement: Statement) -> bool:
        return all(view.name in self._waiting for view in statement.operands)

    def _is_part_of_next(self, statement: Statement) -> bool:
        name = statement.outputs[0].name
        if (reader := self._sole_reader(name)) is None:
            return False
        if statement.call.name == "pad":
            return reader.call.name == "cat" and self._pads_its_parts(reader)
        if statement.is_set:  # partial results may go through memory on their way to the next stage
            return bool(statement.operands) and self._is_waiting(statement)
        domains = self.domains[name]
        is_partial = domains.root != domains.logical or any(axis.is_rfactor for axis in domains.logical)
        if not (reducer := reducer_of(statement)) or not (is_partial or len(reader.operands) == 3):
            return False
        for _ in self.dump.statements:
            if not reader or not reader.is_set:
                break
            reader = self._sole_reader(reader.outputs[0].name)
        return reader is not None and reducer_of(reader) == reducer

    def _pads_its_parts(self, cat: Statement) -> bool:
        """Whether each part is padded for this cat alone, and along its axis, as the op `cat` would do."""
        axis = cat.call.arguments[-1]
        for part in cat.operands:
            pad = self.dump.makers.get(part.name)
            if pad is None or pad.call.name != "pad" or not self._sole_reader(part.name):
                return False
            widths = pad.call.arguments[-1]
            if not pad.operands or not isinstance(widths, tuple) or not isinstance(axis, Const):
                return False
            if any(width != ZERO for place, width in enumerate(widths) if place // 2 != axis.value):
                return False
        return len(cat.operands) > 1

    def _cat(self, statement: Statement) -> None:
        parts = [self._tensor(self._waiting.pop(view.name).operands[0]) for view in statement.operands]
        first = self.draft.state.next_tensor
        self._take(statement, define("cat", parts, statement.call.arguments[-1]))
        for id_, view in zip(self.draft.state.ids_from(first), statement.operands, strict=False):
            self.draft.take(Rename(id_, self.around.rename(view.name)))
            self._keep(view, id_)

    def _reduction(self, last: Statement) -> None:
        stages = [last]
        while stages[0].operands and stages[0].operands[0].name in self._waiting:
            stages.insert(0, self._waiting.pop(stages[0].operands[0].name))
        places: list[int] = []
        for domain in (self.domains[stage.outputs[0].name] for stage in reversed(stages)):
            later = [axis for place, axis in enumerate(domain.visible) if place in places]
            reduced = domain.ancestors([*later, *(axis for axis in domain.logical if axis.is_reduction)])
            places = [place for place, axis in enumerate(domain.root) if axis.id in reduced]
        first, final = (self.domains[stage.outputs[0].name] for stage in (stages[0], last))
        if len(first.root) - len(places) < len(final.visible) and last.outputs[0].mesh:
            raise unmodelled("a kernel that computes only one device's part of a reduction", last.line)
        operator, operands = str(reducer_of(last)), list(map(self._tensor, stages[0].operands))
        if len(operands) != 1 + (operator == "fused_multiply_sum"):
            raise unmodelled("the second stage of an rFactor whose first stage is not in the dump")
        dtype = operands[0].dtype
        options = {"dtype": dtype.value} if operator in ("sum", "prod") and not dtype.is_float else {}
        if stages[1:]:
            self.factored.append(stages)
        self._take(last, define(operator, *operands, places, **options))

    def _attention(self, statement: Statement) -> None:
        """The seed and the offset of its dropout, which are its last two results, are zeros."""
        step, views = self._translation(statement).step(), statement.outputs
        made = list(self.draft.take(self._named(statement, step)))
        for view in views[len(made) :]:
            zeros = define("full", self.domains[view.name].shape, 0, dtype_of(view.dtype or "int64_t").value)
            made += self.draft.take(with_result_names(zeros, [self.around.rename(view.name)]))
        for view, id_ in zip(views, made, strict=False):
            self._keep(view, id_)

    def _translation(self, statement: Statement) -> Translation:
        name = statement.outputs[0].name
        is_in_cat = {reader.call.name for reader in self._readers[name]} == {"cat"}
        fill = ZERO if is_in_cat else self.around.fills.get(name)
        fill = self.aliases(fill) if fill and self.aliases.is_known(fill) else None
        if isinstance(printed := statement.call.options.get("value"), Expr):  # only the workbench prints one
            fill = self.aliases(printed)
        return Translation(statement, self.domains, self.draft, self.aliases, self._tensor, fill)

    def _call(self, statement: Statement) -> None:
        translation = self._translation(statement)
        taken = take_step(self._named(statement, translation.step()), self.draft.state, line=statement.line)
        if exact := translation.exact_step([taken.after[id_] for id_ in taken.made]):
            self._take(statement, exact)
        else:
            self.draft.append(taken)
            self._keep_results(statement)

    def _named(self, statement: Statement, step: Step) -> Step:
        return with_result_names(step, [self.around.rename(view.name) for view in statement.outputs])

    def _take(self, statement: Statement, step: Step) -> None:
        self.draft.take(self._named(statement, step))
        self._keep_results(statement)

    def _keep_results(self, statement: Statement) -> None:
        draft, taken = self.draft, self.draft.transitions[-1]
        if len(taken.results) != len(statement.outputs):
            message = (
                f"The dump lists {len(statement.outputs)} results for {statement.call.name}, "
                "but that op has a different number."
            )
            raise refusal(Kind.NOT_UNDERSTOOD, message)
        for view, id_ in zip(statement.outputs, taken.results, strict=True):
            tensor, name = draft.state[id_], self.around.rename(view.name)
            dtype = dtype_of(view.dtype) if view.dtype else tensor.dtype
            if id_ in taken.before:  # the op had nothing to do
                [id_] = draft.take(with_result_names(define("set", tensor), [name]))
            if dtype is not tensor.dtype:  # a matrix product, say, may be kept in another type
                draft.take(Rename(id_, f"{name}_{tensor.dtype}"))
                [id_] = draft.take(with_result_names(define("cast", draft.state[id_], dtype.value), [name]))
            self._keep(view, id_)

    def _keep(self, view: View, id_: TensorId) -> None:
        self.tensors[view.name] = id_
        self._require_shape(view)
        if not self._is_last_stage(view):
            lay_out(self.draft, view, id_, self.domains[view.name])

    def _is_last_stage(self, view: View) -> bool:
        return bool(self.factored) and view in self.factored[-1][-1].outputs

    def _require_shape(self, view: View) -> None:
        """A size that the dump names here for the first time is from now on known as the tensor's."""
        tensor, printed = self.draft.state[self.tensors[view.name]], self.domains[view.name].shape
        if self._is_last_stage(view):  # rFactor leaves the expansion of a broadcast off its last stage
            expanded = {at: tensor.shape[at] for at in tensor.expanded}
            printed = tuple(expanded.get(at, x) if x == ONE else x for at, x in enumerate(printed))
        sizes = [[evaluate(size, {}) for size in shape] for shape in (tensor.shape, printed)]
        differ = (a != b and None not in (a, b) for a, b in zip(*sizes, strict=True))
        if len(printed) != len(tensor.shape) or any(differ):
            shown = ", ".join(map(format_extent, printed))
            message = (
                f"The op gives {view.name} the shape {format_shape(tensor)}, but the dump shows [{shown}]."
            )
            raise NeedsTransforms(Kind.SHAPE_MISMATCH, message)
        for place, (theirs, ours) in enumerate(zip(printed, tensor.shape, strict=True)):
            if not self.aliases.is_known(theirs):
                self.aliases.add(theirs, ours)
            if isinstance(ours, Symbol) and (number := sizes[1][place]) is not None:
                self.sizes.setdefault(ours.name, number)
            if view.name in self.around.inputs:
                self.aliases.add(size_symbol(view.name, place), ours)

    def _tensor(self, view: View) -> Tensor:
        if view.name not in self.tensors:
            raise not_computed(view.name)
        return self.draft.state[self.tensors[view.name]]


def lay_out(draft: Draft, view: View, id_: TensorId, domains: Domains) -> None:
    """Give a computed tensor the dump's allocation order. A transformed domain waits for its loops."""
    tensor, logical, layout = draft.state[id_], ids(domains.logical), ids(domains.allocation or ())
    if len(logical) != len(tensor.logical):  # a matrix product is followed by a cast here
        logical = ids(domains.visible)
        layout = [axis for axis in layout if axis in logical]
    if layout == logical or set(ids(domains.allocation or ())) - set(ids(domains.logical)) or not layout:
        return
    if sorted(layout) != sorted(logical) or len(logical) != len(tensor.logical):
        reason = (
            "Its allocation domain is not a permutation of its logical axes, "
            "so it is assumed to be stored in logical order."
        )
        draft.assume(view.name, reason)
    else:
        draft.take(SetAllocationOrder(id_, tuple(logical.index(axis) for axis in layout)))


def _scalars_in(value: object) -> list[Expr]:
    if isinstance(value, tuple):
        return [scalar for item in value for scalar in _scalars_in(item)]
    return [value] if isinstance(value, Expr) else []
