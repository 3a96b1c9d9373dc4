"""The state of a training loop, kept after each epoch."""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.data.digest import digest
from fusion_engine.data.writing import writing
from fusion_engine.training import ranks


@dataclass
class TrainingState:
    """history: a record for each finished epoch. kept: the weights after `kept_epoch`, the choice so far."""

    history: list[dict[str, Any]] = field(default_factory=list)
    kept: dict[str, Tensor] = field(default_factory=dict)
    kept_epoch: int = 0

    def keep(self, network: nn.Module) -> None:
        self.kept = {name: value.detach().clone() for name, value in network.state_dict().items()}
        self.kept_epoch = len(self.history)

    def save(self, path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> None:
        """Replace the file in one step, so that a kill leaves the last epoch's."""
        if not ranks.is_first():
            return
        parts = {"network": network.state_dict(), **optimiser.state_dict()["state"]}
        if self.kept_epoch != len(self.history):
            parts["kept"] = self.kept
        tensors = {f"{p}/{name}": x.contiguous() for p, part in parts.items() for name, x in part.items()}
        metadata = {"history": json.dumps(self.history), "kept_epoch": str(self.kept_epoch)}
        with writing("The checkpoint", path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                save_file(tensors, path.with_suffix(".partial"), metadata)
                path.with_suffix(".partial").replace(path)
            finally:
                path.with_suffix(".partial").unlink(missing_ok=True)

    @classmethod
    def restore(cls, path: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> "TrainingState":
        """Continue from the first rank's file, or start afresh if it has none."""
        saved = ranks.from_first(_read(path) if ranks.is_first() and path.exists() else None)
        if saved is None:
            return cls()
        parts, metadata = saved
        network.load_state_dict(parts["network"])
        moments = {int(key): part for key, part in parts.items() if key.isdigit()}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
        for parameter, state in optimiser.state.items():
            # Fused Adam walks raw memory, so moments must be laid out like their weights.
            state.update({k: torch.empty_like(parameter).copy_(x) for k, x in state.items() if x.ndim})
        kept = parts.get("kept", parts["network"])
        return cls(json.loads(metadata["history"]), kept, int(metadata["kept_epoch"]))


def claim(folder: Path, facts: list[Any], arrays: list[np.ndarray]) -> None:
    """Mark a checkpoint folder as belonging to the fit with these facts and arrays, or refuse another's."""
    contents = [sha256(array.tobytes()).hexdigest() for array in arrays]
    mark, name = folder / "fit.sha256", digest([facts, contents])
    if ranks.is_first() and not any(folder.glob("*.safetensors")):
        with writing("The checkpoint", folder):
            folder.mkdir(parents=True, exist_ok=True)
            mark.write_text(name)
    if not ranks.from_first(mark.exists() and mark.read_text() == name):
        raise SettingsError(
            f'The checkpoint in "{folder}" is from a fit with other data, settings or seed. Use the same '
            "ones, with a fixed random_state, or choose an empty folder."
        )


def _read(path: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, str]]:
    parts: dict[str, dict[str, Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/", 1)
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            return parts, file.metadata()
    except SafetensorError as error:
        raise DataError(
            f'The checkpoint "{path}" is damaged. Delete it, and that part trains anew.'
        ) from error
