"""How well the cores are used: by one job, by two at once, and by a second worker."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.data import Population, Setting
from benchmarks.everyday import THREE_TRAITS
from benchmarks.measuring import Row, measured, ready, seconds, service
from benchmarks.races import WHEAT_SPLITS
from kinfold.service.client import Client


def sharing(setting: Setting) -> Iterator[Row]:
    """The two scans scale their markers differently, so that neither can use the other's K."""
    population = setting.population()
    pinned = _scans(_one_core_workers(1), population, "centered")
    alone = _scans(service(), population, "centered")
    together = _scans(service(), population, "centered", "standardized")
    yield Row("One scan, dataset stored", seconds(alone), f"on one core {seconds(pinned)}, **{pinned / alone:.2f}×**")
    ratio = together / alone
    yield Row("Two scans at once", seconds(together), f"{ratio:.2f} times one")


def two_workers(setting: Setting) -> Iterator[Row]:
    """The median of three each, taken in turn."""
    one, two = map(median, zip(*((_splits(setting, 1), _splits(setting, 2)) for _ in range(3)), strict=True))
    beside = f"one worker {seconds(one)}, **{one / two:.2f}×**"
    yield Row("Wheat, 500 three-trait splits, on two one-core workers", seconds(two), beside)


def _scans(stack: AbstractContextManager[Client], population: Population, *scalings: str) -> float:
    with stack as client:
        spec = {"type": "gwas", "data": population.upload(client), "traits": ["t1"]}
        with measured() as run:
            for job in [client.submit(spec | {"model": {"marker_scaling": scaling}}) for scaling in scalings]:
                client.wait(job)
    return run.seconds


def _splits(setting: Setting, workers: int) -> float:
    """Memory is not watched: that would be free beside one worker, and take time from two."""
    with _one_core_workers(workers) as client:
        spec = THREE_TRAITS | {"data": setting.wheat(client), "scheme": WHEAT_SPLITS}
        start = time.perf_counter()
        client.table(client.run(spec), "predictions")
        return time.perf_counter() - start


@contextmanager
def _one_core_workers(count: int) -> Iterator[Client]:
    """An API, and workers that are each pinned to a core of their own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    kinfold = str(Path(sys.executable).with_name("kinfold"))
    workers = (["taskset", "-c", str(core), kinfold, "worker"] for core in sorted(os.sched_getaffinity(0))[:count])
    with ExitStack() as stack:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("KINFOLD_")}
        environment |= {"KINFOLD_DATA_DIR": stack.enter_context(TemporaryDirectory()), "KINFOLD_LOG_LEVEL": "ERROR"}
        for command in ([kinfold, "api", "--port", str(port)], *workers):
            stack.callback(
                stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)).terminate
            )
        yield ready(stack.enter_context(Client(f"http://127.0.0.1:{port}")))
