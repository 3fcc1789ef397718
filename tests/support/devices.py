"""Runs a sketched module on a device."""

from support import data
from support.oracles import assert_same_bits
from support.programs import plan
from trivet import passes
from trivet.ir.printer import format_module
from trivet.runtime.memory import Memory
from trivet.runtime.runner import Call
from trivet.targets import devices
from trivet.targets.gpu import engine


def on_device(module, target):
    """A function of the inputs. Their axes may be formulas, so the guards are not checked."""
    device = devices.named(target)
    running = engine.Engine(
        engine.lay_out(passes.run(module, "simplified", "fused"), device.isa), device, None
    )

    def run(inputs):
        shapes = {p.name: x.shape for p, x in zip(module.parameters, inputs, strict=True)}
        return running.run(Call(shapes, {}, (), Memory(0, 0, 0, exact=False)), inputs)

    return run


def assert_generic_bits(sketch, module, target):
    run, baseline = on_device(module, target), plan(module)
    for fill in (data.ordinary, data.special):
        inputs = sketch.call(fill).inputs
        assert_same_bits(run(inputs), baseline.run(inputs), format_module(module))
