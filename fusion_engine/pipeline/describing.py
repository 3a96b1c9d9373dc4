"""What a store or a run folder holds, as JSON values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.dataset import TEST, TRAIN, UNLABELLED, VALIDATION, Dataset
from fusion_engine.data.s3.address import Address, as_place
from fusion_engine.data.store import is_store, open_store
from fusion_engine.pipeline.document import read_document
from fusion_engine.pipeline.folder import RunFolder, is_run, read_json


def describe(
    path: Path, cache: Path | None = None, progress: Progress = silent, sets: Sequence[str] = ()
) -> dict[str, Any]:
    """Describe a run folder or a store. Anything else is first imported into the cache, as `sets` say."""
    is_data = isinstance(place := as_place(path), Address) or is_store(path)
    if sets and (is_run(path) or is_data):
        raise SettingsError(f"--set tells how to read files, but {place} is read already. Leave it out.")
    if is_run(path):
        metrics = path / "metrics.json"
        return {
            "kind": "run",
            "path": str(path),
            "model": read_json(path / "model.json"),
            "pipeline": read_document(path / "pipeline.yaml").values,
            "metrics": read_json(metrics) if metrics.exists() else None,
        }
    if RunFolder(path).interrupted:
        raise DataError(f"{path} holds an unfinished run. Finish it with `fusion-engine run --resume`.")
    if (path / "sweep-state").is_dir():
        raise DataError(f"{path} is a sweep, not a store or a run. Open its report.html or results.csv.")
    if (path / "manifest.json").is_file() and any(path.glob("*.onnx")):
        raise DataError(f"{path} is an export, not a store or a run. Its manifest.json describes it.")
    if is_data:
        return describe_data(open_store(path))
    # Only an import needs the plugins, and with them torch.
    from fusion_engine.components.importing import open_data
    from fusion_engine.pipeline.loading import import_settings, overrides_from

    reader, how = import_settings(overrides_from(sets))
    data = open_data(
        path, reader, how.window, cache=cache, limit=how.limit, skip_bad=how.skip_bad, progress=progress
    )
    return describe_data(data) | {"path": str(path)}


def describe_data(data: Dataset) -> dict[str, Any]:
    classes, unlabelled = {}, len(data)
    if data.classes is not None and data.targets is not None:
        counts = np.bincount(data.targets[data.targets != UNLABELLED], minlength=len(data.classes))
        classes = dict(zip(map(str, data.classes.tolist()), counts.tolist(), strict=True))
        unlabelled -= int(counts.sum())
    parts = {} if data.split is None else {"train": TRAIN, "validation": VALIDATION, "test": TEST}
    return {
        "kind": "store",
        "samples": len(data),
        "views": {
            name: view.spec.model_dump(mode="json", exclude={"name"})
            | {"missing": int((~view.present).sum())}
            for name, view in data.views.items()
        },
        "classes": classes,
        "unlabelled": unlabelled,
        "sequences": 0 if data.sequence is None else len(np.unique(data.sequence)),
        "groups": 0 if data.group is None else len(np.unique(data.group)),
        "split": {name: int(np.sum(data.split == part)) for name, part in parts.items()},
        "window": next((v.spec.window.model_dump() for v in data.views.values() if v.spec.window), None),
        **{
            key: data.info.get(key)
            for key in ("path", "reader", "generated", "notes", "skipped", "fingerprint")
        },
        "account": data.info.get("account") or None,
    }
