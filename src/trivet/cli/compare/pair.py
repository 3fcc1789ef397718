"""Runs a model on trivet and on the engine that it is compared with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

import trivet
from trivet.api.settings import Settings
from trivet.api.source import Source
from trivet.cli.arrays import is_narrow
from trivet.cli.engines.process import Job, started
from trivet.frontends.onnx import excerpts

Values = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    folder: Path
    """Where the external data lies, and so where models are written."""
    settings: Settings
    peer: str
    timeout: float | None

    def outputs(
        self, model: ModelProto, feeds: Mapping[str, Any], rewrite: bool = True
    ) -> tuple[Values, Values]:
        """Ours and theirs. Theirs lack what the peer cannot hand to NumPy."""
        ours = self._trivet(model, feeds, self.settings)
        if self.peer == "reference":
            return ours, self._trivet(model, feeds, replace(self.settings, target="reference"))
        names = [
            y for y, x in ours.items() if not (isinstance(x, np.ndarray) and is_narrow(x.dtype))
        ]
        if not names:
            return ours, {}
        shown = (
            model if len(names) == len(model.graph.output) else excerpts.with_outputs(model, names)
        )
        job = Job(self._written(shown), dict(feeds), self.settings.threads, rewrite=rewrite)
        try:
            with started(self.peer, job) as engine:
                return ours, dict(zip(names, engine.outputs, strict=True))
        except trivet.Error as error:
            reason = str(error).partition("\n")[0].rstrip(".")
            raise trivet.ResourceError(
                f"{self.peer} could not run this model: {reason}.\nFix: use --against reference."
            ) from None

    def _trivet(self, model: ModelProto, feeds: Mapping[str, Any], settings: Settings) -> Values:
        loaded = trivet.Model(Source(self._written(model), folder=None), settings)
        return loaded.run(feeds, timeout=self.timeout)

    def _written(self, model: ModelProto) -> str:
        path = self.folder / "model.onnx"
        path.write_bytes(model.SerializeToString())
        return str(path)
