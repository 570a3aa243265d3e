"""Writing the statements of a plan, with a proof for each read and the syncs that it needs."""
