"""Export a run, with what its pipeline knows: how its files are read, and where its data is."""

from collections.abc import Sequence
from pathlib import Path

from fusion_engine.basics.progress import Progress, silent
from fusion_engine.data.s3.address import Place
from fusion_engine.estimators.loading import load
from fusion_engine.export import export_model
from fusion_engine.export.folder import refuse_if_taken
from fusion_engine.export.ros_package import PACKAGE
from fusion_engine.pipeline.trained import open_trained, run_settings
from fusion_engine.runtime.manifest import Manifest


def export_run(
    run: Path,
    folder: Path,
    *,
    int8: bool = False,
    paths: Sequence[Place] | None = None,
    package: str = PACKAGE,
    overwrite: bool = False,
    allow_code: bool = False,
    cache: Path | None = None,
    progress: Progress = silent,
) -> Manifest:
    """Export a run folder. int8 is calibrated and measured on `paths`, by default on the run's own data."""
    refuse_if_taken(folder, overwrite)
    model, data = load(run, allow_code=allow_code), None
    source = run_settings(run).data
    if int8 and (paths := paths or source.paths):
        trained = open_trained(
            run, paths, device="cpu", allow_code=allow_code, cache=cache, progress=progress
        )
        model, data = trained.model, trained.data
    reader = None
    if source.reader:
        # A file that an option names, such as a table of labels, belongs to the training data.
        files = {key for key, value in source.reader if isinstance(value, Path)}
        reader = {key: value for key, value in source.reader.as_settings().items() if key not in files}
    return export_model(
        model,
        folder,
        int8=int8,
        data=data,
        reader=reader,
        package=package,
        overwrite=overwrite,
        progress=progress,
    )
