"""The step by which a dump's tensors and axes keep the numbers that it prints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from workbench.frontend.nvfuser.dump.draft import Surroundings
from workbench.frontend.nvfuser.dump.loops import without_reductions
from workbench.frontend.nvfuser.dump.printed import Domains, Dump, Statement, View, ids
from workbench.ir.numbering import PrintedTensor
from workbench.ir_text import spellings
from workbench.schedule.primitives.numbering import KeepNumbers


def keep_numbers(dump: Dump, domains: Mapping[str, Domains], around: Surroundings) -> KeepNumbers:
    """`domains` has those of each tensor, whether listed or inferred."""
    return KeepNumbers((*_sources(dump, domains, around), *_results(dump, domains, around)), around.highest)


def _sources(dump: Dump, domains: Mapping[str, Domains], around: Surroundings) -> Iterator[PrintedTensor]:
    """A tensor has one loop domain, so what each kernel prints on its inputs is kept for that kernel."""
    reader = around.rename(dump.statements[-1].outputs[0].name) if dump.statements else None
    for view in (view for view in dump.sources() if view.name in domains):
        given = around.state[around.inputs[view.name]] if view.name in around.inputs else None
        name = given.name if given else around.rename(view.name)
        printed, earlier = _printed(name, view, without_reductions(domains[view.name])), around.state.printed
        is_taken = (name, None) in earlier and earlier[name, None].transforms
        if given is None or (given.is_input and not is_taken):
            yield printed
        if reader and not around.is_unscheduled:
            yield replace(printed, read_by=reader)


def _results(dump: Dump, domains: Mapping[str, Domains], around: Surroundings) -> Iterator[PrintedTensor]:
    following: list[Statement | None] = [*dump.statements[1:], None]
    for statement, after in zip(dump.statements, following, strict=False):
        name, options = statement.call.name, statement.call.options
        call = name if spellings.is_copy(name) and name[0].isupper() else options.get("op")
        is_unread = name in spellings.GRID_DEPENDENCIES
        for view in (view for view in statement.outputs if view.name in domains):
            yield replace(
                _printed(around.rename(view.name), view, domains[view.name]),
                call=_word(call),
                cache_op=_word(options.get("cache_op")),
                precedes=around.rename(after.outputs[0].name) if after and is_unread else None,
            )


def _printed(name: str, view: View, domains: Domains) -> PrintedTensor:
    axes = {axis.id: axis for axis in (*domains.axes.values(), *domains.root, *domains.loop)}
    marks = {id_: ["rf"] * axis.is_rfactor for id_, axis in axes.items() if id_ >= 0}
    for id_, own in view.marks.items():
        marks.setdefault(id_, []).extend(mark for mark in ("n", "_p", "_c") if mark in own)
    return PrintedTensor(
        name,
        view.number,
        tuple(ids(domains.root)),
        tuple(ids(domains.loop)),
        domains.transforms,
        tuple((id_, " ".join(own)) for id_, own in marks.items() if own),
        inline_position=view.inline_position,
        producer_position=view.producer_position,
        lists_allocation=domains.allocation is not None,
        is_index=view.dtype == spellings.INDEX_TYPE,
    )


def _word(value: object) -> str | None:
    return value if isinstance(value, str) else None
