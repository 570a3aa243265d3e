"""No module imports itself by way of others, not even inside a function or under TYPE_CHECKING."""

from graphlib import TopologicalSorter

import grimp

# For a module, the prefix of those of its imports that do not count.
ALLOWED = {
    "workbench.api.fusion": "workbench_widgets",  # `f.explore()` loads the UI when it is called
    # An interpreter names the type of its dialect, whose default hooks call back into it.
    "workbench.frontend.interp.cpp.interpreter": "workbench.frontend.interp.cpp.dialect",
    "workbench.frontend.interp.python.interpreter": "workbench.frontend.interp.python.dialect",
}


def test_there_are_no_import_cycles():
    graph = grimp.build_graph("workbench", "workbench_widgets", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    for module, prefix in ALLOWED.items():
        imports[module] = {name for name in imports[module] if not name.startswith(prefix)}
    TopologicalSorter(imports).prepare()  # its CycleError lists the modules of a cycle
