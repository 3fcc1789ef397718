"""From kernel IR to LLVM IR: all that the CPU and CUDA targets do alike."""
