"""Rewrites the block of an argmax as two plain reductions: the extreme value, and then its index."""

from __future__ import annotations

from dataclasses import replace

from workbench.arith.expr import Call, Expr, call, cast, find
from workbench.frontend.tvm.script.stores import Block, Function, Store
from workbench.frontend.tvm.te.reducers import choice_of
from workbench.frontend.tvm.tensors import is_identity
from workbench.frontend.tvm.values import Read
from workbench.ir.op import Reducer


def separate_extremes(function: Function) -> None:
    for block in list(function.blocks):
        own = [store for store in function.stores if store.block is block]
        pairs = [[store for store in own if store.buffer is buffer] for buffer in {x.buffer: 0 for x in own}]
        if len(pairs) != 2 or any([store.is_init for store in pair] != [True, False] for pair in pairs):
            continue
        if all(len(pair[0].buffer.stores) == 2 for pair in pairs) and not _separate(function, block, *pairs):
            _separate(function, block, *pairs[::-1])


def _sides(store: Store) -> tuple[Read, Expr]:
    """What the store keeps, and what it may take instead."""
    kept = Read(store.buffer, store.indices, store.buffer.dtype, 1)
    value = store.value
    options = value.args[-2:] if isinstance(value, Call) and value.function in ("where", "min", "max") else ()
    return kept, next((option for option in options if option != kept), kept)


def _separate(function: Function, block: Block, items: list[Store], values: list[Store]) -> bool:
    """Whether they are an argmax. Ties must be settled by the item, or by what it counts."""
    kept, (item, value) = zip(_sides(items[1]), _sides(values[1]), strict=True)
    reads = {read.source for read in find(Read, item, value)}
    if items[1].indices != values[1].indices or reads & {items[1].buffer, values[1].buffer}:
        return False
    choice = choice_of((items[1].value, values[1].value), kept, (item, value))
    counts = [item] == [cast(x.var, item.dtype) for x in block.vars if x.is_reduction]
    if (
        choice is None
        or not is_identity(choice.extreme, values[0].value)
        or not (choice.is_by_item or counts)
    ):
        return False

    def combined(reducer: Reducer, store: Store, term: Expr) -> Expr:
        operands = (cast(x, x.dtype.arithmetic) for x in (_sides(store)[0], term))
        return cast(call(reducer.value, *operands), store.buffer.dtype)

    values[1].value = combined(choice.extreme, values[1], value)
    best = Read(values[1].buffer, values[1].indices, value.dtype, 2)
    a, b = (cast(x, x.dtype.arithmetic) for x in (value, best))
    [nothing] = choice.tie.identity([item.dtype])
    term = call("where", call("or", call("eq", a, b), call("ne", a, a)), item, nothing)
    items[0].value, items[1].value = nothing, combined(choice.tie, items[1], term)
    again, later = {loop: replace(loop, how=None) for loop in items[1].around}, replace(block)
    for store in items:  # in loops of their own, after the value is complete
        store.block = later
        store.loops, store.around = (tuple(again[loop] for loop in x) for x in (store.loops, store.around))
    places = [at for at, store in enumerate(function.stores) if store in (*items, *values)]
    for at, store in zip(places, (*values, *items), strict=True):
        function.stores[at] = store
    function.remarks.append(
        (
            block.line,
            "The workbench computes the minimum or maximum first, "
            "and its index in separate loops afterwards.",
        )
    )
    return True
