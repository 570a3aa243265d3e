"""The CPU's list of passes, which follows `CPU_PASSES` in `lower/pipeline.py`."""

from workbench.backends.cpu.passes import canonicalize
from workbench.backends.cpu.passes.fuse_loops import fuse_loops
from workbench.backends.cpu.passes.loop_versioning import version_tile_loops
from workbench.backends.cpu.passes.thread_loops import add_thread_loops
from workbench.backends.cpu.passes.vectorize import choose_lanes
from workbench.lower.kernel_ir import Body, Kernel


def block_body(kernel: Kernel, register_lanes: int) -> Body:
    """What a core runs for one block of the kernel, given how many float32s a vector register holds.

    >>> print_nest(block_body(parse_kernel('''
    ... tx in range(16)
    ... t = local float32[1]
    ... t[0] = x[tx]
    ... y[tx] = exp(t[0])'''), register_lanes=8))
    for tx.lane in range(16):  # Vectorize
      t = local float32[16]
      t[tx.lane] = x[tx.lane]
      y[tx.lane] = exp(t[tx.lane])
    """
    body = canonicalize.strip_gpu_constructs(kernel.body)
    body = canonicalize.remove_idle_iterations(body)
    body = canonicalize.retype_buffers(body, kernel.launch.threads)
    layout = choose_lanes(body, kernel.launch.thread_vars, register_lanes)
    body = fuse_loops(body, layout.may_be_lanes)
    body = add_thread_loops(body, kernel.launch, layout)  # with `vectorize_loops`, if threads are not lanes
    return version_tile_loops(body)
