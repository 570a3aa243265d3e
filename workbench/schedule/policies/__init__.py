"""The steps that choose primitive steps for several tensors, such as propagation and inlining."""
