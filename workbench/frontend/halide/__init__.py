"""Halide pipelines, in C++ or Python: one model of Halide under two front ends.

A front end follows the text and calls `library`, which adds the things of the `language` to the `model`.
Then `steps` infers bounds, defines the tensors and takes the directives.
"""
