"""Search small fusions and schedules for ones that need the later steps of loop promotion.

Without --sample every case up to that size is tried, smallest first; with it, N random ones of that size.
"""

import argparse
import itertools
import random
from collections import Counter

import workbench as wb
from workbench.analysis.id_model.explain import self_mappings
from workbench.analysis.promotion.loop_promotion import loop_promotion
from workbench.arith.expr import Const
from workbench.schedule.policies.inline import InlineAt
from workbench.schedule.policies.propagate import Propagate
from workbench.schedule.primitives.loops import MergeAxes, Reorder, SplitAxis

SIZES = (5, 7, 3, 11)
# The ops beyond neg and add. Only the last family has a broadcast that is not in an input.
FAMILIES = {"pointwise": (), "squeeze": ("squeeze",), "broadcast": ("broadcast",)}
REAL, BROADCAST, ABSENT = "i", "b", "-"


def next_ops(program, rank, family):
    """An op is (name, result's form, operands). A form has a letter for each axis, and names an input too."""
    letters = (REAL, BROADCAST, ABSENT) if "broadcast" in family else (REAL, BROADCAST)
    inputs = [form for form in map("".join, itertools.product(letters, repeat=rank)) if form.strip(ABSENT)]
    for form in inputs:
        yield "neg", form, (form,)
    for at, (_, form, _) in enumerate(program):
        yield "neg", form, (at,)
        for other, theirs in [*zip(inputs, inputs, strict=True), *((k, program[k][1]) for k in range(at))]:
            pairs = list(zip(form, theirs, strict=True))
            if all((a == ABSENT) == (b == ABSENT) for a, b in pairs):
                yield "add", "".join(REAL if REAL in pair else pair[0] for pair in pairs), (at, other)
        for name, before, after in (("squeeze", BROADCAST, ABSENT), ("broadcast", ABSENT, BROADCAST)):
            for axis in range(rank):
                if name in family and form[axis] == before:
                    yield name, form[:axis] + after + form[axis + 1 :], (at,)


def is_one_piece(program):
    pieces = []
    for at, (_, _, operands) in enumerate(program):
        joined = [piece for piece in pieces if not piece.isdisjoint(operands)]
        pieces = [piece for piece in pieces if piece not in joined] + [{at}.union(*joined)]
    return len(pieces) == 1


def programs(count, rank, family, start=()):
    if len(start) < count:
        for op in next_ops(start, rank, family):
            yield from programs(count, rank, family, (*start, op))
    elif is_one_piece(start) and any(BROADCAST in form for _, form, _ in start):
        yield start


def build(program):
    """The fusion, whose outputs are the tensors that nothing reads. The last is the reference."""
    f, made = wb.Fusion(), {}
    for at, (name, form, operands) in enumerate(program):
        for new in sorted(set(operands) - made.keys()):
            made[new] = f.input(new.replace(ABSENT, "_"), shape(new))
        x = made[operands[0]]
        before = form if name == "neg" else program[operands[0]][1]
        if name == "squeeze":
            made[at] = wb.squeeze(x, [changes(before, form).index(True)])
        elif name == "broadcast":
            made[at] = wb.broadcast(x, changes(form, before))
        else:
            made[at] = x + made[operands[1]] if name == "add" else -x
    read = {operand for _, _, operands in program for operand in operands}
    for at in sorted(set(range(len(program))) - read):
        f.output(made[at])
    return f


def shape(form):
    return [SIZES[axis] if letter == REAL else 1 for axis, letter in enumerate(form) if letter != ABSENT]


def changes(longer, shorter):
    return [b == ABSENT for a, b in zip(longer, shorter, strict=True) if a != ABSENT]


def next_transforms(state):
    reference = state[state.outputs[-1]]
    for axis in range(len(reference.loop)):
        yield SplitAxis(reference.id, axis, Const(4))
        yield SplitAxis(reference.id, axis, Const(4), inner=False)
        if axis:
            yield MergeAxes(reference.id, axis - 1)
            yield Reorder(reference.id, ((axis, axis - 1),))


def take(case, step):
    state, steps = case
    return step.apply(state), (*steps, step)


def transformed(case, count):
    if count:
        for step in next_transforms(case[0]):
            yield from transformed(take(case, step), count - 1)
    else:
        yield take(case, Propagate(case[0].outputs[-1]))


