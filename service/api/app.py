"""The FastAPI application, and the server that runs it."""

import os
import socket
from collections.abc import Callable, Sequence
from importlib.metadata import version
from types import FrameType

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from kinfold.service.api import aliases, datasets, health, housekeeping, jobs, links, scoring, views
from kinfold.service.api.middleware import METHODS, Guard, Observe, UnderPrefix
from kinfold.service.api.openapi import DESCRIPTION, TAGS, complete_openapi
from kinfold.service.api.problems import answer_with_problems
from kinfold.service.api.state import ServiceState
from kinfold.store.backend import Backend
from kinfold.store.settings import is_loopback

_SENT_HEADERS = "Authorization Content-Type Idempotency-Key If-None-Match If-Range Prefer Range X-Request-Id"
_READ_HEADERS = (
    "Accept-Ranges Content-Disposition Content-Range ETag Location Preference-Applied Retry-After X-Request-Id"
)


def create_app(cors_origins: Sequence[str] = (), root_path: str = "") -> FastAPI:
    app = FastAPIOffline(
        title="Kinfold",
        version=version("kinfold"),
        description=DESCRIPTION,
        openapi_tags=TAGS,
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None},
    )
    for module in (datasets, jobs, scoring, views, housekeeping, aliases, links, health):
        app.include_router(module.router)
    app.add_api_route("/", lambda: RedirectResponse(f"{root_path}/docs"), include_in_schema=False)
    answer_with_problems(app)
    complete_openapi(app)
    app.add_middleware(Guard)
    if cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=cors_origins,
            allow_methods=METHODS,
            allow_headers=_SENT_HEADERS.split(),
            expose_headers=_READ_HEADERS.split(),
        )
    app.add_middleware(Observe)
    if root_path:
        app.add_middleware(UnderPrefix, prefix=root_path)
    return app


def run_api(backend: Backend, listener: socket.socket, announce: Callable[[], None], is_private: bool) -> None:
    """Answer until SIGTERM or SIGINT. `announce` is called once requests are being answered.

    A private service has one caller, and lasts for one command.
    """
    app = create_app(backend.settings.cors_origins, backend.settings.root_path)
    app.state.kinfold = state = ServiceState.around(backend, is_private)
    app.state.is_public = not is_loopback(listener.getsockname()[0])

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            state.renderer.warm_up()
            announce()

        def handle_exit(self, sig: int, frame: FrameType | None) -> None:
            if is_private:  # Its caller has gone, and its folder is about to go.
                os._exit(0)
            state.watcher.closing = self.should_exit = True  # Those who wait are answered now.

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,  # Longer than clients and proxies keep one, or closing it could cut off their request.
        timeout_graceful_shutdown=5,
    )
    Server(config).run([listener])
