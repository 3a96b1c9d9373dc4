"""Installs plugins where only one test sees them."""

import subprocess
import sys
from contextlib import contextmanager
from importlib import invalidate_caches
from pathlib import Path

from fusion_engine.components import registry

ROOT = Path(__file__).parents[1]
# Builds with what is installed, and downloads nothing.
OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]


def pip(*arguments, python=sys.executable):
    done = subprocess.run(
        [python, "-m", "pip", *map(str, arguments), *OFFLINE], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def write_plugin(site, name, code):
    """Lay out a one-file distribution as pip would."""
    record = site / f"{name}-1.2.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\n")
    (record / "entry_points.txt").write_text(f"[fusion_engine]\n{name} = {name}\n")
    (site / f"{name}.py").write_text(code)


@contextmanager
def installed(site):
    """Start a new registry that sees `site`, and afterwards forget all that came from there."""
    before = vars(registry()).copy()  # other tests have registered components by hand
    sys.path.append(str(site))
    invalidate_caches()
    registry.cache_clear()
    try:
        yield
    finally:
        sys.path.remove(str(site))
        registry.cache_clear()
        vars(registry()).update(before)
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(site)):
                del sys.modules[name]
