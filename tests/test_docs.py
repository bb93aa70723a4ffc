"""Runs the manual's examples against a live service.

Each page has a scratch folder that starts with `examples` and the output of `kinfold demo --out demo`. Its `sh` blocks
run in one shell. Its `python` blocks run as one script, in the place of the last of them.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kinfold.service.api.schemas import JobSpec
from kinfold.worker.jobs.registry import ANALYSES
from tests.harness.processes import environment

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# curl exits with 0 whatever the service answers, unless told otherwise.
REFUSED_OR_FAILED = re.compile(r'"type": ?"about:blank"|"status": ?"failed"')


def blocks(page, *languages):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(language, re.sub(f"(?m)^{indent}", "", code)) for indent, language, code in found if language in languages]


def pages_with(*languages):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, *languages)]


def script_of(page):
    examples = blocks(page, "sh", "python")
    python = "\n".join(code for language, code in examples if language == "python")
    last = max((index for index, (language, _) in enumerate(examples) if language == "python"), default=None)
    return "\n".join(
        f"python - <<'END_OF_EXAMPLE'\n{python}END_OF_EXAMPLE" if index == last else code
        for index, (language, code) in enumerate(examples)
        if language == "sh" or index == last
    )


@pytest.mark.parametrize("page", pages_with("sh", "python"))
def test_examples_work_as_pasted(page, service, demo, tmp_path):
    script = script_of(page).replace("http://127.0.0.1:8000", service.api.url)
    if absent := [tool for tool in ("bash", "curl", "jq") if tool in f"bash {script}" and not shutil.which(tool)]:
        pytest.skip(f"{absent[0]} is not installed")
    shutil.copytree(demo.folder, tmp_path / "demo")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=tmp_path,
        env=environment(url=service.api.url, PATH=path, NO_PROXY="127.0.0.1"),
        capture_output=True,
        text=True,
        errors="replace",
        timeout=600,
    )
    assert shell.returncode == 0, shell.stdout[-2000:] + shell.stderr[-4000:]
    assert not REFUSED_OR_FAILED.search(shell.stdout), shell.stdout[-4000:]


@pytest.mark.parametrize("page", pages_with("json"))
def test_json_is_valid_and_so_are_the_job_specs_in_it(page):
    for _, code in blocks(page, "json"):
        document = json.loads(re.sub(r'"<[\w ]+>"', '"placeholder"', code))
        if isinstance(document, dict) and document.get("type") in ANALYSES and "status" not in document:
            JobSpec.model_validate(document)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)$", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_readme_leads_to_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {ROOT / link for link in links(readme)}
