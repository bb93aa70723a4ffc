"""A dataset is admitted by its memory, as a job is."""

import gzip

import numpy as np
import pytest

pytestmark = pytest.mark.xdist_group("guarded")


def test_a_small_upload_that_cannot_fit_is_refused_at_once(guarded, tmp_path):
    """Six million markers need gigabytes for their descriptions, however well they pack."""
    calls = np.random.default_rng(0).choice([b"0,1", b"2,1", b"1,1"], 1000, p=[0.98, 0.01, 0.01])
    rows = b"".join(b"m,%s\n" % pair for pair in calls.tolist())
    api = guarded.caller("panels")
    for name, repeats in (("large.csv.gz", 6000), ("small.csv.gz", 1)):
        (tmp_path / name).write_bytes(gzip.compress(b"marker,x,y\n" + rows * repeats, 1))
    answer = api.post_files("genotypes", tmp_path / "large.csv.gz")
    assert (answer.status_code, answer.json()["code"]) == (422, "not_enough_memory")
    assert "Upload fewer markers" in answer.json()["detail"]
    assert api.http.get("/v1/datasets").json()["items"] == []
    assert api.post_files("genotypes", tmp_path / "small.csv.gz").status_code == 202
