"""From a cold process to the first result, on the README's sample."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.data import Setting
from benchmarks.measuring import Row, seconds
from kinfold.service.client import Client

KINFOLD = [sys.executable, "-m", "kinfold.service.cli"]
SAMPLE = Path(__file__).resolve().parent.parent / "examples/sample"
FILES = {"genotypes": [SAMPLE / "genotypes.csv", SAMPLE / "map.csv"], "phenotypes": [SAMPLE / "phenotypes.csv"]}
SCAN = {"type": "gwas", "traits": ["yield"]}
RUNS = 5


def starting(setting: Setting) -> Iterator[Row]:
    """Medians of five, after one run that leaves the compiled loops and the bytecode on disk."""
    _run(setting.folder)
    runs = [_run(setting.folder) for _ in range(RUNS)]
    yield Row("`kinfold run`, a scan of the README's 150 lines, start to exit", seconds(median(runs)))
    readies, reports = zip(*(_serve(setting.folder) for _ in range(RUNS)), strict=True)
    yield Row("`kinfold serve` on a new folder, until `/readyz` passes", seconds(median(readies)))
    yield Row("Its first report, of that scan sent as soon as it is ready", seconds(median(reports)))


def _run(parent: Path) -> float:
    with TemporaryDirectory(dir=parent) as folder:
        spec = Path(folder, "scan.json")
        spec.write_text(json.dumps(SCAN | {"data": FILES}, default=str))
        start = time.perf_counter()
        subprocess.run([*KINFOLD, "run", str(spec), "--out", folder], check=True, capture_output=True)
        return time.perf_counter() - start


def _serve(parent: Path) -> tuple[float, float]:
    """The seconds until it is ready, and those of the request for the report."""
    with TemporaryDirectory(dir=parent) as folder:
        start = time.perf_counter()
        with _serving(folder) as url, Client(url) as client:
            while not client.http.get("/readyz").is_success:
                time.sleep(0.05)
            ready = time.perf_counter() - start
            data = {kind: client.upload(kind, *files).id for kind, files in FILES.items()}
            job = client.run(SCAN | {"data": data})
            start = time.perf_counter()
            client.save(job, "report", Path(folder, "report.html"))
            return ready, time.perf_counter() - start


@contextmanager
def _serving(folder: str) -> Iterator[str]:
    command = [*KINFOLD, "serve", "--port", "0", "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield next(word for word in server.stdout.readline().split() if word.startswith("http://"))
        finally:
            server.terminate()
