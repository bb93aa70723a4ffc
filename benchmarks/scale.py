"""How cost grows: each kind of large job at two sizes, and a resampling job on one core and on two."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.budgets import THREE_TRAITS
from benchmarks.data import Population, Setting
from benchmarks.measuring import Measured, Row, measured, ready, seconds, service
from benchmarks.races import WHEAT_SPLITS, timed_scan
from kinfold.service.client import Client

JOBS = {
    "GBLUP fit": ({"type": "fit"}, "predictions"),
    "10-fold validation": ({"type": "validate", "models": {"gblup": {}}}, "metrics"),
    "Mixed-model scan": ({"type": "gwas"}, "associations"),
}


def many_markers(setting: Setting) -> Iterator[Row]:
    small, large = (timed_scan(setting.population(5000, markers))[0] for markers in (50_000, 500_000))
    met = large.seconds <= 10 * small.seconds and large.memory < 2
    yield Row("Mixed-model scan, 5,000 by 500,000", str(large), f"by 50,000: {small}", "linear, under 2 GB", met)


def many_individuals(setting: Setting) -> Iterator[Row]:
    for name in JOBS:
        small, large = (_timed(setting.population(50_000, markers), name) for markers in (1000, 5000))
        yield Row(f"{name}, 50,000 by 5,000", str(large), f"50,000 by 1,000: {small}", "under 6 GB", large.memory < 6)


def large_fit(setting: Setting) -> Iterator[Row]:
    small, large = (_timed(setting.population(individuals), "GBLUP fit") for individuals in (5000, 20_000))
    yield Row("GBLUP fit, 20,000 by 50,000", str(large), f"5,000 by 50,000: {small}", "under 12 GB", large.memory < 12)


def two_workers(setting: Setting) -> Iterator[Row]:
    times = []
    for count in (1, 2):
        with _one_core_workers(count) as client:
            spec = THREE_TRAITS | {"data": setting.wheat(client), "scheme": WHEAT_SPLITS}
            with measured() as run:
                client.table(client.run(spec), "predictions")
        times.append(run.seconds)
    beside = f"one worker {seconds(times[0])}, **{times[0] / times[1]:.2f}×**"
    work = "Wheat, 500 three-trait splits, on two one-core workers"
    yield Row(work, seconds(times[1]), beside, "1.7 times faster", times[0] >= 1.7 * times[1])


def _timed(population: Population, job: str) -> Measured:
    spec, table = JOBS[job]
    with service() as client, measured() as run:
        client.table(client.run(spec | {"data": population.upload(client), "traits": ["t1"]}), table)
    return run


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
            stack.callback(stack.enter_context(subprocess.Popen(command, env=environment)).terminate)
        yield ready(stack.enter_context(Client(f"http://127.0.0.1:{port}")))
