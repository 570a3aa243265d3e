"""Break a lowered program in one place, and the checker must object."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from support import gpu_schedules
from workbench.arith.expr import all_of, conjuncts, rewrite
from workbench.backends.checker import check_program
from workbench.ir.tensor import Memory
from workbench.lower import kernel_ir as k


def tiles_in_turn():
    """One block transposes tile after tile, so it needs a barrier on each side of its reads."""
    f = wb.Fusion()
    tile = wb.set(f.input("a", ("M", "N")), name="tile").set_memory("shared")
    out = f.output(wb.transpose(tile))
    out.split(1, 4).split(0, 4).reorder({1: 2, 2: 1}).propagate()
    tile.inline_at(2).reorder({2: 3, 3: 2}).parallelize(3, "TIDx")
    out.parallelize(3, "TIDx")
    return f


SCHEDULES = {
    "pointwise": lambda: gpu_schedules.pointwise_flat(16),
    "vectors": lambda: gpu_schedules.pointwise_vectors(8),
    "column_sum": lambda: gpu_schedules.column_sum(8, 4),
    "softmax": lambda: gpu_schedules.softmax(8),
    "transpose": lambda: gpu_schedules.transpose(8),
    "tiles_in_turn": tiles_in_turn,
    "blur": lambda: gpu_schedules.blur(8, 2),
}


def lowered(name):
    f = SCHEDULES[name]()
    f.set_sizes(M=11, N=20)
    return f.kernel().program


def run(program):
    """The kinds of problem and the outputs. Every array lies between margins, which must stay as they are."""
    rng = np.random.default_rng(0)
    padded = [rng.standard_normal(buffer.size + 128, np.float32) for buffer in program.buffers]
    before = [array.copy() for array in padded]
    kinds = {problem.kind for problem in check_program(program, [array[64:-64] for array in padded]).problems}
    outputs = []
    for buffer, array, original in zip(program.buffers, padded, before, strict=True):
        kept = slice(None) if buffer.role is k.Role.INPUT else np.r_[:64, -64:0]
        np.testing.assert_array_equal(array[kept], original[kept])
        outputs += [array] if buffer.role is k.Role.OUTPUT else []
    return kinds, np.concatenate(outputs)


def mutants(program, mutate):
    """A program for each replacement that `mutate` offers for a statement."""

    def bodies(body):
        for place, statement in enumerate(body):
            changed = list(mutate(statement))
            for field in ("body", "otherwise"):
                changed += [
                    (replace(statement, **{field: b}),) for b in bodies(getattr(statement, field, ()))
                ]
            yield from (body[:place] + new + body[place + 1 :] for new in changed)

    for place, kernel in enumerate(program.body):
        for body in bodies(kernel.body):
            kernels = (*program.body[:place], replace(kernel, body=body), *program.body[place + 1 :])
            yield replace(program, body=kernels)


def with_cells(body, change):
    def rule(expr):
        return change(expr) if isinstance(expr, k.Cell) else expr

    return k.map_expressions(body, lambda expr: rewrite(expr, rule))


@pytest.mark.parametrize("name", SCHEDULES)
def test_the_unbroken_program_passes(name):
    assert run(lowered(name))[0] == set()


@pytest.mark.parametrize(("name", "barriers"), [("transpose", 1), ("tiles_in_turn", 2)])
def test_a_dropped_barrier_is_a_race(name, barriers):
    broken = mutants(lowered(name), lambda statement: [()] * isinstance(statement, k.Barrier))
    assert [run(program)[0] for program in broken] == [{"race"}] * barriers


def test_a_grid_sync_made_a_barrier_is_a_race():
    f = wb.Fusion()
    staged = wb.set(f.input("a", (8, 8))).set_memory("global")
    out = f.output(wb.transpose(staged))
    for tensor in (staged, out):
        tensor.parallelize(0, "BIDx").parallelize(1, "TIDx")
    program = f.kernel().program
    first, second = program.body
    joined = replace(first, body=(*first.body, k.Barrier(), *second.body))
    assert run(program)[0] == set()
    assert run(replace(program, body=(joined,)))[0] == {"race"}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_dropped_predicate_is_noticed_unless_it_changes_nothing(name):
    def weakened(statement):
        parts = conjuncts(statement.condition) if isinstance(statement, k.If) else ()
        for dropped in parts:
            yield (replace(statement, condition=all_of(part for part in parts if part != dropped)),)

    program = lowered(name)
    results = [run(mutant) for mutant in mutants(program, weakened)]
    assert any(kinds for kinds, _ in results)
    for kinds, outputs in results:
        assert kinds or np.array_equal(outputs, run(program)[1])


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_shifted_index_is_noticed(name):
    def shifted(statement):
        # An input's cells do not say which elements they hold, so only the values tell of a shift there.
        for cell in () if isinstance(statement, k.If) else (*k.read(statement), *k.written(statement)):
            if cell.element is not None:
                yield with_cells(
                    (statement,), lambda c, cell=cell: replace(c, index=c.index + 1) if c == cell else c
                )

    results = [run(mutant)[0] for mutant in mutants(lowered(name), shifted)]
    assert results
    assert all(results)


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_shrunken_buffer_is_overrun(name):
    program = lowered(name)
    cells = [cell for kernel in program.body for s in k.statements(kernel.body) for cell in k.read(s)]
    for buffer in dict.fromkeys([*program.buffers, *(cell.buffer for cell in cells)]):
        small = replace(buffer, size=buffer.size - 1)

        def shrunk(cell, buffer=buffer, small=small):
            return replace(cell, buffer=small) if cell.buffer == buffer else cell

        kernels = tuple(replace(kernel, body=with_cells(kernel.body, shrunk)) for kernel in program.body)
        buffers = tuple(small if old == buffer else old for old in program.buffers)
        assert "out-of-bounds" in run(replace(program, body=kernels, buffers=buffers))[0], buffer.name


def test_a_buffer_moved_out_of_shared_memory_is_misread():
    def private(cell):
        is_shared = cell.buffer.memory is Memory.SHARED
        return replace(cell, buffer=replace(cell.buffer, memory=Memory.LOCAL)) if is_shared else cell

    program = lowered("transpose")
    [kernel] = program.body
    moved = replace(program, body=(replace(kernel, body=with_cells(kernel.body, private)),))
    assert run(moved)[0] == {"uninitialised-read"}
