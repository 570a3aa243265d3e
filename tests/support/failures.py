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
