"""Random schedules with circular buffers, `cp.async` and TMA, legal or not."""

import workbench as wb
from support.random_fusions import Draw


class _WithBuffers(Draw):
    def _buffer(self, loads, warps=None):
        """Loads that share a loop need the same options, so they get them most of the time."""
        rng = self.rng
        stages = rng.choice([2, 2, 3, 4, 5])
        prefetch = rng.choice([-1, -1, rng.randrange(stages)])
        for load in loads:
            if self._chance(0.9):
                feature = "warp specialization" if warps else "circular buffer"
                own = stages + self._chance(0.03)
                self._attempt(feature, load.circular_buffer, own, prefetch, warp_specialized=warps)


class DrawWithCopies(_WithBuffers):
    """Any fusion under any schedule, whose inputs are loaded through shared memory or registers."""

    def _schedule(self):
        f, loads = self.fusion, []
        for source in f.inputs:
            load = self._attempt("caches", source.cache_after)
            if load is None:
                continue
            loads.append(load)
            if self._chance(0.7):
                load.set_memory("shared")
                if load.dtype in ("float32", "float64", "int32", "int64") and self._chance(0.7):
                    self._attempt("cp.async", load.set_op_type, "CpAsync")
                if self._chance(0.3) and (again := self._attempt("caches", load.cache_after)) is not None:
                    loads.append(again)
        super()._schedule()
        for load in loads:
            if self._chance(
                0.5
            ):  # so that it is often shallower than its consumers, and there is work inside
                self._attempt("uninline", load.uninline, min(self.rng.randint(1, 3), len(load.loop_domain)))
        self._buffer(loads)
        if self._chance(0.1):  # a later step may undo what a buffer needs
            self._parallelize(self.rng.choice([tensor for tensor in f.tensors if tensor not in f.inputs]))


class DrawWithTiles(_WithBuffers):
    """A tiled pointwise op or reduction, whose tiles come by TMA or in vectors, and may leave by TMA."""

    def _define(self):
        rng, f = self.rng, self.fusion
        self.dtype = rng.choice(["float32"] * 4 + ["float16", "float64", "int32"])
        shape = [rng.choice([3, 8, 20, 33]), rng.choice([8, 32, 40, 64, 72, 72, 96, 30])]
        order = [1, 0] if self._chance(0.05) else None
        sources = [f.input(f"x{k}", shape, self.dtype, order) for k in range(rng.choice([1, 1, 2]))]
        self.op_type = rng.choice(["CpAsyncBulkTensorTile"] * 4 + ["CpAsyncBulk", "CpAsync"])
        result = sources[0] * 2 + sources[-1]
        self.is_reduced = self._chance(0.3)
        f.output(wb.sum(result, [1]) if self.is_reduced else result)
        self.is_scheduled = False

    def _schedule(self):
        if self.is_scheduled:
            return
        self.is_scheduled, rng, f = True, self.rng, self.fusion
        self.features.add(self.op_type)
        loads = [source.cache_after(op_type=self.op_type).set_memory("shared") for source in f.inputs]
        is_run, is_vector = self.op_type == "CpAsyncBulk", self.op_type == "CpAsync"
        output, bulk = f.outputs[0], [] if is_vector else list(loads)
        if not (self.is_reduced or is_vector) and self._chance(0.4):
            self.features.add("TMA store")
            output.cache_before(op_type=self.op_type).set_memory("shared")
            bulk.append(output)
        rows, columns = 1 if is_run else rng.choice([1, 2, 4, 4, 8]), rng.choice([8, 8, 16, 32, 32, 32])
        output.tile([0, 1], [rows, columns])
        if not is_run and self._chance(0.15):
            self.features.add("strided tile")
            output.split(2, rng.choice([2, 3])).reorder({3: 2})
        output.propagate()
        outer = len(output.loop_domain) - 2
        for axis, parallel in enumerate(
            rng.sample(["BIDx", "BIDy", "TIDz", "Serial", "Serial", "Unroll"], outer)
        ):
            if self._chance(0.5) and not (self.is_reduced and axis == 1 and parallel.startswith("BID")):
                output.parallelize(axis, parallel)
        f.parallelize_like(output)
        types = rng.choice(
            [("TIDy", "TIDx")] * 3 + [("Serial", "TIDx"), ("TIDx", "Serial"), ("Serial", "Serial")]
        )
        for tensor in (tensor for tensor in f.tensors if tensor not in f.inputs):
            if tensor in bulk:
                tensor.parallelize(-2, "Serial" if is_run else "Bulk").parallelize(-1, "Bulk")
            elif tensor in loads:
                tensor.split(-1, 8 // tensor._ir.dtype.itemsize * rng.choice([1, 2])).parallelize(
                    -1, "Vectorize"
                )
                tensor.parallelize(-2, rng.choice(["TIDx", "Serial"]))
            else:
                tensor.parallelize(-2, types[0]).parallelize(-1, types[1])
        self._attempt("inline_all_at", f.inline_all_at, output, rng.choice([outer, outer, 2, 1, 0]), True)
        if self._chance(0.7):
            is_whole = rows * columns % 128 == 0 and types[0] == "TIDy"
            self._buffer(loads, "TIDy" if (is_whole and self._chance(0.7)) or self._chance(0.05) else None)


class DrawWithBoxes(Draw):
    """One TMA load or store under any splits, merges and Bulk axes. Most of them break one of TMA's rules."""

    def _define(self):
        rng, f = self.rng, self.fusion
        shape = [rng.choice([2, 4, 6, 8, 16]) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
        shape.append(rng.choice([8, 16, 32, 32, 40, 64, 30, 320]))
        f.output(wb.neg(f.input("x", shape, rng.choice(["float32", "float32", "float16", "float64"]))))
        self.is_scheduled = False

    def _schedule(self):
        if self.is_scheduled:
            return
        self.is_scheduled, rng, f = True, self.rng, self.fusion
        self.features.add("TMA box")
        [source], [output] = f.inputs, f.outputs
        op_type = "CpAsyncBulk" if self._chance(0.15) else "CpAsyncBulkTensorTile"
        if self._chance(0.7):
            copy = shared = source.cache_after(op_type=op_type)
        else:
            copy, shared = output, output.cache_before(op_type=op_type)
        shared.set_memory("shared")
        for _ in range(rng.randint(1, 4)):
            loops = len(copy.loop_domain)
            if loops > 1 and self._chance(0.3):
                copy.merge(rng.randrange(loops - 1))
            else:
                copy.split(rng.randrange(loops), rng.choice([2, 2, 3, 4, 4, 8, 8, 16, 32]))
        *outer, last = range(len(copy.loop_domain))
        bulk = [axis for axis in outer if self._chance(0.05 if op_type == "CpAsyncBulk" else 0.4)]
        bulk += [last] * self._chance(0.9)
        order = [axis for axis in (*outer, last) if axis not in bulk] + bulk
        copy.reorder({axis: place for place, axis in enumerate(order)}).propagate()
        coordinates = len(order) - len(bulk)
        for axis in range(coordinates, len(order)):
            copy.parallelize(axis, "Bulk")
        if coordinates and self._chance(0.5):
            copy.parallelize(0, "BIDx")
            f.parallelize_like(copy, types=["BIDx"])
        self._attempt("inline_at", shared.inline_at, coordinates if self._chance(0.8) else 0)
