"""`trivet.InferenceSession`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from trivet.api.dropin import exceptions, metadata
from trivet.api.dropin.binding import IOBinding
from trivet.api.dropin.metadata import ModelMetadata, NodeArg
from trivet.api.dropin.options import RunOptions, SessionOptions
from trivet.api.dropin.values import OrtValue
from trivet.api.loading import frontend
from trivet.api.model import Model
from trivet.api.settings import settings
from trivet.errors import Error
from trivet.runtime.executable import TensorSpec

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class InferenceSession:
    """A model with ONNX Runtime's calling convention. Many threads may use one at the same time.

    Its errors are trivet's, and are also of the classes that ONNX Runtime would raise.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        compile: bool = True,
        level: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"a model is a path or bytes, not a {type(path_or_bytes).__name__}")
        _warn_of_others(providers)
        in_memory = isinstance(path_or_bytes, bytes)
        self._model_path = None if in_memory else os.fspath(path_or_bytes)
        self._sess_options = options = sess_options or SessionOptions()
        try:
            threads = max(options.intra_op_num_threads, 0) or None
            chosen = settings("cpu", None, threads, None, compile)
            self._source = source = frontend(path_or_bytes, level)
            self._model = model = Model(source, chosen)
        except Error as error:
            raise exceptions.translated(error) from None
        self._description = described = source.description
        defaults = model.defaults
        # Options that ONNX Runtime itself made will do, but they do not tell of their axes.
        sizes = getattr(options, "axis_sizes", {})
        self._inputs = [metadata.input_arg(spec, described, sizes) for spec in model.inputs]
        self._defaults = [metadata.input_arg(spec, described, sizes) for spec in defaults]
        self._outputs = [metadata.output_arg(spec, described, sizes) for spec in model.outputs]
        self._numeric = {x.name: x for x in model.inputs + defaults if x.is_numeric}
        self._required = {spec.name for spec in model.inputs if not spec.optional}
        self._scalars = {name for name, spec in self._numeric.items() if spec.shape == ()}

    @property
    def _model_bytes(self) -> bytes | None:
        main = self._source.files.main
        return main.read(0, main.size).tobytes() if self._model_path is None else None

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs in the order that they are asked for. None or [] asks for them all."""
        if isinstance(output_names, str):
            raise TypeError(f"outputs are asked for in a list, such as [{output_names!r}]")
        if run_options is not None and run_options.terminate:
            raise exceptions.Stopped(
                "the call was not made, since its options have terminate set.\nFix: clear it."
            )
        names = [] if output_names is None else list(output_names)
        feeds = input_feed
        for name, given in input_feed.items():
            if type(given) is not np.ndarray or (given.ndim and name in self._scalars):
                feeds = {x: _converted(self._numeric.get(x), item) for x, item in feeds.items()}
                break
        try:
            results = self._model.run(feeds, names or None)
        except Error as error:
            if self._required - feeds.keys():
                raise exceptions.MissingInput(str(error)) from None
            raise exceptions.translated(error) from None
        return [results[name] for name in names] if names else [*results.values()]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread makes the call, and then `callback(results, user_data, error or "")`."""
        feeds = dict(input_feed)

        def call() -> None:
            try:
                results, failure = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # whoever waits for the callback must always get it
                results, failure = [], str(error) or type(error).__name__
            callback(results, user_data, failure)

        threading.Thread(target=call, name="trivet.run_async").start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding.run_on(self, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return metadata.model_metadata(self._description)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _warn_of_others(providers)

    def enable_fallback(self) -> None:
        """With one provider, there is nothing to fall back from."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        """The name of the profile's file, which is empty since none is written."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        return 0


def _converted(spec: TensorSpec | None, given: Any) -> Any:
    """ONNX Runtime casts what is in a list, and does not hold a scalar input to its rank."""
    if isinstance(given, OrtValue):
        given = given.item
    if spec is None:
        return given
    if isinstance(given, list):
        with suppress(ValueError, TypeError, OverflowError):  # the model will say what is wrong
            given = np.array(given, spec.dtype)
    single = spec.shape == () and isinstance(given, np.ndarray) and given.size == 1
    return given.reshape(()) if single else given


def _warn_of_others(providers: Providers | None) -> None:
    for provider in [providers] if isinstance(providers, str) else providers or ():
        if (name := provider if isinstance(provider, str) else provider[0]) != CPU:
            warnings.warn(f"trivet has no {name}, and will use its {CPU}.", stacklevel=3)
