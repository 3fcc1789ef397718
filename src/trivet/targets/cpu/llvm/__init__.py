"""From kernel IR to a CPU's machine code, through LLVM."""
