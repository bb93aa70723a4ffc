"""The storage as docker-compose.yml runs it, and storage at the end of a slow line."""

import os
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from obstore.store import S3Store

from kinfold.store import blobs
from tests.harness.api import eventually
from tests.harness.processes import Process, free_port, program
from tests.store.conftest import new_backend

pytestmark = pytest.mark.xdist_group("stack")

SERVICES = yaml.safe_load((Path(__file__).parents[2] / "docker-compose.yml").read_text())["services"]
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


def listening(pid):
    """Each port that is open in this process's network, and whether only on loopback."""
    lines = [line for name in ("tcp", "tcp6") for line in Path(f"/proc/{pid}/net/{name}").read_text().splitlines()]
    addresses = [line.split()[1].split(":") for line in lines if line.split()[3] == "0A"]
    return {(int(port, 16), host.endswith(("7F", "01000000"))) for host, port in addresses}


@contextmanager
def composed_storage(folder):
    """SeaweedFS with the compose file's options, in a network of its own as in a container."""
    isolated = [program("unshare"), "--map-root-user", "--net"]
    isolated += ["sh", "-c", '"$0" link set lo up && exec "$@"', program("ip")]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode:
        pytest.skip("a private network cannot be made here")
    options = [word.replace("=/data", "=.").replace("=/tmp/", "=") for word in SERVICES["storage"]["command"]]
    command = [*isolated, program("weed"), *options, "-volume.preStopSeconds=0"]
    with Process(command, folder / "log", 9, cwd=folder, env=os.environ | CREDENTIALS).start() as storage:
        storage.until(lambda: "Start Seaweed S3 API Server" in storage.log.read_text())
        yield storage


def test_the_composed_storage_opens_only_s3_and_needs_no_bucket_to_be_made(tmp_path, monkeypatch):
    with composed_storage(tmp_path) as storage:
        assert {port for port, is_local in listening(storage.popen.pid) if not is_local} <= {8333}
        port = free_port()
        listen, connect = SERVICES["s3"]["command"]
        relay = [listen.replace("8333", f"{port},bind=127.0.0.1"), connect.replace("/sockets/", "")]
        with Process([program("socat"), *relay], tmp_path / "relay.log", cwd=tmp_path).start():
            for name, value in (CREDENTIALS | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
                monkeypatch.setenv(name, value)
            stored = new_backend(tmp_path / "data", storage_url="s3://kinfold").blobs
            eventually(lambda: answers(stored))
            (folder := tmp_path / "files").mkdir()
            (folder / "calls").write_bytes(b"012")
            stored.put("ds_1/upload", folder)
            assert [blob.key for blob in stored.list()] == ["ds_1/upload/calls"]
            assert httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False).status_code == 200
            assert httpx.get(f"http://127.0.0.1:{port}/kinfold", trust_env=False).status_code == 403


def answers(stored):
    with suppress(blobs.StorageOutage):
        stored.check()
        return True
    return False


@contextmanager
def slow_line(port, bytes_a_second):
    """Yields a port that leads to `port`. All its connections share the one rate."""
    line = threading.Lock()

    def carry(source, sink):
        with suppress(OSError):
            while piece := source.recv(2**18):
                with line:
                    time.sleep(len(piece) / bytes_a_second)
                sink.sendall(piece)
            sink.shutdown(socket.SHUT_WR)

    def accept():
        with suppress(OSError):
            for _ in range(100):
                near = held.enter_context(listener.accept()[0])
                far = held.enter_context(socket.create_connection(("127.0.0.1", port)))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as held:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)


def hurried(*time_outs):
    """An `S3Store` for which these run out twenty times as fast as in life."""

    def from_url(url, client_options, **more):
        limits = {name: client_options[name] / 20 for name in time_outs if name in client_options}
        return S3Store.from_url(url, client_options=client_options | limits, **more)

    return SimpleNamespace(from_url=from_url)


def test_a_large_file_goes_both_ways_at_three_megabits_a_second(stack, tmp_path, monkeypatch):
    """The rate is multiplied by twenty. A server is silent while it is sent something, but not while it sends."""
    (folder := tmp_path / "files").mkdir()
    (folder / "calls").write_bytes(content := os.urandom(36 * 2**20))

    def storage(*time_outs):
        monkeypatch.setattr(blobs, "S3Store", hurried(*time_outs))
        return new_backend(tmp_path / "data", storage_url=stack.storage.url).blobs

    with slow_line(httpx.URL(stack.storage.endpoint).port, 20 * 3e6 / 8) as port:
        for name, value in (stack.storage.settings | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}).items():
            monkeypatch.setenv(name, value)
        storage("timeout", "read_timeout").put("ds_1/upload", folder)
        stored = storage("timeout")
        with stored.local("ds_1/upload") as fetched:
            is_same = (fetched / "calls").read_bytes() == content
        stored.delete("ds_1")
    assert is_same
