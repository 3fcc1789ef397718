"""What sentence-transformers' files say is done before an encoder and after it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from trivet.errors import InputError, ModelError, ResourceError, UnsupportedError
from trivet.frontends.checkpoints import opened
from trivet.frontends.checkpoints.places import Place, located
from trivet.frontends.families import heads
from trivet.frontends.families.config import Config
from trivet.frontends.files import HUB

MODULES = "modules.json"
_KNOWN = "Transformer", "Pooling", "Dense", "LayerNorm", "Normalize", "Dropout"
_SETTINGS = "bert", "roberta", "distilbert", "camembert", "xlm-roberta"
_UNUSED = "processing_kwargs", "model_args", "model_kwargs", "config_args", "config_kwargs"
_OLD_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
VECTOR = "sentence_embedding"


def config_in(place: Place, file: str = "config.json") -> Config:
    return Config(place.name_of(file), place.record(file) or {})


class Recipe:
    """With no modules.json, it is an encoder and then the mean of its tokens."""

    def __init__(self, place: Place) -> None:
        self.place, self.is_given = place, place.has(MODULES)
        listed = _modules(place) if self.is_given else [("Transformer", place)]
        self.home = listed[0][1]
        """Where the encoder and its tokenizer are."""
        self._modules = [(kind, at) for kind, at in listed[1:] if kind != "Dropout"]
        self.general = config_in(place, "config_sentence_transformers.json")
        files = [f"sentence_{name}_config.json" for name in _SETTINGS]
        self.settings = config_in(self.home, next(filter(self.home.has, files), files[0]))
        self.pools = bool(self._modules)
        self.pooling = config_in(self._modules[0][1]) if self.pools else Config(place.name, {})

    @classmethod
    def of_the_original(cls, place: Place) -> Recipe | None:
        """An export on the hub often leaves these files to the model that its config names."""
        name = config_in(place).values.get("_name_or_path")
        if not (place.on_hub and isinstance(name, str) and name.strip("/").count("/") == 1):
            return None
        lack = f"{place.name} leaves its pooling to {name!r}, from which it was exported"
        try:
            original = located(HUB + name)
        except ModelError:
            warnings.warn(f"{lack}, and the hub lacks that. It gets the mean.", stacklevel=2)
            return None
        except ResourceError:
            raise ResourceError(
                f"{lack}, and the hub could not be reached.\n"
                f"Fix: load it once with the network, or give the pooling yourself."
            ) from None
        return cls(original) if original.has(MODULES) else None

    @property
    def scores(self) -> bool:
        """Whether it is a cross-encoder."""
        if self.general.has("model_type") or self.pools:
            return self.general.values.get("model_type") == "CrossEncoder"
        names = config_in(self.home).items("architectures", lambda x: type(x) is str, "names")
        return any(name.endswith("ForSequenceClassification") for name in names)

    @property
    def normalizes(self) -> bool:
        return self.pools and self._modules[-1][0] == "Normalize"

    @property
    def pools_prompts(self) -> bool:
        return self.pooling.flag("include_prompt", True)

    def check(self, scores: bool) -> None:
        """Refuses what would change the results, and is not implemented."""
        settings, classifies = self.settings, scores and not self.pools
        task = "sequence-classification" if classifies else "feature-extraction"
        self.general.expect(model_type="CrossEncoder" if scores else "SentenceTransformer")
        settings.expect(transformer_task=task, tokenizer_args={}, processor_kwargs={})
        settings.expect(**{key: {} for key in _UNUSED}, tokenizer_name_or_path=None)
        settings.expect(query_length=None, document_length=None, query_expansion=None)
        output = "logits" if classifies else "last_hidden_state"
        settings.expect(
            modality_config={"text": {"method": "forward", "method_output_name": output}}
        )

    def prompts(self) -> dict[str, str]:
        given = self.general.section("prompts")
        if wrong := [x for x in given.values if not isinstance(given.values[x], str | None)]:
            raise given.invalid(wrong[0], "a text")
        return {"query": "", "document": ""} | {x: text or "" for x, text in given.values.items()}

    def default_prompt(self) -> str:
        if not self.general.has("default_prompt_name"):
            return ""
        return self.general.choice("default_prompt_name", self.prompts(), "prompts")

    def poolings(self, width: int) -> tuple[str, ...]:
        config = self.pooling
        for key in "word_embedding_dimension", "embedding_dimension":
            if config.count(key, width) != width:
                raise config.invalid(key, f"the encoder's width, which is {width}")
        if not config.has("pooling_mode"):
            old = {x.removeprefix("pooling_mode_"): x for x in config.values if "_mode_" in x}
            for name in old.keys() - _OLD_POOLINGS.keys():
                config.expect(**{old[name]: False})
            chosen = [new for x, new in _OLD_POOLINGS.items() if x in old and config.flag(old[x])]
            return tuple(chosen) or ("mean",)
        modes = config.values["pooling_mode"]
        modes = modes if isinstance(modes, list) and modes else [modes]
        if not all(isinstance(mode, str) and mode in heads.POOLINGS for mode in modes):
            raise config.unsupported("pooling_mode", f"it knows {', '.join(heads.POOLINGS)}")
        return tuple(modes)

    def layers(self) -> tuple[heads.Layer, ...]:
        """Those after the pooling, but for a last `Normalize`."""
        layers = [_layer(kind, place) for kind, place in self._modules[1:]]
        return tuple(layers[: len(layers) - self.normalizes])

    def activation(self, config: Config, labels: int) -> str:
        """Of a cross-encoder's scores."""
        for found, key in (
            (self.general, "activation_fn"),
            (config.section("sentence_transformers"), "activation_fn"),
            (config, "sbert_ce_default_activation_function"),
        ):
            if found.has(key):
                return _activation(found, key)
        return "Sigmoid" if labels == 1 else "Identity"


