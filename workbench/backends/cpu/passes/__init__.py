"""The passes from what one GPU thread runs to what a CPU core runs for a whole block."""
