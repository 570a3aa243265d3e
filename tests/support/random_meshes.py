"""Random fusions on meshes of devices, and with grouped reductions."""

import contextlib

import workbench as wb
from support.random_fusions import OPS, Draw, _kinds, _rank, _some_axes

MESHES = [[0, 1], [0, 1], [0, 1], [1, 0], [0, 2], [0], [0, 1, 2, 3], [[0, 1], [2, 3]]]


def shard(rng, tensor, devices, share=0.75):
    """Put a tensor on a mesh, and shard some of its axes evenly, outside all its other loops."""
    tensor.set_device_mesh(devices)
    mesh = tensor._ir.mesh
    for parallel in mesh.types:
        ir, count = tensor._ir, mesh.size(parallel)
        loops = [(at, axis) for at, axis in enumerate(tensor.loop_domain) if ir.loop[at] in ir.visible]
        even = [(at, axis) for at, axis in loops if axis.extent % count == 0 and axis.extent > 1]
        even = [(at, axis) for at, axis in even if ir.axes[ir.loop[at]].parallel == "Serial"]
        if even and rng.random() < share:
            at, axis = rng.choice(even)
            if axis.extent != count:
                tensor.split(at, count, inner=False)
            tensor.parallelize(at, parallel)


def sharded_fusion(rng, is_one_op=False):
    """A few ops with shardings and no other schedule, as nvFuser's multi-GPU programs have."""
    f, devices = wb.Fusion(), rng.choice(MESHES)
    made = [f.input("x", [rng.choice([2, 2, 4, 8]) for _ in range(rng.choice([2, 2, 3]))])]
    ops = [
        wb.exp,
        wb.set,
        lambda x: x * f.input(f"x{len(made)}", x.shape),
        lambda x: wb.sum(x, [rng.randrange(len(x.shape))]) if len(x.shape) > 1 else wb.neg(x),
        lambda x: wb.max(x, [0]) if len(x.shape) > 1 else wb.neg(x),
        lambda x: wb.permute(x, list(range(len(x.shape)))[::-1]),
    ]
    for _ in range(1 if is_one_op else rng.randint(1, 3)):
        made.append(rng.choice([wb.set, wb.set, ops[3]] if is_one_op else ops)(made[-1]))
    f.output(made[-1])
    for tensor in f.tensors:
        if tensor in f.inputs or rng.random() < (0.8 if tensor in f.outputs else 0.25):
            is_moved = tensor not in f.inputs and rng.random() < (0.4 if is_one_op else 0.2)
            shard(rng, tensor, rng.choice(MESHES) if is_moved else devices)
    return f


class DrawOnMesh(Draw):
    """Any fusion and any schedule, with shardings before the schedule or after it."""

    def _schedule(self):
        is_first = self._chance(0.6)
        if not is_first:
            super()._schedule()
        devices = self.rng.choice(MESHES)
        for tensor in self.fusion.tensors:
            if self._chance(0.5):
                with contextlib.suppress(wb.Error):
                    shard(self.rng, tensor, devices if self._chance(0.9) else self.rng.choice(MESHES))
                    self.features.add("meshes")
        if is_first and self._chance(0.7):
            super()._schedule()


def _several_reductions(draw, x, made):
    axes, f = _some_axes(draw, x), draw.fusion
    if not axes:
        return None
    operands = [x, x, wb.neg(x), draw._input(x.shape)]
    reducers = [draw.rng.choice([wb.sum, wb.sum, wb.max, wb.min]) for _ in range(draw.rng.choice([2, 2, 3]))]
    results = [reduce(draw.rng.choice(operands), axes) for reduce in reducers]
    draw.groups.append(results)
    if draw._chance(0.3):
        for result in results[1:]:
            f.output(result)
        return results[0]
    total = sum(results[1:], results[0])
    return x - wb.broadcast(total, [at in axes for at in range(len(x.shape))]) if draw._chance(0.5) else total


class DrawWithGroups(Draw):
    """Reductions that are grouped before the schedule, and `Group` axes that are set before inlining."""

    def __init__(self, rng):
        self.groups = []
        super().__init__(rng, OPS | {f"several reductions #{k}": _several_reductions for k in range(30)})

    def _schedule(self):
        for group in self.groups:
            if self._chance(0.8):
                self._attempt("grouped reductions", self.fusion.group_reductions, group)
        super()._schedule()

    def _place(self, reference, any_tensor):
        for tensor in self.fusion.tensors:
            loops = tensor._ir.domain(tensor._ir.loop)
            if any(axis.is_reduction and axis.parallel.is_launch for axis in loops) and self._chance(0.5):
                free = [at for at in range(_rank(tensor)) if _kinds(tensor)[at] == "iteration"]
                for at in [at for at in free if loops[at].parallel == "Serial"][-1:]:
                    self._attempt("Group", tensor.parallelize, at, "Group")
        super()._place(reference, any_tensor)
