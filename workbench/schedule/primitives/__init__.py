"""The steps that declare tensors, or change one thing about a tensor's schedule."""
