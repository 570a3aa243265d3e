"""TensorIR: modules of functions, and `tir.Schedule`."""
