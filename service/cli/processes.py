"""The commands that run the service."""

import os
import signal
import socket
import threading
from typing import Annotated

import typer

from kinfold.service.cli.library_caches import give_libraries_a_cache
from kinfold.service.cli.options import DataDir, load_settings, stop, transaction
from kinfold.service.supervisor import StartFailed, listen, stop_with_supervisor, supervised, url_of
from kinfold.store.settings import Settings, is_loopback
from kinfold.worker.runtime.imports import importing
from kinfold.worker.runtime.logs import configure_logging

Host = Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs an API key to exist.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
Workers = Annotated[
    int | None, typer.Option(min=1, help="How many long jobs or shards run at once. Default: the cores, up to 8.")
]
Supervised = Annotated[bool, typer.Option("--supervised", hidden=True)]


def serve(host: Host = "127.0.0.1", port: Port = 8000, data_dir: DataDir = None, workers: Workers = None) -> None:
    """Run the API and a worker, with nothing else installed."""
    settings = load_settings(data_dir=data_dir, workers=workers)
    configure_logging(settings.log_level)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    try:
        with _open_port(settings, host, port) as listener, supervised(listener, os.environ, stopping) as announcement:
            typer.echo(announcement, nl=False)
            stopping.wait()
    except StartFailed as error:
        stop(str(error))


def api(
    host: Host = "127.0.0.1",
    port: Port = 8000,
    data_dir: DataDir = None,
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
    is_supervised: Supervised = False,
    is_private: Annotated[bool, typer.Option("--private", hidden=True)] = False,
) -> None:
    """Run the API alone."""
    if is_supervised:
        stop_with_supervisor()
    settings = load_settings(data_dir=data_dir)
    listener = _open_port(settings, host, port) if inherited is None else socket.socket(fileno=inherited)
    listener.set_inheritable(False)

    with importing():
        from kinfold.service.api.app import run_api
        from kinfold.worker.runtime.startup import start

    announcement = f"Kinfold is at {url_of(listener)} (API pages at /docs), with its data in {settings.data_dir}"
    run_api(start(settings), listener, lambda: typer.echo(announcement), is_private)


def worker(data_dir: DataDir = None, workers: Workers = None, is_supervised: Supervised = False) -> None:
    """Run a worker alone."""
    if is_supervised:
        stop_with_supervisor()
    settings = load_settings(data_dir=data_dir, workers=workers)

    with importing():
        from kinfold.worker.runtime.main import run_worker

    raise typer.Exit(run_worker(settings))


def openapi() -> None:
    """Print the OpenAPI document."""
    give_libraries_a_cache()

    from kinfold.service.api.app import create_app
    from kinfold.service.api.openapi import openapi_text

    typer.echo(openapi_text(create_app()), nl=False)


def _open_port(settings: Settings, host: str, port: int) -> socket.socket:
    if not is_loopback(host):
        _need_keys(settings, host)
    try:
        return listen(host, port)
    except OSError as error:
        stop(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another with --host or --port.")


def _need_keys(settings: Settings, host: str) -> None:
    from kinfold.store import keys

    with transaction(settings) as session:
        if not keys.in_use(session):
            stop(f"Without API keys, Kinfold listens only on loopback, not on {host}. Run `kinfold keys create` first.")
