"""What our own derivation has for an access, to set beside what nvFuser's kernel did."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.arith.evaluate import evaluate, evaluate_at
from workbench.arith.expr import Expr, IndexVar, Symbol, Var, all_of, find, walk
from workbench.arith.printer import format_expr
from workbench.arith.simplify import is_short
from workbench.audit.pairing import Pair
from workbench.backends.lockstep import Access, Fault, thread_name
from workbench.backends.runtime.arrays import Array
from workbench.diagnostics import Error, Kind
from workbench.ir.op import Load
from workbench.ir.state import State
from workbench.ir.tensor import Memory, Tensor
from workbench.lower.binding import Binding, unravel
from workbench.lower.derivation.access import derive
from workbench.lower.derivation.model import Derivation
from workbench.lower.kernel_ir import LAUNCH_NAMES, Launch

_MOST_POINTS = 1 << 18  # of one thread's loops
_LONGEST = 120  # operations in a formula that a message quotes
_SHOWN = 4


@dataclass(frozen=True)
class Expectation:
    """`is_same_launch` says whether a thread of nvFuser's is the thread of that number in our derivation."""

    state: State
    binding: Binding
    pair: Pair
    launch: Launch
    is_same_launch: bool

    def derivations(self, tensor: Tensor, writes: bool) -> list[Derivation]:
        """The tensor's write or all its reads in this kernel. There are none where lowering refuses."""
        with suppress(Error):
            if writes:
                return [derive(self.state, self.binding, tensor)]
            readers = [self.state[id_] for id_ in tensor.consumers if id_ in self.pair.segment.tensors]
            reads = ((x, read) for x in readers for read in range(len(x.loads_of(tensor.id))))
            return [derive(self.state, self.binding, tensor, reader, read) for reader, read in reads]
        return []

    def words(self, fault: Fault) -> str:
        """A sentence on what the derivation does at a fault's access, or nothing."""
        tensor = self.pair.tensors.get(fault.buffer.label) if fault.buffer else None
        if not (tensor and fault.buffer and (found := self.derivations(tensor, fault.writes))):
            return ""
        name, verb = fault.buffer.label, "writes" if fault.writes else "reads"
        sentence = ""
        if (
            self.is_same_launch
            and is_short(whole := found[0].address + guard(found[0]), _LONGEST)
            and not find(Load, whole)
        ):
            test = f" if {format_expr(guard(found[0]))}" if found[0].predicates else ""
            sentence = (
                f" The workbench's kernel for this schedule {verb} "
                f"{name}[{format_expr(found[0].address)}]{test}."
            )
        if fault.thread is not None and (own := self.offsets(found, fault.thread, True)) is not None:
            some = ", ".join(map(str, own[:_SHOWN])) + f" and {own.size - _SHOWN:,} more" * (
                own.size > _SHOWN
            )
            what = f"{name} at {some}" if own.size else f"no element of {name}"
            kernel = "that kernel" if sentence else "the workbench's kernel for this schedule"
            sentence += f" In {kernel}, this thread {verb} {what}."
        return sentence

    def offsets(self, found: Iterable[Derivation], thread: int, is_guarded: bool) -> Array | None:
        """The offsets that one thread uses, in order. None if they depend on data, or are too many."""
        block, within = divmod(thread, self.launch.threads)
        places = (
            *unravel(block, self.launch.grid[::-1])[::-1],
            *unravel(within, self.launch.block[::-1])[::-1],
        )
        fixed, offsets = dict(zip(LAUNCH_NAMES, places, strict=True)), []
        for each in found:
            test = guard(each)
            extents = {x.name: evaluate(x.extent, each.sizes) or 0 for x in each.loops}
            serial = [x.name for x in each.loops if x.parallel not in fixed]
            shape = [extents[name] for name in serial]
            if not self.is_same_launch or find(Load, each.address, test) or math.prod(shape) > _MOST_POINTS:
                return None
            own = {x.name: fixed[x.parallel] for x in each.loops if x.parallel in fixed}
            named: dict[str, Any] = {
                **each.sizes,
                **own,
                **dict(zip(serial, np.indices(shape, sparse=True), strict=True)),
            }
            leaves = [x for x in walk(each.address, test) if isinstance(x, Var | IndexVar | Symbol)]
            if any(leaf.name not in named for leaf in leaves):
                return None
            values: dict[Expr, Any] = {leaf: named[leaf.name] for leaf in leaves}
            address, holds = (np.broadcast_to(evaluate_at(x, values), shape) for x in (each.address, test))
            if not is_guarded or all(place < extents[name] for name, place in own.items()):
                offsets.append(address[holds] if is_guarded else address.ravel())
        return np.unique(np.concatenate(offsets)) if offsets else np.zeros(0, np.int64)

    def strays(self, accesses: Iterable[Access], witness: int) -> Iterator[Fault]:
        """The global accesses of a few threads, the witness first, that the derivation has no place for."""
        accesses = list(accesses)
        first = witness - witness % self.launch.threads
        threads = dict.fromkeys(
            [witness, *range(first, first + self.launch.threads, -(-self.launch.threads // 7))]
        )
        for buffer, writes in dict.fromkeys((x.buffer, x.writes) for x in accesses):
            if buffer.tensor is None or buffer.memory is not Memory.GLOBAL:
                continue
            found = self.derivations(self.state[buffer.tensor], writes)
            own = [x for x in accesses if (x.buffer, x.writes) == (buffer, writes)]
            if stray := next(filter(None, (self._stray(found, own, x) for x in threads if found)), None):
                yield stray

    def _stray(self, found: list[Derivation], accesses: list[Access], thread: int) -> Fault | None:
        allowed = self.offsets(found, thread, False)
        for line, buffer, writes, threads, indices in accesses if allowed is not None else ():
            used = indices[threads == thread]
            if (wrong := used[~np.isin(used, allowed)]).size:  # type: ignore[arg-type]
                did = f"{thread_name(self.launch, thread).capitalize()} {'wrote' if writes else 'read'}"
                sentence = (
                    f"{did} {buffer.label}[{wrong[0]}], but the schedule does not assign "
                    "that element to this thread."
                )
                return Fault(Kind.WRONG_ELEMENT, line, sentence, buffer, thread, int(wrong[0]), writes)
        return None


def guard(found: Derivation) -> Expr:
    return all_of(predicate.condition for predicate in found.predicates)
