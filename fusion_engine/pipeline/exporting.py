"""Export a run, with what its pipeline knows: how its files are read, and where its data is."""

from collections.abc import Sequence
from pathlib import Path

from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.splits import assign_test
from fusion_engine.estimators.loading import load
from fusion_engine.export import export_model
from fusion_engine.export.folder import refuse_if_taken
from fusion_engine.pipeline.document import read_document
from fusion_engine.pipeline.loading import parse_document
from fusion_engine.pipeline.trained import open_trained
from fusion_engine.runtime.manifest import Manifest
from fusion_engine.settings.pipeline import RunSettings


def export_run(
    run: Path,
    folder: Path,
    *,
    int8: bool = False,
    paths: Sequence[Path] | None = None,
    overwrite: bool = False,
    allow_code: bool = False,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Manifest:
    """Export a run folder. int8 is calibrated and measured on `paths`, by default on the run's own data."""
    refuse_if_taken(folder, overwrite)
    model, data = load(run, allow_code=allow_code), None
    document = read_document(run / "pipeline.yaml")
    document.values = {key: value for key, value in document.values.items() if key == "data"}
    source = parse_document(RunSettings, document).data
    if int8 and (paths := paths or source.paths):
        trained = open_trained(
            run, paths, device="cpu", allow_code=allow_code, cache=cache, progress=progress
        )
        model, data, settings = trained.model, trained.data, trained.settings
        if model.task == "classify" and data.info["fingerprint"] == trained.metrics["data"].get(
            "fingerprint"
        ):
            data = assign_test(data, settings.data.split.test, settings.split_seed)
    reader = source.reader and source.reader.as_settings()
    return export_model(
        model, folder, int8=int8, data=data, reader=reader, overwrite=overwrite, progress=progress
    )
