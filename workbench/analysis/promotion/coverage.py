"""Which parts of the non-broadcast axes an exact group covers. A loop must cover all of its members.

A merge covers each of its inputs, and neither input covers the merge:

>>> from workbench.ir.transforms import Merge
>>> coverage = Coverage([Edge(0, (0, 1), (2,), Merge(0, 1, 2))], sources=[0, 1], broadcasts=[])
>>> coverage.first_to_cover([0, 1, 2], groups=[0, 1])
2
"""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterable, Sequence
from dataclasses import dataclass

from workbench.analysis.id_model.congruence import Edge, in_order, uses_of
from workbench.ids import AxisId
from workbench.ir.transforms import Split


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """A whole source group, or one half of a split of the group `halved`."""

    group: AxisId
    halved: AxisId | None = None
    is_inner: bool = False


# Yields (whole, part) to ask whether one covers the other, and is sent the answer.
Proof = Generator[tuple[Part, Part], bool, bool]


def source_groups(edges: Collection[Edge], origins: Sequence[AxisId]) -> list[AxisId]:
    """`origins`, less those that the others give by transforms, as an input added to a reshape is given."""
    uses, defined = uses_of(edges), {group for edge in edges for group in edge.outputs}
    reached: set[AxisId] = set()
    sources = []
    for origin in [x for x in origins if x not in defined] + [x for x in reversed(origins) if x in defined]:
        if origin in reached:
            continue
        sources.append(origin)
        pending = [origin]
        while pending:
            if (group := pending.pop()) not in reached:
                reached.add(group)
                ready = (use for use in uses.get(group, ()) if reached.issuperset(use.inputs))
                pending += (output for use in ready for output in use.outputs)
    return sources


class Coverage:
    """A merge covers what its inputs do, a split makes two new parts, and a broadcast covers nothing."""

    def __init__(
        self, edges: Collection[Edge], sources: Sequence[AxisId], broadcasts: Collection[AxisId]
    ) -> None:
        self._parts: defaultdict[AxisId, dict[AxisId, Part]] = defaultdict(dict)
        self._proven: dict[tuple[Part, Part], bool] = {}
        for group in sources:
            if group not in broadcasts:
                self._parts[group][group] = Part(group)
        for edge in in_order(edges, sources):
            for half, output in enumerate(edge.outputs):
                for source in edge.inputs:
                    if self._comes_from(source, output):
                        continue
                    if isinstance(edge.transform, Split):
                        self._parts[output].setdefault(output, Part(output, source, is_inner=half == 1))
                    else:
                        self._parts[output] = self._parts[source] | self._parts[output]

    def first_to_cover(self, candidates: Iterable[AxisId], groups: Iterable[AxisId]) -> AxisId | None:
        needed = list({key: part for group in groups for key, part in self._parts[group].items()}.values())
        return next((x for x in candidates if self._run(self._all_covered(self._parts_of(x), needed))), None)

    def _parts_of(self, group: AxisId) -> Collection[Part]:
        return self._parts[group].values()

    def _comes_from(self, group: AxisId, ancestor: AxisId) -> bool:
        """Whether `group` derives from what `ancestor` covers already, so that it has nothing to add."""
        known, seen, pending = self._parts[ancestor], {group}, [group]
        while pending and known:
            for part in self._parts_of(pending.pop()):
                if part.group in known:
                    return True
                if part.halved is not None and part.halved not in seen:
                    seen.add(part.halved)
                    pending.append(part.halved)
        return ancestor in seen

    def _all_covered(self, wholes: Collection[Part], parts: Iterable[Part]) -> Proof:
        for part in parts:
            for whole in wholes:
                if whole.group == part.group or (yield whole, part):
                    break
            else:
                return False
        return True

    def _covers(self, whole: Part, part: Part) -> Proof:
        if part.halved is None:
            return False
        before = self._parts_of(part.halved)
        same_half = whole.halved if whole.is_inner == part.is_inner else None
        if same_half is not None and (yield from self._all_covered(self._parts_of(same_half), before)):
            return True
        return (yield from self._all_covered([whole], before))

    def _run(self, proof: Proof) -> bool:
        """Drive a proof on a stack of our own: a chain of reshapes nests splits as deep as it is long."""
        stack: list[tuple[tuple[Part, Part] | None, Proof]] = [(None, proof)]
        answer: bool | None = None
        while True:
            asked, proof = stack[-1]
            try:
                question = next(proof) if answer is None else proof.send(answer)
            except StopIteration as finished:
                if asked is None:
                    return bool(finished.value)
                answer = self._proven[asked] = finished.value
                stack.pop()
                continue
            if (answer := self._proven.get(question)) is None:
                self._proven[question] = False  # a cycle proves nothing
                stack.append((question, self._covers(*question)))
