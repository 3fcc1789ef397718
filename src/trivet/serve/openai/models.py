"""/v1/models, and the model that a request names."""

from __future__ import annotations

from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from trivet.serve.bodies import read_json
from trivet.serve.openai import wire
from trivet.serve.openai.fields import Fields
from trivet.serve.service import service_of

if TYPE_CHECKING:
    from trivet.llm.kinds import Kind
    from trivet.serve.catalogue import Served
    from trivet.serve.limits import Limits


async def listed(request: Request) -> Response:
    return wire.whole({"object": "list", "data": [*map(_card, service_of(request).catalogue)]})


async def one(request: Request) -> Response:
    return wire.whole(_card(service_of(request).catalogue.find(request.path_params["name"])))


async def addressed(request: Request, kind: Kind) -> tuple[Fields, Served, Limits]:
    """A body's other fields, the model of this kind that it names, and the server's limits."""
    fields, service = Fields(await read_json(request)), service_of(request)
    return fields, service.catalogue.find(fields.required("model", str), kind), service.limits


def _card(served: Served) -> wire.Json:
    card = {"id": served.name, "object": "model", "created": served.created, "owned_by": "trivet"}
    context = {"max_model_len": served.model.context} if served.kind == "decoder" else {}
    return card | {"kind": served.kind} | context
