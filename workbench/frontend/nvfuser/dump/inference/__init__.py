"""The domains of the tensors whose transforms a dump does not list."""
