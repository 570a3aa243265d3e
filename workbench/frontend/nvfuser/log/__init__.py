"""A whole log of nvFuser's, from any mix of `NVFUSER_DUMP` options, as one fusion with one timeline."""

from workbench.frontend.nvfuser.log.locating import Logs
from workbench.frontend.nvfuser.log.sections import may_hold_log

__all__ = ["Logs", "may_hold_log"]
