"""Where automatic imports and frozen features are kept. Deleting it only costs time."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from fusion_engine.data.s3.address import require_on_disk


def cache_folder(chosen: str | Path | None = None) -> Path:
    """Return `chosen`, else the folder that FUSION_ENGINE_CACHE names, else the user's cache."""
    folder = chosen or os.environ.get("FUSION_ENGINE_CACHE") or user_cache_path("fusion-engine")
    require_on_disk(folder)
    return Path(folder)
