"""Run a model once, and print each output's type and hash."""

from __future__ import annotations

import hashlib
from argparse import ArgumentParser, Namespace
from typing import Any

import numpy as np

from trivet import Model
from trivet.api.settings import Settings
from trivet.api.source import Source
from trivet.api.supply import Supply
from trivet.cli import arrays, feeds, options, terminal
from trivet.runtime.executable import Signature


def configure(parser: ArgumentParser) -> None:
    options.add_model(parser)
    options.add_inputs(parser)
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="save the outputs here")
    options.add_timeout(parser)
    options.add_settings(parser)


def execute(args: Namespace) -> int:
    settings, source = options.chosen_settings(args), options.chosen_model(args)
    model = _from_cache(source, settings) if args.input else None
    if model is not None:
        signature = Signature(tuple(model.inputs), tuple(model.outputs), tuple(model.defaults))
        inputs = arrays.read(args.input, signature)
    else:
        inputs = feeds.gather(args, source)
        with terminal.progress("compiling"):
            model = Model(source, settings)
    with terminal.progress("running"):
        outputs = model.run(inputs, timeout=args.timeout)
    if args.output is not None:
        arrays.write(args.output, outputs)
    described = [_describe(name, array) for name, array in outputs.items()]
    if args.json:
        terminal.show_json(
            {
                "fingerprint": model.fingerprint,
                "seeded": not args.input,
                "inputs": [_describe(name, array) for name, array in inputs.items()],
                "outputs": described,
            }
        )
    else:
        rows = [(y["name"], y["dtype"], str(y["shape"]), y["sha256"][:16]) for y in described]
        terminal.show(terminal.table([("output", "dtype", "shape", "sha256"), *rows]))
    return 0


def _from_cache(source: Source, settings: Settings) -> Model | None:
    """A model that is there needs no compiler, even to tell what its inputs are."""
    return Model(source, settings) if Supply(source, settings).find(None) else None


def _describe(name: str, item: Any) -> dict[str, Any]:
    """A container goes by its kind and its length."""
    if isinstance(item, np.ndarray):
        dtype = "str" if item.dtype.kind in "OSU" else str(item.dtype)
    else:
        dtype = "none" if item is None else "sequence" if isinstance(item, list) else "map"
    hasher = hashlib.sha256()
    for _, array in arrays.flattened(name, item):
        hasher.update(array.tobytes())
    shape = list(arrays.shape_of(item))
    return {"name": name, "dtype": dtype, "shape": shape, "sha256": hasher.hexdigest()}
