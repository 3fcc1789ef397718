"""Embeds a column of a large Parquet data set on a Ray cluster, with Ray Data.

Usage: python examples/embed_dataset.py INPUT OUTPUT [--ray ADDRESS] [--workers N] [--model SOURCE]

The data streams through the workers, so it need not fit in memory. Every node must see INPUT,
OUTPUT and the model at the same place. Rows keep their columns, but not their order. A row's vector
has the same bits whichever worker makes it, and in whichever batch, so a retry changes nothing.
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path

import pyarrow as pa

import trivet

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


class Embed:
    """Each of Ray Data's actors makes one, and so loads the model once."""

    def __init__(self, model: str, threads: int, column: str) -> None:
        self.embedder, self.column = trivet.Embedder(model, threads=threads), column

    def __call__(self, rows: pa.Table) -> pa.Table:
        """A null text is embedded as an empty one."""
        vectors = self.embedder.embed([text or "" for text in rows[self.column].to_pylist()])
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.embedder.width)
        return rows.append_column("embedding", column)


def anywhere(name: str) -> str:
    """Workers have another working directory."""
    return str(Path(name).absolute()) if Path(name).exists() else name


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed a Parquet data set with Ray Data.")
    parser.add_argument("input", type=anywhere, help="a file, a folder or a URI")
    parser.add_argument("output", help="a folder or a URI, which must not exist yet")
    parser.add_argument("--column", default="text")
    parser.add_argument("--model", type=anywhere, default=MODEL)
    parser.add_argument("--ray", default="auto", help="a cluster's address, or local to start one")
    parser.add_argument("--workers", type=int, help="by default, as many as leave a CPU for files")
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    args = parser.parse_args()
    output = args.output if "://" in args.output else str(Path(args.output).absolute())

    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init(args.ray)
    room = (int(ray.cluster_resources().get("CPU", 0)) - 1) // args.threads
    if not 1 <= (workers := args.workers or room) <= room:
        parser.error(f"beside a CPU to read and write, the cluster has room for {room} workers")
    rows = ray.data.read_parquet(args.input)
    if args.column not in rows.columns():
        parser.error(f"there is no column {args.column!r}, only {', '.join(rows.columns())}")
    rows.map_batches(
        Embed,
        fn_constructor_args=(args.model, args.threads, args.column),
        batch_format="pyarrow",
        batch_size=4096,  # the embedder sorts this many by length, and so pads little
        num_cpus=args.threads,
        compute=ray.data.ActorPoolStrategy(size=workers),
    ).write_parquet(output, mode=ray.data.SaveMode.ERROR)


if __name__ == "__main__":
    main()
