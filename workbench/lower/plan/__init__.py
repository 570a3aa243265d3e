"""What is decided before any statement is written: loops, indices, thread predicates and buffers."""
