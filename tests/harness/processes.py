"""Processes that tests start, disturb and stop. Each leads a process group, so a signal reaches its children too."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest
from typer.testing import CliRunner

from kinfold.service.cli import app
from tests.harness.api import Api, eventually

KINFOLD = [sys.executable, "-m", "kinfold.service.cli"]
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_FIRST_PORT = 10_000 + (os.getppid() + _WORKER) % 40 * 500
_PORTS = iter(range(_FIRST_PORT, _FIRST_PORT + 500))


def program(name):
    """Debian keeps some programs off the PATH."""
    places = [
        os.environ["PATH"],
        "/usr/sbin",
        *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)),
    ]
    return shutil.which(name, path=os.pathsep.join(places)) or pytest.skip(f"{name} is not installed")


def live_processes(column):
    """Each one's id, its number in this column of `ps`, and its command line."""
    command = [program("ps"), "-Aww", "-o", f"pid=,{column}=,stat=,args="]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    rows = (line.split(maxsplit=3) for line in lines)
    return [(int(pid), int(number), line) for pid, number, state, line in rows if "Z" not in state]


def free_port():
    """It may be bound only minutes later, so it is none that the system, or another test process, will hand out."""
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("This process has used up its ports.")


def environment(**settings):
    """Ours, but with these as the only Kinfold settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KINFOLD_", "AWS_"))}
    named = {name if name.isupper() else f"KINFOLD_{name.upper()}": str(value) for name, value in settings.items()}
    return inherited | named


def kinfold(*arguments, **settings):
    command = [*KINFOLD, *map(str, arguments)]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True, timeout=600)


def kinfold_here(*arguments, **settings):
    """The command in this process, which saves starting another."""
    with mock.patch.dict(os.environ, environment(**settings), clear=True):
        return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


class Process:
    def __init__(self, command, log, stop_signal=signal.SIGTERM, **options):
        self.command, self.log, self.options, self.stop_signal = [*map(str, command)], Path(log), options, stop_signal
        self.popen = None

    def start(self):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.popen = subprocess.Popen(self.command, start_new_session=True, **streams, **self.options)
        return self

    def is_running(self):
        return self.popen is not None and self.popen.poll() is None

    def until(self, condition):
        def holds():
            assert self.is_running(), self.log.read_text()[-3000:]
            return condition()

        return eventually(holds)

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def family(self):
        """The command line of this process and of each live descendant, by process id."""
        processes = live_processes("ppid")
        ids = [self.popen.pid]
        for known in ids:
            ids += [pid for pid, parent, _ in processes if parent == known]
        return {pid: line for pid, _, line in processes if pid in ids}

    @contextmanager
    def frozen(self):
        """With its descendants, which PostgreSQL takes out of its process group."""
        family = self.family()

        def send(number):
            for pid in family:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

        send(signal.SIGSTOP)
        try:
            yield
        finally:
            send(signal.SIGCONT)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()

    def stop(self):
        if self.is_running():
            self.signal(signal.SIGCONT)
            self.popen.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(30)
            self.kill()

    def events(self, message=None, **fields):
        """The lines of a JSON log that have this message and these fields."""
        lines = [json.loads(line) for line in self.log.read_text().split("\n")[:-1] if line.startswith("{")]
        wanted = fields | ({"message": message} if message else {})
        return [line for line in lines if wanted.items() <= line.items()]

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.stop()


class Service(Process):
    """`kinfold serve`, or `kinfold api`, with its data and its log in `folder`."""

    def __init__(self, folder, command="serve", key=None, **settings):
        port = free_port()
        self.data = Path(folder) / "data"
        self.data.parent.mkdir(parents=True, exist_ok=True)
        self.settings = {"data_dir": self.data, "workers": 1} | settings
        super().__init__([*KINFOLD, command, "--port", port], Path(folder) / "log", env=environment(**self.settings))
        self.api = Api(f"http://127.0.0.1:{port}", key)

    def ready(self):
        self.until(self.api.is_ready)
        return self

    def answering(self):
        """Started, for an API that has no worker."""
        self.start().until(self.api.is_alive)
        return self

    def __enter__(self):
        try:
            return self.start().ready()
        except BaseException:
            self.stop()
            raise
