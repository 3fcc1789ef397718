"""From kernel IR to machine code. Nothing outside this package knows LLVM."""
