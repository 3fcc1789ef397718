"""A Ray cluster on this machine, in a network namespace from which nothing else can be reached.

Left to itself, Ray probes cloud metadata addresses, looks itself up against a public DNS server and
posts a usage report. So only processes that `sealed` starts may import it.
"""

import os
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

_LOOPBACK = "127.0.0.1"
_ALONE = "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
"""With process ids of its own, all that a command started ends when it does."""
_LOOPBACK_UP = "sh", "-c", 'ip link set lo up && "$@"; exit', "sh"


@cache
def _unshare():
    for user in (), ("--map-root-user",):
        command = ["unshare", *user, *_ALONE, *_LOOPBACK_UP]
        try:
            if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
                return command
        except FileNotFoundError:
            break
    return None


def sealed(command, **options):
    """Runs a command with loopback alone and a scratch home. Skips the test if that cannot be."""
    if (unshare := _unshare()) is None:
        pytest.skip("no network namespace can be made here")
    with tempfile.TemporaryDirectory() as home:  # short, since it is to hold Unix sockets
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
        }
        environment |= {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "HF_HUB_OFFLINE": "1",
        }
        return subprocess.run([*unshare, *command], env=environment, **options)


def _assert_sealed():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "start this with `sealed`"
    assert Path("~/ray_bootstrap_config.yaml").expanduser().read_text() == "{}"


@contextmanager
def _reports_to_a_mock():
    """Even with its report off, a head node posts a notice that says so."""
    _assert_sealed()

    class Mock(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer((_LOOPBACK, 0), Mock) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        os.environ["RAY_USAGE_STATS_REPORT_URL"] = f"http://{_LOOPBACK}:{mock.server_port}/"
        try:
            yield
        finally:
            mock.shutdown()


@contextmanager
def local_cluster(*cpus):
    """One node for each count of CPUs. The first is the head."""
    with _reports_to_a_mock():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        try:
            for count in cpus:
                cluster.add_node(num_cpus=count, node_ip_address=_LOOPBACK, include_dashboard=False)
            yield cluster
        finally:
            cluster.shutdown()


def replicas():
    """The process of each replica in this namespace, with that of the node that started it."""
    _assert_sealed()
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (folder / "cmdline").read_bytes().startswith(b"ray::Replica"):
                after_name = (folder / "stat").read_text().rpartition(")")[2]
                found[int(folder.name)] = int(after_name.split()[1])
    return found
