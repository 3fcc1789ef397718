"""The ASGI application: the routes of both protocols behind one door, and those for operators."""

from __future__ import annotations

import reprlib

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException

from trivet.serve import openai
from trivet.serve.door import Door
from trivet.serve.failures import Failure, refusal
from trivet.serve.inference import routes as inference
from trivet.serve.service import Service, service_of

_router = APIRouter()


def application(service: Service) -> FastAPI:
    # With no schema there are no pages of documentation, which would load scripts from a CDN.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.service = service
    app.add_middleware(Door, service=service)
    app.add_exception_handler(HTTPException, _unrouted)
    app.include_router(_router)
    app.include_router(openai.router)
    app.include_router(inference.router(service))
    return app


@_router.get("/health")
async def _health() -> Response:
    return JSONResponse({"status": "ok"})


@_router.get("/ready")
async def _ready(request: Request) -> Response:
    service_of(request).check_ready()
    return JSONResponse({"status": "ready"})


@_router.get("/metrics")
async def _metrics(request: Request) -> Response:
    return Response(service_of(request).metrics.text(), media_type=CONTENT_TYPE_LATEST)


async def _unrouted(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    where = f"{request.method} {reprlib.repr(request.scope['path'])}"
    failure = Failure(error.status_code, f"{where}: {error.detail}")
    return refusal(failure, request.scope, error.headers)
