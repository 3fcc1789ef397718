"""WebGPU: kernels as WGSL, run through `wgpu` on Vulkan, Metal or DirectX."""

from trivet.kir.limits import Limits

LIMITS = Limits(
    "webgpu",
    lanes=256,
    shared_bytes=16 << 10,
    local_bytes=8 << 10,
    buffer_bytes=128 << 20,
    vectors=False,
)
"""What every adapter gives, but for f64, which only some have. A device may give more."""