def checked_pooling(name: object) -> tuple[str, ...]:
    if not isinstance(name, str) or name not in heads.POOLINGS:
        raise InputError(f"pooling is {name!r}.\nFix: use one of {', '.join(heads.POOLINGS)}.")
    return (name,)


def _modules(place: Place) -> list[tuple[str, Place]]:
    entries, name = place.json(MODULES), place.name_of(MODULES)
    if not (entries and isinstance(entries, list) and all(map(_is_module, entries))):
        raise ModelError(
            f"{name} is not a list of modules, each with a type and a path.\n"
            f"Fix: correct it, or get it again."
        )
    types = [entry["type"] for entry in entries]
    kinds = [x.rpartition(".")[2] if x.startswith("sentence_transformers.") else x for x in types]
    if unknown := [x for x, kind in zip(types, kinds, strict=True) if kind not in _KNOWN]:
        raise _unsupported(name, "has", unknown, f"knows {', '.join(_KNOWN)}")
    if kinds[:2] != [*_KNOWN[: min(len(kinds), 2)]] or {*kinds[2:]} & {*_KNOWN[:2]}:
        raise _unsupported(name, "has the order", kinds, "needs one Transformer, then one Pooling")
    listed = [(kind, place.within(x["path"])) for kind, x in zip(kinds, entries, strict=True)]
    for (kind, folder), entry in zip(listed, entries, strict=True):
        if kind == "Pooling" and not folder.has("config.json"):
            raise place.lack(f"{entry['path']}/config.json", "get the model's folders too")
    return listed


def _is_module(entry: object) -> bool:
    return isinstance(entry, dict) and all(type(entry.get(x)) is str for x in ("type", "path"))


def _unsupported(name: str, verb: str, found: Iterable[str], known: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} {verb} {', '.join(map(repr, found))}, and trivet {known}.\nFix: use another model."
    )


def _layer(kind: str, place: Place) -> heads.Layer:
    config = config_in(place)
    config.expect(module_input_name=VECTOR)
    if config.values.get("module_output_name") != "scores":
        config.expect(module_output_name=VECTOR)
    if kind == "Normalize":
        return heads.Normalize()
    if kind == "LayerNorm":
        return heads.LayerNorm(opened(place))
    checkpoint, key = opened(place), "activation_function"
    activation = _activation(config, key) if config.has(key) else "Tanh"
    bias, residual = config.flag("bias", True), config.flag("use_residual")
    return heads.Dense(checkpoint, config.count("out_features"), bias, activation, residual)


def _activation(config: Config, key: str) -> str:
    """The config has the path of a Python class, which is only ever compared."""
    module, _, name = str(config.values[key]).rpartition(".")
    if not module.startswith("torch.nn") or name not in heads.TORCH_ACTIVATIONS:
        raise config.unsupported(key, f"it knows torch.nn's {', '.join(heads.TORCH_ACTIVATIONS)}")
    return name
