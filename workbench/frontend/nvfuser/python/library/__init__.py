"""The methods of a FusionDefinition and of its tensors, each as the steps that it takes."""

from workbench.frontend.nvfuser.python.library import inputs, ops, scheduling, views
from workbench.frontend.nvfuser.python.library.overloads import LIBRARY, call, not_modelled

__all__ = ["LIBRARY", "call", "inputs", "not_modelled", "ops", "scheduling", "views"]
