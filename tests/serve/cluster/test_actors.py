"""Joining a cluster. Ray stays out of this process: what needs it is sealed from the network."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.clusters import sealed
from support.encoders import write_encoder
from support.engines import chatbot

from trivet import InputError, ResourceError
from trivet.cli import main
from trivet.serve.cluster.actors import Cluster


def test_on_a_cluster_of_two_nodes():
    inner = Path(__file__).with_name("on_two_nodes.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", inner]
    ran = sealed(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=540)
    assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize("address", ["local", "", "ray://127.0.0.1:1", "127.0.0.1", "127.0.0.1:x"])
def test_no_address_starts_a_cluster(address, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_ADDRESS", address or "local")
    for given in address, "auto":
        with pytest.raises(InputError, match="starts no cluster"):
            Cluster(given)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    with pytest.raises(ResourceError, match=r"trivet\[cluster\]"):
        Cluster("auto")
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"


def test_a_missing_ray_is_reported_before_a_missing_cluster(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ResourceError, match=r"trivet\[cluster\]"):
            Cluster(f"127.0.0.1:{deaf.getsockname()[1]}")


def test_the_flags_of_a_cluster_need_one_and_a_language_model(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for arguments, fix in (
        ([chatbot(), "--replicas", 2], "add --ray"),
        ([write_encoder(tmp_path / "encoder"), "--ray", "auto"], "leave out --ray"),
    ):
        assert main(["serve", "--port", "0", *map(str, arguments)]) == 1
        assert fix in capsys.readouterr().err
