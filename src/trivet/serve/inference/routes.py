"""The routes under /v2."""

from __future__ import annotations

import reprlib
from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

import trivet
from trivet.runtime.report import Plan
from trivet.serve.catalogue import Served
from trivet.serve.failures import Failure
from trivet.serve.inference import messages
from trivet.serve.inference.merging import Merger
from trivet.serve.inference.metadata import VERSION, Ports
from trivet.serve.service import Service

_MODEL = "/v2/models/{name:path}/versions/{version}", "/v2/models/{name:path}"
"""A name may have slashes, so the longer of two routes must come first."""


def router(service: Service) -> APIRouter:
    """Raises `UnsupportedError` for a graph that the protocol cannot call."""
    routes, own = APIRouter(), _Routes(service)
    routes.add_api_route("/v2", own.server)
    routes.add_api_route("/v2/health/live", own.live)
    routes.add_api_route("/v2/health/ready", own.ready)
    routes.add_api_route("/v2/repository/index", own.index, methods=["POST"])
    for model in _MODEL:
        routes.add_api_route(f"{model}/infer", own.infer, methods=["POST"])
        routes.add_api_route(f"{model}/ready", own.model_ready)
        routes.add_api_route(f"{model}/config", own.configuration)
        routes.add_api_route(model, own.metadata)
    return routes


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service, limits = service, service.limits
        graphs = [served for served in service.catalogue if served.kind == "graph"]
        self._ports = {x.name: Ports(x.name, x.model) for x in graphs}
        self._mergers = {
            x.name: Merger(x, limits, partial(service.metrics.merged, x.name)) for x in graphs
        }

    async def server(self) -> Response:
        extensions = ["binary_tensor_data", "model_configuration"]
        about = {"name": "trivet", "version": trivet.__version__, "extensions": extensions}
        return JSONResponse(about)

    async def live(self) -> Response:
        return JSONResponse({"live": True})

    async def ready(self) -> Response:
        self._service.check_ready()
        return JSONResponse({"ready": True})

    async def index(self) -> Response:
        return JSONResponse(
            [{"name": x, "version": VERSION, "state": "READY"} for x in self._ports]
        )

    async def model_ready(self, request: Request) -> Response:
        served = self._service.catalogue.find(request.path_params["name"])
        _check_version(request)
        self._service.check_ready([served])
        return JSONResponse({"name": served.name, "ready": True})

    async def metadata(self, request: Request) -> Response:
        return JSONResponse(self._ports[self._graph(request).name].metadata())

    async def configuration(self, request: Request) -> Response:
        return JSONResponse(self._ports[self._graph(request).name].configuration())

    async def infer(self, request: Request) -> Response:
        served, body, limits = self._graph(request), await request.body(), self._service.limits
        ports, accepted = self._ports[served.name], request.headers.get("accept-encoding", "")

        def prepared() -> tuple[messages.Inference, Plan]:
            """Shapes are checked and code is made here, where no batch waits for it."""
            inference = messages.read(body, request.headers, ports, limits)
            return inference, served.model.explain(inference.feeds)

        inference, plan = await served.call(prepared)
        results = await self._mergers[served.name].run(inference.feeds, plan)
        return await served.call(messages.written, inference, results, ports, limits, accepted)

    def _graph(self, request: Request) -> Served:
        served = self._service.catalogue.find(request.path_params["name"], "graph")
        _check_version(request)
        return served


def _check_version(request: Request) -> None:
    if (version := request.path_params.get("version", VERSION)) != VERSION:
        message = f"version {reprlib.repr(version)} is not served here.\nFix: use {VERSION!r}."
        raise Failure(404, message, "version")
