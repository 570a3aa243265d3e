"""The passes from a loop nest to kernels, each from kernel IR to kernel IR."""
