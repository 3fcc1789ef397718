"""NVIDIA's GPUs: PTX from LLVM, launched through the driver's own API, with no toolkit."""

from trivet.kir.limits import Limits

LIMITS = Limits("cuda", lanes=1024, shared_bytes=48 << 10, local_bytes=256 << 10, buffers=256)
"""What every GPU allows. A lane has 512 KiB in all, and a kernel 4 KiB of parameters."""
