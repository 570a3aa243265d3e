"""The steps that add or remove tensors: caches, rfactor and compute_inline."""
