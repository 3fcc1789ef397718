"""Runs StableHLO text on jaxlib's CPU client."""

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options
from jax.extend.mlir import ir, passmanager, refine_polymorphic_shapes
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters.mlir import make_ir_context

from trivet.export.stablehlo.syntax import tensor_type

stablehlo.register_stablehlo_passes()


def run(text, *arrays):
    client = get_backend("cpu")
    executable = client.compile_and_load(text, client.devices()[:1], get_compile_options(1, 1))
    with jax.enable_x64():
        return list(map(np.asarray, executable.execute(list(map(jax.device_put, arrays)))))


def refined(text, *arrays):
    """A module with dynamic axes, for the shapes of these arrays."""
    types = ",".join(tensor_type(x.dtype, x.shape) for x in arrays)
    with make_ir_context():
        module = ir.Module.parse(text)
        pipeline = f"builtin.module(stablehlo-refine-arguments{{types='{types}'}})"
        passmanager.PassManager.parse(pipeline).run(module.operation)
        return refine_polymorphic_shapes(str(module).encode())