def inlinings(case, tensor):
    """The case with the tensor at each position that nvFuser lets it have."""
    yield case
    for position in range(1, len(case[0][tensor].loop) + 1):
        try:
            deeper = take(case, InlineAt(tensor, position))
        except wb.Error:
            return
        if deeper[0][tensor].inline_position == position:
            yield deeper


def intermediates(state):
    return [tensor.id for tensor in state if tensor.consumers and not tensor.is_input]


def every_case(family, ops, transforms, rank):
    for op_count, transform_count in itertools.product(range(2, ops + 1), range(transforms + 1)):
        for program in programs(op_count, rank, family):
            f = build(program)
            cases = transformed((f._state, ()), transform_count)
            for tensor in intermediates(f._state):
                cases = [deeper for case in cases for deeper in inlinings(case, tensor)]
            yield from ((f, case) for case in cases if any(tensor.inline_position for tensor in case[0]))


def random_cases(family, ops, transforms, rank, rng):
    while True:
        program = ()
        for _ in range(ops):
            program += (rng.choice(list(next_ops(program, rank, family))),)
        if not is_one_piece(program) or not program[-1][1].strip(ABSENT):
            continue
        f = build(program)
        case = f._state, ()
        for _ in range(transforms):
            case = take(case, rng.choice(list(next_transforms(case[0]))))
        [case] = transformed(case, 0)
        for tensor in intermediates(f._state):
            case = rng.choice(list(inlinings(case, tensor)))
        if any(tensor.inline_position for tensor in case[0]):
            yield f, case


def needs(state):
    """The later steps that change the exact set that some loop runs as, or even its extent."""
    promotion = loop_promotion(state)
    if promotion.problems or self_mappings(state):
        yield "refused by nvFuser"
        return
    loops = [axis for tensor in state if not tensor.is_input for axis in tensor.loop]
    for name, numbers in {"step 3": (2, 3), "steps 4 and 5": (3, 5)}.items():
        before, after = ([promotion.steps[k - 1].promotions.get(x, x) for x in loops] for k in numbers)
        pairs = list(zip(before, after, strict=True))
        if any(promotion.exact_group(a) != promotion.exact_group(b) for a, b in pairs):
            yield f"{name}, for a set"
        if any(promotion.axes[a].extent != promotion.axes[b].extent for a, b in pairs):
            yield f"{name}, for an extent"
    third, fifth = (gives_every_index(state, promotion, promotion.steps[k]) for k in (2, 4))
    if third and not fifth:
        yield "steps 4 and 5, which spoil a sound result"


def gives_every_index(state, promotion, step):
    """Whether each tensor's real axes can be worked out from its loops, as this step promotes them."""
    group, axes = promotion.exact_group, promotion.axes
    idle = {group(axis.id) for axis in axes.values() if axis.is_broadcast}
    for tensor in state:
        known, count = idle | {group(step.promotions.get(axis, axis)) for axis in tensor.loop}, 0
        while len(known) > count:
            count = len(known)
            for transform in promotion.definitions.values():
                if known.issuperset(map(group, transform.outputs)):
                    known.update(map(group, transform.inputs))
        if not known.issuperset(map(group, tensor.logical)):
            return False
    return True


def search(cases):
    """How many cases need what, and the first that does."""
    counts, first = Counter(), {}
    for f, (state, steps) in cases:
        counts["cases"] += 1
        for need in needs(state):
            counts[need] += 1
            first.setdefault(need, (f, steps))
    return counts, first


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES), help=", ".join(FAMILIES))
    for name, default in {"ops": 3, "transforms": 2, "rank": 2, "sample": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    for name in args.families:
        size = FAMILIES[name], args.ops, args.transforms, args.rank
        sample = itertools.islice(random_cases(*size, random.Random(0)), args.sample)
        counts, first = search(sample if args.sample else every_case(*size))
        print(f"{name}: {dict(counts)}", flush=True)
        for need, (fusion, steps) in first.items():
            f = fusion.copy()
            for step in steps:
                f.apply(step)
            print(f"  the first of {need}:", *f.history().code, sep="\n    ", flush=True)


if __name__ == "__main__":
    main()
