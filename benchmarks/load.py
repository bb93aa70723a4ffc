"""Many clients at once, on loopback, against `kinfold serve` and against the full stack.

usage: python -m benchmarks.load [embedded] [full] [--jobs 500] [--clients 20] [--upload-mb 600]

1. The clients send small scans, each POST twice with one Idempotency-Key. No job may be lost or doubled.
2. A large upload and a large job run while one client asks for a status. The 95th percentile must be under 100 ms.

The full stack needs redis-server, PostgreSQL and SeaweedFS's `weed`, which it starts itself.
"""

import argparse
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.harness import work
from tests.harness.api import WAIT, Api, accepted, eventually, path_of
from tests.harness.processes import Service
from tests.harness.stack import full_stack

STATUS_LIMIT_MS = 100
INDIVIDUALS = 4000


@contextmanager
def embedded() -> Iterator[Api]:
    with tempfile.TemporaryDirectory() as folder, Service(folder, workers="") as service:
        yield service.api


@contextmanager
def full() -> Iterator[Api]:
    with full_stack() as stack:
        yield stack.api


def percentiles(seconds: list[float]) -> tuple[float, float]:
    return 1000 * statistics.median(seconds), 1000 * statistics.quantiles(seconds, n=20)[-1]


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@contextmanager
def asking_for_status(api: Api, job: dict) -> Iterator[list[float]]:
    """How long each answer took, at twenty requests a second."""
    seconds, done, caller = [], threading.Event(), Api(api.url)

    def ask() -> None:
        while not done.wait(0.05):
            seconds.append(timed(lambda: caller.get(job)))

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield seconds
        finally:
            done.set()
        asking.result()


def listed(api: Api, **query: str) -> list[dict]:
    page = api.http.get("/v1/jobs", params=query).raise_for_status().json()
    return page["items"] + (listed(api, **query | {"cursor": page["next"]}) if page["next"] else [])


def many_small_jobs(api: Api, spec: dict, jobs: int, clients: int) -> bool:
    def send(number: int) -> None:
        ours, key = spec | {"labels": {"load": "yes", "number": str(number)}}, {"Idempotency-Key": str(number)}
        api.submit(ours, headers=key)
        api.submit(ours, headers=key | WAIT)

    first = api.run(spec)
    with asking_for_status(api, first) as status, ThreadPoolExecutor(clients) as pool:
        seconds = timed(lambda: list(pool.map(send, range(jobs))))
    found = listed(api, label="load=yes")
    right = {job["labels"]["number"] for job in found if job["summary"] == first["summary"]}
    doubled = sum(count - 1 for count in Counter(job["labels"]["number"] for job in found).values())
    print(f"  {jobs} jobs from {clients} clients in {seconds:.1f} s: {jobs - len(right)} lost, {doubled} doubled")
    print("    status meanwhile: median {:.0f} ms, 95th percentile {:.0f} ms".format(*percentiles(status)))
    return len(right) == jobs and not doubled


def write_plink(folder: Path, megabytes: int) -> list[Path]:
    """Random calls, none missing: each pair of bits is 00, 10 or 11."""
    markers, rng = megabytes * 10**6 * 4 // INDIVIDUALS, np.random.default_rng(1)
    bed, bim, fam = (folder / f"large.{ending}" for ending in ("bed", "bim", "fam"))
    calls = rng.integers(0, 256, markers * INDIVIDUALS // 4, np.uint8)
    bed.write_bytes(b"\x6c\x1b\x01" + (calls | (calls & 0x55) << 1).tobytes())
    bim.write_text("".join(f"1\tm{i}\t0\t{i + 1}\tA\tG\n" for i in range(markers)))
    fam.write_text("".join(f"f i{i} 0 0 0 -9\n" for i in range(INDIVIDUALS)))
    return [bed, bim, fam]


def status_beside_large_work(api: Api, small: dict, files: list[Path]) -> bool:
    large = api.submit(work.endless(work.population(api, 2000, 5000)))
    eventually(lambda: api.get(large)["status"] == "running")
    with asking_for_status(api, large) as status:
        sending = timed(lambda: accepted(api.post_files("genotypes", *files)))
        passing = [timed(lambda: api.run(small)) for _ in range(10)]
        time.sleep(10)
    still_running = api.get(large)["status"] == "running"
    api.http.delete(path_of(large)).raise_for_status()
    median, slow = percentiles(status)
    print(f"  beside a large job and an upload of {files[0].stat().st_size / 1e6:.0f} MB, sent in {sending:.1f} s")
    print(f"    {len(status)} status requests: median {median:.0f} ms, 95th percentile {slow:.0f} ms")
    print(f"    a small job, request to result: median {percentiles(passing)[0]:.0f} ms")
    return still_running and slow < STATUS_LIMIT_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stacks", nargs="*", default=["embedded", "full"])
    for name, default in (("--jobs", 500), ("--clients", 20), ("--upload-mb", 600)):
        parser.add_argument(name, type=int, default=default)
    options, passed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        files = write_plink(Path(folder), options.upload_mb)
        for name in options.stacks:
            print(name)
            with {"embedded": embedded, "full": full}[name]() as api:
                small = work.scan(work.population(api))
                alone = [timed(lambda: api.submit(small, headers=WAIT)) for _ in range(20)]  # noqa: B023
                print(f"  a small job alone, request to result: median {percentiles(alone)[0]:.0f} ms")
                passed.append(many_small_jobs(api, small, options.jobs, options.clients))
                passed.append(status_beside_large_work(api, small, files))
    print("passed" if all(passed) else "FAILED")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
