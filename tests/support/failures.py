"""Logs of compilations that failed in nvFuser 0.2.36, or if they are named so in that of April 2025."""

import gzip

from support.paths import DATA


def failed_log(name):
    return gzip.decompress((DATA / "failed" / f"{name}.log.gz").read_bytes()).decode()


def errors_of(report):
    return [problem for problem in report.problems if problem.kind == "nvfuser-error"]


def named_by(fusion, problem):
    """The names of the tensors and of the axes that a problem highlights."""
    state = fusion._state
    return [state[id_].name for id_ in problem.tensors], [state.axes[id_].name for id_ in problem.axes]


SCRIPT = """\
def nvfuser_fusion(fd: FusionDefinition) -> None:
    T0 = fd.define_tensor(shape=[4, 8], contiguity=[True, True], dtype=DataType.Float)
    T1 = fd.ops.neg(T0)
    T2 = fd.ops.sum(T1, dims=[1])
    fd.add_output(T2)
"""

# The release of April 2025 leaves an `iota` uninlined, and then finds that threads share it.
TABLES = """\
def fusion(fd: FusionDefinition):
    zero, one = fd.define_scalar(0, dtype=DataType.Int), fd.define_scalar(1, dtype=DataType.Int)
    height, width = fd.define_scalar(64, dtype=DataType.Int), fd.define_scalar(75, dtype=DataType.Int)
    across = fd.ops.iota(width, zero, one, dtype=DataType.Int)
    down = fd.ops.iota(height, one, one, dtype=DataType.Int)

    def rows():
        return fd.ops.expand(fd.ops.broadcast(across, [True, False]), [height, width])

    def columns():
        return fd.ops.expand(fd.ops.broadcast(down, [False, True]), [height, width])

    fd.add_output(fd.ops.mul(rows(), columns()))
    fd.add_output(fd.ops.lt(fd.ops.add(rows(), columns()), width))
"""
