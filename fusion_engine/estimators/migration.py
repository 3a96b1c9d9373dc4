"""Brings the description of a model that an earlier version saved up to today's format."""

from typing import Any


def migrated(description: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json as the newest format has it."""
    return _from_format_1(description) if description["format_version"] == 1 else description


def _from_format_1(description: dict[str, Any]) -> dict[str, Any]:
    """It has no checksum. Its views lack `origin["gaps"]`, so the model is built without fillings."""
    settings = {**description["settings"], "sentinels": False, "check_columns": False}
    return {**description, "settings": settings, "weights_sha256": None, "channels_first": None}
