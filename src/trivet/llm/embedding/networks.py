"""Finds an encoder in either format, and tells how texts may share a call of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trivet.api.checkpoints import Role
from trivet.api.loading import frontend
from trivet.api.model import Model
from trivet.errors import InputError, ModelError, UnsupportedError
from trivet.frontends.checkpoints import opened
from trivet.frontends.checkpoints.places import Place
from trivet.frontends.families.encoders import ENCODERS, encoder
from trivet.llm.embedding import tokens
from trivet.llm.embedding.recipe import MODULES, config_in

if TYPE_CHECKING:
    from trivet.api.compiler import Frontend
    from trivet.api.settings import Settings
    from trivet.runtime.executable import TensorSpec

INPUTS = "input_ids", "attention_mask", "token_type_ids"
_NOT_STATES = "logits", "pooler_output", "start_logits", "end_logits"
_WEIGHTS = ".safetensors", ".gguf"


@dataclass(frozen=True)
class Network:
    frontend: Frontend
    model: Model
    context: int | None
    """The most tokens that it takes, if that is known."""
    pads: bool = True
    """Whether masked tokens on the right change no bit. Otherwise only equal lengths share."""
    shares: bool = True
    """Whether a text's result is provably the same beside others."""
    length: int | None = None
    """The only one that it takes, if it has one."""

    def output(self, rank: int, name: str) -> TensorSpec | None:
        """That of this name. Or else one of this rank, unless its name says that it is another."""
        fit = [x for x in self.model.outputs if len(x.shape or ()) == rank and x.is_numeric]
        named = [x for x in fit if x.name == name]
        return next(iter(named or [x for x in fit if x.name not in _NOT_STATES]), None)


def root_of(place: Place) -> Place:
    """An ONNX file may lie in a folder below its model's other files."""
    places = [place] if export_in(place) is None else [place, place.above()]
    return next((x for file in (MODULES, *tokens.FILES) for x in places if x.has(file)), place)


def export_in(place: Place) -> str | None:
    """The ONNX file that is meant. Where there are safetensors too, they are."""
    if place.chosen is not None:
        return place.chosen if place.chosen.lower().endswith(".onnx") else None
    files = place.files()
    if any(file.endswith(_WEIGHTS) for file in files):
        return None
    if usual := [file for file in ("model.onnx", "onnx/model.onnx") if place.has(file)]:
        return usual[0]
    found = [file for file in files if file.endswith(".onnx")]
    found = found or [f"onnx/{x}" for x in place.within("onnx").files() if x.endswith(".onnx")]
    if len(found) > 1:
        raise ModelError(
            f"{place.name} has several models: {', '.join(found)}.\n"
            f"Fix: name one of these files, by its path or as hf://owner/repo/file."
        )
    return found[0] if found else None


def from_checkpoint(
    place: Place, settings: Settings, quantize: str | None, scores: bool
) -> Network:
    checkpoint = opened(place, quantize)
    family = encoder(checkpoint, scores)
    context, origin = family.context(family.config), Role(checkpoint, family.role, family)
    return Network(origin, Model(origin, settings), context)


def from_export(
    place: Place, file: str, home: Place, settings: Settings, quantize: str | None
) -> Network:
    name = place.name_of(file)
    if quantize is not None:
        raise InputError(f"{name} is ONNX, and is run as it is.\nFix: leave out quantize.")
    source = frontend(place.address_of(file))
    model = Model(source, settings)
    specs = {spec.name: spec for spec in model.inputs}
    fit = {x for x in INPUTS if x in specs and specs[x].dtype.kind in "iuf"}
    if fit != specs.keys() or INPUTS[0] not in fit or len(specs[INPUTS[0]].shape or "..") != 2:
        raise UnsupportedError(
            f"{name} takes {', '.join(map(str, model.inputs))}, but an encoder of texts takes "
            f"input_ids [texts, tokens], and perhaps {' and '.join(INPUTS[1:])}.\n"
            f"Fix: run this model with trivet.load."
        )
    texts, length = (n if isinstance(n, int) else None for n in specs[INPUTS[0]].shape or "..")
    if (texts or 1) > 1 or (length and INPUTS[1] not in fit):
        raise UnsupportedError(
            f"{name} takes only {specs[INPUTS[0]]}.\nFix: export it again, with free axes."
        )
    config = config_in(home)
    family, context = ENCODERS.get(str(config.values.get("model_type"))), None
    if config.has("max_position_embeddings"):
        context = family.context(config) if family else config.count("max_position_embeddings")
    shares = texts is None and model.explain().batching.form == "packed"
    pads = bool(length or family) and INPUTS[1] in fit
    return Network(source, model, length or context, pads, shares, length)
