import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kinfold.service.api.app import create_app
from kinfold.service.api.openapi import openapi_text
from kinfold.service.api.schemas import JobSpec
from kinfold.worker.jobs.registry import ANALYSES
from tests.harness import work
from tests.harness.api import PATIENCE

TEXT = openapi_text(create_app())
DOCUMENT = json.loads(TEXT)
SCHEMAS = DOCUMENT["components"]["schemas"]
OPERATIONS = [operation for item in DOCUMENT["paths"].values() for operation in item.values()]


def nodes(value, seen, path=""):
    """Every object inside, with where it is. References are followed."""
    if isinstance(value, dict):
        yield path, value
        if (name := value.get("$ref", "").rpartition("/")[2]) and name not in seen:
            seen.add(name)
            yield from nodes(SCHEMAS[name], seen, name)
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if key not in ("examples", "default"):
            yield from nodes(inner, seen, f"{path}.{key}")


def test_the_committed_document_is_current():
    committed = Path(__file__).parents[2] / "openapi/openapi.json"
    is_current = committed.read_text(encoding="utf-8") == TEXT
    assert is_current, "Run: kinfold openapi > openapi/openapi.json"


def test_every_field_parameter_and_operation_is_described():
    fields = {f"{name}.{key}": each for name in SCHEMAS for key, each in SCHEMAS[name].get("properties", {}).items()}
    parameters = {f"{op['operationId']} {each['name']}": each for op in OPERATIONS for each in op.get("parameters", [])}
    everything = fields | parameters | {op["operationId"]: op for op in OPERATIONS}
    assert [name for name, each in everything.items() if not each.get("description")] == []
    assert len({op["operationId"] for op in OPERATIONS}) == len(OPERATIONS)


def test_no_two_schemas_share_a_name():
    assert [name for name in SCHEMAS if "__" in name or "-" in name] == []


def test_every_count_and_list_of_a_request_has_a_maximum():
    requests = [[op.get("requestBody"), op.get("parameters")] for op in OPERATIONS]
    bounds = {"integer": {"maximum", "exclusiveMaximum", "enum", "const"}, "array": {"maxItems"}}
    counts = [
        (path, node, bounds[kind]) for path, node in nodes(requests, set()) if (kind := str(node.get("type"))) in bounds
    ]
    unbounded = {path for path, node, keywords in counts if keywords.isdisjoint(node)}
    cells = {path for path in unbounded if ".records.items." in path or ".planned.items." in path}
    assert unbounded - cells == set()  # A cell's value is no count.


@pytest.mark.parametrize("name", ANALYSES)
def test_every_job_type_has_a_valid_example(name):
    example = DOCUMENT["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]["examples"][name]
    assert JobSpec.model_validate(example["value"]).root.type == name


def test_the_api_pages_work_offline_and_can_authorize(api):
    assets = re.findall(r'(?:src|href)="([^"]+)"', api.http.get("/docs").text)
    assert len(assets) >= 2
    assert all(asset.startswith("/") and api.http.get(asset).is_success for asset in assets)
    assert api.http.get("/openapi.json").json()["components"]["securitySchemes"]["ApiKey"]["scheme"] == "bearer"


@pytest.mark.xdist_group("guarded")
def test_schemathesis_finds_no_500_and_no_departure(guarded, tmp_path):
    caller = guarded.caller("schemathesis")
    data = work.population(caller, 40, 60)
    job = caller.run(work.scan(data))
    known = {"job": (job["id"], "associations", "qq"), "dataset": (data["genotypes"], "markers", "allele_frequency")}
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-operation-id = "{verb}_{what}_{view}"\n'
            f'parameters = {{ id = "{id_}", name = "{name}" }}\n'
            for what, (id_, table, plot) in known.items()
            for verb, view, name in (("get", "table", table), ("download", "table", table), ("get", "plot", plot))
        )
    )
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{caller.url}/openapi.json", "--seed=1"]
    command += [f"--checks={checks},response_schema_conformance", "--phases=examples,fuzzing", "--max-examples=12"]
    command += [f"--request-timeout={PATIENCE}"]
    command += ["--suppress-health-check=all", "--header", f"Authorization: {caller.http.headers['authorization']}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=os.environ | {"NO_PROXY": "*"})
    for each in caller.http.get("/v1/jobs", params={"limit": 500}).json()["items"]:
        caller.http.post(f"/v1/jobs/{each['id']}/cancel")
    assert done.returncode == 0, re.sub(r"(%\w\w){20,}", "…", done.stdout)[-6000:] + done.stderr[-2000:]
    assert f"Tested: {len(OPERATIONS)}" in done.stdout
