"""Starts `trivet serve` in a process of its own, on a port of loopback that the system picks."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from support.engines import shared_cache

PATIENCE = 120
"""Seconds after which a test gives up. Nothing that passes waits for them."""
COUNTING = """(int64 n) => (float y) <float zero = {0}, bool yes = {1}> {
    y = Loop(n, yes, zero) <body = b (int64 i, bool go, float sum) => (bool on, float more) {
        one = Constant <value_float = 1.0> ()
        on = Identity(go)
        more = Add(sum, one)
    }>
}"""
"""A graph that takes as long as its caller likes."""


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    key: str | None
    _log: IO[bytes]

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def log(self):
        return os.pread(self._log.fileno(), 1 << 20, 0).decode()

    def send(self, method, path, body=None, headers=None):
        """Gives the connection, with the response unread. A dict is sent as JSON."""
        own = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if isinstance(body, dict):
            body, own["Content-Type"] = json.dumps(body).encode(), "application/json"
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.request(method, path, body, own | (headers or {}))
        return connection

    def request(self, method, path, body=None, headers=None):
        with closing(self.send(method, path, body, headers)) as connection:
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def samples(self):
        families = text_string_to_metric_families(self.request("GET", "/metrics").body.decode())
        return [sample for family in families for sample in family.samples]

    def metrics(self, **labels):
        """By name, the sum of the samples that have these labels."""
        sums = {}
        for sample in self.samples():
            if labels.items() <= sample.labels.items():
                sums[sample.name] = sums.get(sample.name, 0) + sample.value
        return sums


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)


def command(*arguments):
    return [sys.executable, "-m", "trivet", "serve", "--port", "0", *map(str, arguments)]


@contextmanager
def serving(*arguments, key=None, env=None):
    """`key` is given in the environment, and sent with each request."""
    with shared_cache():
        environment = {name: x for name, x in os.environ.items() if name != "TRIVET_API_KEY"}
    environment |= ({"TRIVET_API_KEY": key} if key else {}) | (env or {})
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command("--json", "--threads", 1, *arguments),
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
        ) as process,
    ):
        server = Server(process, "", key, log)
        try:
            line = process.stdout.readline()
            assert line, server.log()
            server.url = json.loads(line)["url"]
            yield server
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                sys.stderr.write(server.log())
