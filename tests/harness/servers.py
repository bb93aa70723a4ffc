"""Real Redis, PostgreSQL, PgBouncer, SeaweedFS and nginx servers on loopback, with dummy credentials."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import psycopg
import redis
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.harness.processes import Process, free_port, program


class Server(Process):
    def start(self):
        super().start()
        self.until(self._answers)
        return self

    def _answers(self):
        with suppress(redis.RedisError, psycopg.OperationalError, BaseError, OSError):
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


class TlsRedis(Server):
    """Its certificate is its own authority, and names only 127.0.0.1."""

    def __init__(self, folder):
        self.port, self.certificate, key = free_port(), folder / "redis.crt", folder / "redis.key"
        request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]
        request += ["-subj", "/CN=dummy", "-addext", "subjectAltName=IP:127.0.0.1"]
        request += ["-out", self.certificate, "-keyout", key]
        subprocess.run([program("openssl"), *request], check=True, capture_output=True)
        options = ["--bind", "127.0.0.1", "--port", 0, "--tls-port", self.port, "--save", ""]
        options += ["--tls-cert-file", self.certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
        super().__init__([program("redis-server"), *options], folder / "redis.log", cwd=folder)
        self.url = f"rediss://127.0.0.1:{self.port}/0?ssl_ca_certs={self.certificate}"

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


class PgBouncer(Server):
    """In transaction mode, with so few connections that its clients must share them."""

    def __init__(self, folder, postgres):
        self.port = free_port()
        (folder / "users.txt").write_text('"kinfold" "dummy"\n')
        settings = {"listen_addr": "127.0.0.1", "listen_port": self.port, "unix_socket_dir": ""}
        settings |= {"auth_type": "scram-sha-256", "auth_file": folder / "users.txt"}
        settings |= {"pool_mode": "transaction", "default_pool_size": 3}
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres.port}", "[pgbouncer]"]
        (folder / "pgbouncer.ini").write_text("\n".join([*lines, *(f"{k} = {v}" for k, v in settings.items()), ""]))
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        command = [program("pgbouncer"), folder / "pgbouncer.ini"]
        super().__init__(command, folder / "pgbouncer.log", signal.SIGKILL, cwd=folder, **user)

    url = Postgres.url
    probe = Postgres.probe


class Nginx(Server):
    """A proxy with these `location` blocks, and otherwise as it comes."""

    def __init__(self, folder, locations):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        buffers = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        server = f"server {{ listen 127.0.0.1:{self.port}; {locations} }}"
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}} "
            f"http {{ access_log off; {buffers} {server} }}"
        )
        super().__init__([program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder / "nginx.log")

    def probe(self):
        socket.create_connection(("127.0.0.1", self.port)).close()
        return True


class Seaweed(Server):
    BUCKET = "kinfold"
    url = f"s3://{BUCKET}"

    def __init__(self, folder):
        (data := folder / "seaweed").mkdir()
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = {name: free_port() for name in names}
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
        return self._bucket(self.BUCKET)

    def _bucket(self, name):
        config = {name.lower(): value for name, value in self.settings.items()}
        return S3Store(name, config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0})

    def probe(self):
        return self._bucket("probe").put("probe", b"probe")  # A write makes its bucket, and Kinfold must make its own.
