"""The state of one server, which all of its routes share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from starlette.requests import Request

from trivet.serve.catalogue import Catalogue, Served
from trivet.serve.failures import Failure, shutting_down
from trivet.serve.limits import Limits
from trivet.serve.metrics import Metrics
from trivet.serve.queue import Queue


@dataclass
class Service:
    catalogue: Catalogue
    limits: Limits = field(default_factory=Limits)
    key: str | None = field(default=None, repr=False)
    draining: bool = False

    def __post_init__(self) -> None:
        self.queue = Queue(self.limits)
        self.metrics = Metrics(self.queue)
        for served in self.catalogue:
            if served.kind == "decoder":
                served.model = self.metrics.metered(served.name, served.model)

    def check_ready(self, models: Iterable[Served] | None = None) -> None:
        if self.draining:
            raise shutting_down()
        if not all(served.ready for served in models or self.catalogue):
            raise Failure(503, "a model has no engine.\nFix: try again later.", code="not_ready")


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
