"""From a state to kernel IR: loops, buffers, indices, predicates and syncs."""
