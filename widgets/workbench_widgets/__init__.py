"""The notebook UI: the workbench widget, and the `%%repro` cell magic."""

from workbench_widgets.bench import Workbench
from workbench_widgets.magic import load_ipython_extension

__all__ = ["Workbench", "load_ipython_extension"]
