"""Loop promotion: the axis that gives a loop its extent, when a broadcast shares the loop with other axes."""
