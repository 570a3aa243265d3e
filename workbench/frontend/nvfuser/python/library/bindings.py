"""The calls that do just what one in C++ does, as nvFuser's own bindings list them.

A row has the names in Python (`sched.x` is also the method `x` of a tensor), the name in the C++ reader's
library, and Python's keywords.
"""

from __future__ import annotations

from workbench.frontend.interp.binder import Overload
from workbench.frontend.nvfuser.cpp.library import FUNCTIONS, METHODS
from workbench.frontend.nvfuser.python.library.overloads import LIBRARY

_ROWS = (
    ("ops.set ops.segment_set", "set", "arg"),
    ("ops.add_alpha", "add_alpha", "x y alpha"),
    ("ops.sub_alpha", "sub_alpha", "x y alpha"),
    ("ops.addcmul", "addcmul", "x y z scale"),
    ("ops.shape ops.tensor_sizes Tensor.shape", "shape", "arg"),
    ("sched.merge", "merge", "arg dim axis_i"),
    ("sched.rfactor sched.reduction_factor", "rFactor", "arg dims"),
    ("sched.cache_after", "cacheAfter", "arg op_type cache_op propagate_allocation_domain"),
    ("sched.cache_before", "cacheBefore", "arg op_type"),
    ("sched.cache_fork", "cacheFork", "arg"),
    ("IterDomain.parallelize", "parallelize", "arg parallel_type"),
    (
        "sched.parallelize_like",
        "parallelizeAllLike",
        "arg pos selected_tensors selected_parallel_types propagate_padding",
    ),
    ("Tensor.axis", "axis", "arg index"),
    ("Tensor.get_root_domain", "getMaybeRootDomain", "arg"),
    ("Tensor.get_logical_domain", "getLogicalDomain", "arg"),
    ("Tensor.get_loop_domain", "getLoopDomain", "arg"),
    ("IterDomain.extent", "extent", "arg"),
    ("IterDomain.is_reduction", "isReduction", "arg"),
    ("IterDomain.is_broadcast", "isBroadcast", "arg"),
    ("Tensor.definition IterDomain.definition", "definition", "arg"),
    ("IterDomain.uses", "uses", "arg"),
    ("Transform.input", "input", "arg index"),
    ("Transform.output", "output", "arg index"),
    ("Transform.outer", "outer", "arg"),
    ("Transform.inner", "inner", "arg"),
    ("ValGraph.disjoint_val_sets", "disjointValSets", "arg"),
    ("ValGraph.map_vals", "mapVals", "arg val0 val1"),
    ("Tensor.set_allocation_domain", "setAllocationDomain", "arg new_allocation_domain new_contiguity"),
)


def _bound(cpp_name: str, keywords: list[str]) -> list[Overload]:
    """Those of a C++ name's overloads that can be called with this many arguments."""
    found = []
    for overload in (*METHODS.overloads.get(cpp_name, ()), *FUNCTIONS.overloads.get(cpp_name, ())):
        parameters = overload.signature.parameters.values()
        if sum(each.default is each.empty for each in parameters) <= len(keywords) <= len(parameters):
            found.append(Overload(overload.function, keywords, cpp_name))
    return found


for _names, _cpp_name, _keywords in _ROWS:
    for _name in {*_names.split(), *_names.replace("sched.", "Tensor.").split()}:
        LIBRARY.overloads[_name] = _bound(_cpp_name, _keywords.split())
