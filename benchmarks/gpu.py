"""Times MiniLM and ResNet-50 on CUDA beside PyTorch in f32, and compares their bits with the CPU's.

    python -m benchmarks.gpu [ZOO] [--batch N]

Each call takes its inputs from host memory and leaves its outputs there. PyTorch runs the same
architectures from `transformers`, with random weights and TF32 off: eagerly, and as a CUDA graph.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import trivet
from benchmarks import models
from benchmarks.report import digits, header, row

_ROUNDS, _CALLS = 10, 20
Feeds = Mapping[str, Any]


def _minilm() -> Callable[..., Any]:
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    net = transformers.BertModel(config, add_pooling_layer=False).eval().cuda()

    def forward(input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        # The model's own way to make a mask asks the host, which a graph cannot.
        mask = (1.0 - attention_mask[:, None, None, :]) * torch.finfo(torch.float32).min
        embedded = net.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
        return net.encoder(embedded, attention_mask=mask)[0]

    return forward


def _resnet50() -> Callable[..., Any]:
    config = transformers.ResNetConfig(num_labels=1000)
    net = transformers.ResNetForImageClassification(config).eval().cuda()
    for layer in net.modules():  # as the exporter does
        if hasattr(layer, "normalization"):
            layer.convolution = torch.nn.utils.fuse_conv_bn_eval(
                layer.convolution, layer.normalization
            )
            layer.normalization = torch.nn.Identity()
    return lambda pixels: net(pixels).logits


NETWORKS = {"minilm": _minilm, "minilm_short": _minilm, "resnet50": _resnet50}


def _eager(net: Callable[..., Any], feeds: Feeds) -> Any:
    return net(**{name: torch.from_numpy(x).cuda() for name, x in feeds.items()}).cpu().numpy()


def _graphed(net: Callable[..., Any], feeds: Feeds) -> Callable[[], Any]:
    inputs = {name: torch.from_numpy(x).cuda() for name, x in feeds.items()}
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = net(**inputs)

    def replay() -> Any:
        for name, x in feeds.items():
            inputs[name].copy_(torch.from_numpy(x))
        graph.replay()
        return output.cpu().numpy()

    return replay


def _race(*calls: Callable[[], Any]) -> list[float]:
    """Median milliseconds. The calls take turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            for _ in range(_CALLS):
                began = time.perf_counter()
                call()
                taken.append(1e3 * (time.perf_counter() - began))
    return list(map(statistics.median, times))


@torch.inference_mode()
def _measure(case: models.Case, batches: list[int]) -> None:
    gpu, cpu = (trivet.load(case.path, target=target) for target in ("cuda", "cpu"))
    net = NETWORKS[case.name]()
    for batch in batches:
        feeds = {name: np.concatenate([x] * batch) for name, x in case.feeds().items()}
        pairs = zip(gpu.run(feeds).values(), cpu.run(feeds).values(), strict=True)
        same = all(a.tobytes() == b.tobytes() for a, b in pairs)
        eager = partial(_eager, net, feeds)
        for _ in range(3):  # cuDNN tries its algorithms
            eager()
        ours, *theirs = _race(partial(gpu.run, feeds), eager, _graphed(net, feeds))
        cells = (f"{digits(taken)} ({taken / ours:.2f})" for taken in theirs)
        print(row(case.name, batch, digits(ours), *cells, "yes" if same else "NO"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("zoo", nargs="?", type=Path, default=Path(__file__).parent / "built/zoo")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16], metavar="N")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print(
        header("Model", "Batch", "trivet ms", "Eager ms (speed)", "Graph ms (speed)", "CPU's bits")
    )
    for name in NETWORKS:
        if not (args.zoo / name / "inputs.npz").exists():
            models.build(args.zoo / name, models.ZOO[name])
        _measure(models.Case(args.zoo / name), args.batch)


if __name__ == "__main__":
    main()
