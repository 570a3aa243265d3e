"""From the loops of a block to LLVM IR."""
