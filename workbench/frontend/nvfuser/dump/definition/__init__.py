"""From the statements of a dump to the steps that define its tensors."""
