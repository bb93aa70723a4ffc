"""The API and a worker as two child processes, each started again if it dies."""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

_RESTART_SECONDS = 1
_STOP_SECONDS = 15
_GLANCE_SECONDS = 0.1
log = logging.getLogger(__name__)


class StartFailed(Exception):
    pass


def listen(host: str, port: int) -> socket.socket:
    listener = socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
    )
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def stop_with_supervisor() -> None:
    """In a child: standard input ends when the supervisor does, even by kill -9."""

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


class _Child:
    def __init__(self, arguments: list[str], stopping: threading.Event, **options: Any) -> None:
        command = [sys.executable, "-P", "-m", "kinfold.service.cli", *arguments, "--supervised"]
        self._name = arguments[0]
        self._stopping = stopping
        self._start = partial(subprocess.Popen, command, stdin=subprocess.PIPE, **options)
        self._lock = threading.Lock()
        self._process: Any = self._start()
        self._watcher = threading.Thread(target=self._restart_when_dead, daemon=True)
        self._watcher.start()

    def _restart_when_dead(self) -> None:
        while True:
            code = self._process.wait()
            self._stopping.wait(_RESTART_SECONDS)
            with self._lock:
                if self._stopping.is_set():
                    return
                log.warning("The %s ended with code %s, and is started again", self._name, code)
                self._process.stdin.close()
                self._process = self._start()

    def first_line(self) -> str:
        """What the child prints once it is at work. Nothing, if the service is stopped first."""
        output = self._process.stdout
        while not self._stopping.is_set():
            if select.select([output], [], [], _GLANCE_SECONDS)[0]:
                if line := output.readline():
                    return str(line.decode(errors="replace"))
                if not self._stopping.is_set():
                    raise StartFailed(f"The {self._name.upper()} could not start. The lines above say why.")
        return ""

    def ask_to_stop(self) -> None:
        with self._lock:
            self._process.stdin.close()

    def join(self) -> None:
        self._watcher.join(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()


@contextmanager
def supervised(
    listener: socket.socket, environment: Mapping[str, str], stopping: threading.Event, api_options: Sequence[str] = ()
) -> Iterator[str]:
    """Yields the API's announcement once it answers, or raises `StartFailed`. Setting `stopping` ends that wait.

    The supervisor holds the socket, so a request that comes while the API starts waits instead of failing.
    """
    # Logs go to standard error. On standard output Celery only says goodbye.
    worker = _Child(["worker"], stopping, env=environment, stdout=subprocess.DEVNULL)
    inherited = listener.fileno()
    arguments = ["api", "--socket", str(inherited), *api_options]
    api = _Child(arguments, stopping, pass_fds=[inherited], env=environment, stdout=subprocess.PIPE)
    children = [worker, api]
    try:
        yield api.first_line()
    finally:
        stopping.set()
        for child in children:
            child.ask_to_stop()
        for child in children:
            child.join()


@contextmanager
def embedded_service(workers: int | None = None, api_options: Sequence[str] = ()) -> Iterator[str]:
    """A service in a temporary folder, on a free port of loopback. Yields its URL.

    It takes none of the caller's `KINFOLD_*` settings, so it cannot touch a real service's data.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kinfold-")))
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("KINFOLD_")}
        settings = {"DATA_DIR": folder, "WORKERS": workers or "", "LOG_LEVEL": "ERROR"}
        environment |= {f"KINFOLD_{name}": str(value) for name, value in settings.items()}
        listener = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(supervised(listener, environment, threading.Event(), api_options))
        yield url_of(listener)
