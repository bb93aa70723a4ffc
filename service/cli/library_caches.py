"""numba and matplotlib keep caches in the home folder, which a service account may not have or may not write to."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

_VARIABLES = {"NUMBA_CACHE_DIR": "numba", "MPLCONFIGDIR": "matplotlib"}


def give_libraries_a_cache(parent: Path | None = None) -> None:
    """Under `parent`, or else in a temporary folder. Call it before either is imported, when they read these."""
    unset = [variable for variable in _VARIABLES if not os.environ.get(variable)]
    if not unset or _has_own_cache():
        return
    if parent is None:
        parent = Path(tempfile.mkdtemp(prefix="kinfold-"))
        atexit.register(shutil.rmtree, parent, ignore_errors=True)
    for variable in unset:
        os.environ[variable] = str(parent / _VARIABLES[variable])


def _has_own_cache() -> bool:
    # Path.home() raises where there is none.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    nearest = next(folder for folder in (cache, *cache.absolute().parents) if os.access(folder, os.F_OK))
    return cache.is_absolute() and nearest.is_dir() and os.access(nearest, os.W_OK)
