"""Real Redis, PostgreSQL and SeaweedFS servers on loopback, with dummy credentials."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import redis
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.harness.processes import Process, free_port


def program(name):
    """Debian keeps PostgreSQL's programs off the PATH."""
    places = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
    return shutil.which(name, path=os.pathsep.join(places)) or pytest.skip(f"{name} is not installed")


class Server(Process):
    def start(self):
        super().start()
        self.until(self._answers)
        return self

    def _answers(self):
        with suppress(redis.RedisError, psycopg.OperationalError, BaseError, FileNotFoundError):
            return self.probe()
        return False


class Redis(Server):
    """It saves nothing, so it starts empty every time."""

    def __init__(self, folder):
        port = free_port()
        self.url = f"redis://:dummy@127.0.0.1:{port}/0"
        options = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", "dummy"]
        super().__init__([program("redis-server"), *options], folder / "redis.log", cwd=folder)

    def probe(self):
        with redis.Redis.from_url(self.url) as client:
            return client.ping()


class Postgres(Server):
    def __init__(self, folder):
        self.port, data = free_port(), folder / "postgres"
        data.mkdir()
        user = {"user": "nobody", "cwd": data} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
        if user:
            shutil.chown(data, "nobody")
        (password := folder / "password").write_text("dummy")
        initdb = [program("initdb"), "-D", data, "-U", "kinfold", "--pwfile", password, "-A", "scram-sha-256"]
        subprocess.run([*initdb, "-E", "UTF8", "--no-locale", "--no-sync"], check=True, capture_output=True, **user)
        command = [program("postgres"), "-D", data, "-h", "127.0.0.1", "-p", self.port, "-k", ""]
        super().__init__(command, folder / "postgres.log", stop_signal=signal.SIGINT, **user)

    def url(self, database):
        return f"postgresql://kinfold:dummy@127.0.0.1:{self.port}/{database}"

    def probe(self):
        psycopg.connect(self.url("postgres")).close()
        return True

    def new_database(self, name):
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class Seaweed(Server):
    BUCKET = "kinfold"
    url = f"s3://{BUCKET}"

    def __init__(self, folder):
        (data := folder / "seaweed").mkdir()
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, distinct_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        self.settings = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        }
        options = [f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        options += ["-s3.port.iceberg=0", "-volume.preStopSeconds=0", "-volume.max=64", "-master.volumeSizeLimitMB=256"]
        command = [program("weed"), "server", "-s3", *options, *(f"-{name}={port}" for name, port in ports.items())]
        super().__init__(command, folder / "seaweed.log", signal.SIGKILL, cwd=data, env=os.environ | self.settings)

    @property
    def store(self):
        config = {name.lower(): value for name, value in self.settings.items()}
        return S3Store(self.BUCKET, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0})

    def probe(self):
        return self.store.put("probe", b"probe")  # The first write also makes the bucket.


def distinct_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
