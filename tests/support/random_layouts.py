"""Random schedules that also set allocation and loop domains by hand, swizzle, and use the tools for RoPE."""

import workbench as wb
from support.random_fusions import Draw

SWIZZLES = ["XOR", "XOR", "CyclicShift", "ZShape"]


class LayoutDraw(Draw):
    def _by_hand(self, tensor, start, resizes):
        """A domain that a few transforms make of `start`."""
        rng, ids = self.rng, list(start)
        for _ in range(rng.randint(1, 4) if ids else 0):
            rng.shuffle(ids) if self._chance(0.4) else None
            at, kind = rng.randrange(len(ids)), rng.random()
            old = ids[at : at + (1 if kind < 0.55 else 2)]
            if kind < 0.45:
                factor = rng.choice([1, 2, 2, 3, 4, 4, 8])
                new = self._attempt("split_id", tensor.split_id, *old, factor, self._chance(0.8))
            elif kind < 0.55:
                new = self._attempt("resize_id", tensor.resize_id, *old, *rng.choices(resizes, k=2))
            elif len(old) < 2:
                continue
            elif kind < 0.75:
                new = self._attempt("merge_ids", tensor.merge_ids, *old)
            else:
                new = self._swizzled(tensor, *old)
            if new is not None:
                ids[at : at + len(old)] = new if isinstance(new, tuple) else [new]
        return ids

    def _swizzled(self, tensor, x, y):
        n = self.rng.choice([2, 4])
        (x_outer, x), (y_outer, y) = tensor.split_id(x, n), tensor.split_id(y, n)
        made = self._attempt("swizzle_ids", tensor.swizzle_ids, x, y, self.rng.choice(SWIZZLES))
        return x_outer, y_outer, *(made or (x, y))

    def _lay_out(self, tensor):
        kind = self.rng.random()
        if kind < 0.15:
            self._attempt("allocation from loops", tensor.build_allocation_from_loops)
            return
        start = (
            tensor.loop_domain if kind < 0.6 else tensor.logical_domain if kind < 0.9 else tensor.root_domain
        )
        kept = self.rng.randint(0, len(start)) if kind < 0.6 else 0
        ids = [*start[:kept], *self._by_hand(tensor, start[kept:], [0, 0, 1, 2])]
        role = (
            "input"
            if tensor in self.fusion.inputs
            else "output"
            if tensor in self.fusion.outputs
            else "inner"
        )
        self._attempt(f"{role} allocation", tensor.set_allocation_domain, ids)

    def _transform(self, tensor):
        super()._transform(tensor)
        rng, rank = self.rng, len(tensor.loop_domain)
        if rank > 1 and self._chance(0.4):
            x, y, n = *sorted(rng.sample(range(rank), 2)), rng.choice([2, 4])
            self._attempt("split", tensor.split, y, n)
            self._attempt("split", tensor.split, x, n)
            pair, mode = (
                rng.sample([x + 1, min(y + 2, len(tensor.loop_domain) - 1)], 2),
                rng.choice(["loop", "data"]),
            )
            self._attempt(f"{mode} swizzle", tensor.swizzle, *pair, rng.choice(SWIZZLES), mode=mode)
        elif self._chance(0.15):
            ids = self._by_hand(tensor, rng.choice([tensor.loop_domain, tensor.root_domain]), [-1, 0, 1, 2])
            self._map_some(tensor, ids)
            self._attempt("set_loop_domain", tensor.set_loop_domain, ids)

    def _map_some(self, tensor, ids):
        """Map to any axis of the right extent, whether or not the two have the same index."""
        others = [x for each in self.fusion.tensors for x in (*each.loop_domain, *each.root_domain)]
        if others and self._chance(0.3):
            ids.insert(0, tensor.clone_id(self.rng.choice(others)))
        for axis in ids:
            alike = [x for x in others if str(x.extent) == str(axis.extent)]
            if alike and self._chance(0.6):
                self._attempt("map_ids", tensor.map_ids, axis, self.rng.choice(alike))

    def _schedule_together(self, tensors):
        """One `AbstractTensor` for tensors with as many loops, whether or not those correspond."""
        rng, both = self.rng, wb.AbstractTensor(*(tensor.loop_domain for tensor in tensors))
        for _ in range(rng.randint(1, 3)):
            axis = rng.randrange(len(both.rows[0]))
            if self._chance(0.5):
                self._attempt("AbstractTensor", both.split, axis, rng.choice([2, 3, 4]))
            else:
                self._attempt("AbstractTensor", both.merge, axis, rng.randrange(len(both.rows[0])))
        self._attempt("AbstractTensor", both.parallelize, -1, rng.choice(["TIDx", "BIDx", "Serial"]))
        for tensor, row in zip(tensors, both.rows, strict=True):
            self._attempt("set_loop_domain", tensor.set_loop_domain, row)

    def _schedule(self):
        rng, f = self.rng, self.fusion
        if self._chance(0.15):
            super()._transform(f.outputs[0])
            if self._chance(0.4):
                self._lay_out(f.outputs[0])
            self._attempt("commit", f.outputs[0].commit_leaf_to_logical)
        if self._chance(0.3):
            self._lay_out(rng.choice(f.tensors))
        if self._chance(0.3):
            self._attempt("cancel_reshapes", f.inputs[0].cancel_reshapes, self._chance(0.2))
        for tensor in f.tensors if self._chance(0.5) else ():
            if tensor.definition and tensor.definition.name in ("slice", "pad"):
                self._attempt("propagate_resize_to_inputs", tensor.propagate_resize_to_inputs)
        if self._chance(0.1):
            made = rng.choice(f.tensors).loop_domain[-1:]
            self._attempt("schedule_loop_domains_by", f.schedule_loop_domains_by, f.tensors, made)
        if self._chance(0.1) and (rank := len(f.outputs[0].loop_domain)):
            self._schedule_together([tensor for tensor in f.tensors if len(tensor.loop_domain) == rank])
        super()._schedule()

    def _place(self, reference, any_tensor):
        f = self.fusion
        if self._chance(0.3):
            options = {"update_only": self._chance(0.5)}
            self._attempt("loops like", f.schedule_loop_domains_like, f.tensors, reference, **options)
        for _ in range(self.rng.randint(0, 2)):
            self._lay_out(tensor := any_tensor() if self._chance(0.8) else self.rng.choice(f.tensors))
            if self._chance(0.6):
                self._attempt("shared memory", tensor.set_memory, "shared")
        super()._place(reference, any_tensor)
