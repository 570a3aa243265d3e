"""A whole log of nvFuser's, from any mix of `NVFUSER_DUMP` options, as one fusion with one timeline."""

from workbench.frontend.nvfuser.log.find import Logs

__all__ = ["Logs"]
