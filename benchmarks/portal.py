"""What a portal waits for: one sample scored in one call, and other requests meanwhile."""

import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.data import Setting
from benchmarks.measuring import Row, service
from kinfold.service.client import Client, Resource

CALLS = 100


def one_sample(setting: Setting) -> Iterator[Row]:
    with service() as client:
        data = setting.population().upload(client)
        fit = client.run({"type": "fit", "data": data, "traits": ["t1"]})
        scoring, others = latencies(client, fit)
    work = "Scoring one sample of 50,000 markers in one call, with a fit of 5,000"
    beside = f"a GET meanwhile: {percentiles(others)}"
    yield Row(work, percentiles(scoring), beside)


def latencies(client: Client, fit: Resource) -> tuple[list[float], list[float]]:
    """Each sample is another, drawn at the fit's allele frequencies. The first two warm the model."""
    markers = client.table(client.dataset(fit["spec"]["data"]["genotypes"]), "markers")
    rng = np.random.default_rng(0)
    samples = (
        dict(zip(markers["marker"], rng.binomial(2, markers["frequency"]).tolist(), strict=True))
        for _ in range(CALLS + 2)
    )
    bodies = [json.dumps({"samples": [{"id": "new", "calls": calls}]}).encode() for calls in samples]

    def score(body: bytes) -> float:
        headers = {"Content-Type": "application/json"}
        return milliseconds(
            lambda: client.http.post(f"{fit.path}/score", content=body, headers=headers).raise_for_status()
        )

    with ThreadPoolExecutor(1) as pool:
        list(map(score, bodies[:2]))
        scoring, others = pool.submit(lambda: list(map(score, bodies[2:]))), []
        while not scoring.done():
            others.append(milliseconds(lambda: client.job(fit.id)))
            time.sleep(0.05)
    return scoring.result(), others


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def percentiles(times: list[float]) -> str:
    return f"median {np.median(times):.0f} ms, 95th percentile {np.percentile(times, 95):.0f} ms"
