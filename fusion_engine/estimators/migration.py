"""Brings a model that an earlier version saved up to today's format."""

import re
from typing import Any

import torch
from torch import Tensor

from fusion_engine.components.per_view import view_key

# Format 1 kept a view's tensors under its position, for which {} stands here.
_MOVED_SINCE_FORMAT_1 = {
    r"backbones\.(\d+)\.": "embedding.{}.backbone.",
    r"network\.encoders\.(\d+)\.": "learners.0.encoders.{}.",
    r"network\.heads\.(\d+)\.": "learners.0.heads.{}.",
    r"network\.": "learners.0.",
    r"gates\.(\d+)\.": "trust.gates.{}.",
    r"coherence\.projections\.(\d+)\.": "trust.cross_check.coherence.projections.{}.",
    r"coherence\.": "trust.cross_check.coherence.",
    r"calibrations\.": "trust.calibrations.",
}


def migrated(description: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a model.json as the newest format has it."""
    if description["format_version"] != 1:
        return description
    # Its views lack `origin["gaps"]`, so the model is built without fillings.
    settings = {**description["settings"], "learner": "network", "sentinels": False, "check_columns": False}
    if description["task"] == "classify":
        settings["check_stuck"] = False
    settings["novelty"] = False
    settings["views"] = {name: _as_normalised_then(view) for name, view in settings["views"].items()}
    lacking = {"learners": ["network"], "weights_sha256": None, "channels_first": None}
    return {**description, "settings": settings, **lacking}


def _as_normalised_then(view: dict[str, Any]) -> dict[str, Any]:
    if (view.get("encoder") or {}).get("name") != "torchvision":
        return view
    return {**view, "encoder": {**view["encoder"], "normalise": "imagenet"}}


def migrated_tensors(
    tensors: dict[str, Tensor], format_version: int, views: list[str], classes: int
) -> dict[str, Tensor]:
    """Return the content of a model.safetensors as the newest format has it, for a model of these views."""
    if format_version != 1:
        return tensors
    moved = {_moved(name, views): tensor for name, tensor in tensors.items()}
    if {"weighing.alone", "weighing.together"} <= moved.keys():
        moved["trust.cross_check.honesty"] = moved.pop("weighing.alone").unsqueeze(0)
        # It had one weight for each view and any pseudo-view, however many views a sample had.
        scales = torch.cat([moved.pop("weighing.together"), torch.ones(2, 1, 1)])[: len(views) + 2]
        moved["trust.weights.scales"] = scales.expand(2, 1, -1, 1, 1)
        moved["trust.cross_check.suspicion"] = torch.full((len(views), 1), 0.05)
        moved["trust.weights.commonness"] = torch.zeros(classes)
        moved["trust.carrying"] = torch.ones(len(views), 1)
    for name in [name for name in moved if re.fullmatch(r"trust\.calibrations\.\d\.table", name)]:
        # It had one threshold for the sets, which came before that for answering.
        moved[name] = moved[name][:, [0, 2] + [1] * classes]
    return moved


def _moved(name: str, views: list[str]) -> str:
    keys = {str(position): view_key(view) for position, view in enumerate(views)}
    for old, new in _MOVED_SINCE_FORMAT_1.items():
        if found := re.match(old, name):
            return new.format(*map(keys.get, found.groups())) + name[found.end() :]
    return name
