import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parent.parent
REQUIREMENTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
DECLARED = {re.match(r"[\w-]+", line)[0]: line for line in REQUIREMENTS}


def imported_modules():
    for file in (file for layer in ("core", "store", "worker", "service") for file in (ROOT / layer).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module


def test_all_that_is_imported_is_declared():
    packages = {module.partition(".")[0] for module in imported_modules()} - sys.stdlib_module_names - {"kinfold"}
    providers = packages_distributions()
    distributions = {providers[package][0].lower().replace("_", "-") for package in packages}
    assert distributions - DECLARED.keys() == set()


def test_libraries_whose_private_methods_are_overridden_have_an_upper_bound():
    assert all("<" in DECLARED.get(name, "") for name in ("billiard", "celery", "kombu"))
