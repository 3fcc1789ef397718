"""Where a model comes from. A source writes `model.onnx`, and any external data, into a folder."""

from __future__ import annotations

import shutil
import subprocess
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = Mapping[str, NDArray[Any]]
Source = Callable[[Path, Feeds], None]
"""Takes the path to write, and the model's inputs."""


def from_hub(repository: str, file: str) -> Source:
    def write(path: Path, feeds: Feeds) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(repository, file), path)

    return write


def from_wheel(requirement: str, pattern: str) -> Source:
    """A file in its makers' package, which is unpacked and never installed."""

    def write(path: Path, feeds: Feeds) -> None:
        with tempfile.TemporaryDirectory() as downloads:
            options = ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", downloads]
            pip = [sys.executable, "-m", "pip", "download", *options, requirement]
            subprocess.run(pip, check=True)
            (wheel,) = Path(downloads).iterdir()
            with zipfile.ZipFile(wheel) as files:
                found = [name for name in files.namelist() if PurePosixPath(name).match(pattern)]
                path.write_bytes(files.read(found[0]))

    return write


def from_transformers(
    repository: str, kind: str, *, output: str = "logits", free: int = 1, **fixed: object
) -> Source:
    """By PyTorch's default exporter, with the `free` leading axes of each input left free."""

    def write(path: Path, feeds: Feeds) -> None:
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.net = getattr(transformers, kind).from_pretrained(repository)

            def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
                names = ["pixel_values" if name == "pixels" else name for name in feeds]
                return self.net(**dict(zip(names, inputs, strict=True)), **fixed)[0]

        axes = dict.fromkeys(range(free), torch.export.Dim.DYNAMIC)
        torch.onnx.export(
            FirstOutput().eval(),
            tuple(torch.from_numpy(np.concatenate([x, x])) for x in feeds.values()),
            path,
            input_names=list(feeds),
            output_names=[output],
            dynamic_shapes=((axes,) * len(feeds),),
            verbose=False,
        )

    return write


def from_network(name: str) -> Source:
    """One of `networks`, by PyTorch's older exporter, which wrote most of the models in use."""

    def write(path: Path, feeds: Feeds) -> None:
        import torch

        from benchmarks.models import networks

        torch.manual_seed(0)
        network, example = getattr(networks, name)(), torch.from_numpy(feeds["x"])
        for layer in network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.momentum = 1.0
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            network.train()(example)  # sets the norms, so that no layer's values fade or explode
            torch.onnx.export(
                network.eval(),
                (example,),
                path,
                input_names=["x"],
                output_names=["y"],
                dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
                opset_version=17,
                dynamo=False,
            )

    return write


def quantized(source: Source, form: str) -> Source:
    """To unsigned activations and signed weights, in the form `QDQ` or `QOperator`."""

    def write(path: Path, feeds: Feeds) -> None:
        from onnxruntime import quantization

        batches = iter([dict(feeds)])

        class Calibration(quantization.CalibrationDataReader):
            def get_next(self) -> Feeds | None:
                return next(batches, None)

        with tempfile.TemporaryDirectory() as scratch:
            floats, prepared = Path(scratch, "floats.onnx"), Path(scratch, "prepared.onnx")
            source(floats, feeds)
            quantization.quant_pre_process(floats, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared,
                path,
                Calibration(),
                quant_format=quantization.QuantFormat[form],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )

    return write
