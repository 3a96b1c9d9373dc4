"""Open and write stores: zarr v3 folders that hold a data set of any size."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fusion_engine.basics.errors import DataError, FusionWarning, unknown
from fusion_engine.data.account import SAMPLE, Tally
from fusion_engine.data.arrays import ChannelsFirst, as_dataset
from fusion_engine.data.cache import cache_folder, keep_if_cached
from fusion_engine.data.dataset import Dataset
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.s3.address import Address, Place, as_place
from fusion_engine.data.sensor_lists import cloud_view
from fusion_engine.data.store.building import StoreBuilder, workshop
from fusion_engine.data.store.chunks import StoredRows, sharding_of
from fusion_engine.data.store.layout import is_store, read_columns, read_manifest
from fusion_engine.data.store.uploading import require_room, upload
from fusion_engine.data.views import Kind, View, ViewSpec

__all__ = ["is_store", "open_store", "plan_of", "require_every_shard", "write_store"]


def open_store(path: str | Place) -> Dataset:
    """Return the data set at a path or at `s3://BUCKET/KEY`. Its views are read as rows are asked for.

    `info` holds `path`, `reader`, `generated`, `notes`, `skipped`, the import's `account`, and the
    content's `fingerprint`.
    """
    place = as_place(path)
    path = place.listed() if isinstance(place, Address) else place.resolve()
    if isinstance(path, Path):
        keep_if_cached(path)
    manifest = read_manifest(path)
    views = {}
    columns: dict[str, Any] = read_columns(path, manifest)
    for entry in manifest["views"]:
        spec, array, fingerprint = ViewSpec.parse(entry["spec"]), entry["array"], entry["fingerprint"]
        shard_rows = manifest.get("shard_rows", {}).get(spec.name) or sharding_of(spec).shard_rows
        source = StoredRows(path / "views" / array, spec, fingerprint, manifest["rows"], shard_rows)
        views[spec.name] = View(spec, source, columns.pop(f"present/{array}"), fingerprint)
    store = Dataset(views, **columns, info={**manifest["info"], "path": str(path)})
    if isinstance(path, Address):  # Another tool's upload may have brought the manifest early.
        require_every_shard(store)
    return store


def write_store(
    path: str | Place,
    views: Any,
    labels: Any = None,
    *,
    sequence: Any = None,
    stamp: Any = None,
    groups: Any = None,
    kinds: Mapping[str, Kind] | None = None,
    channels_first: ChannelsFirst = None,
    overwrite: bool = False,
) -> Dataset:
    """Write `views` (a dict or list of arrays, or a data set, which is streamed) and return the store.

    A row that is all NaN is missing. Any other NaN or infinite cell is a gap, with a warning.
    kinds: view name to kind, where shape and type don't tell it, as for `{"net": "logits"}`.
    channels_first: whether series are (N, C, T), for all or by name. Unsaid, those that look so are refused.
    """
    data = as_dataset(
        views, labels, sequence=sequence, stamp=stamp, groups=groups, channels_first=channels_first
    )
    for name, kind in (kinds or {}).items():
        if name not in data.views:
            raise DataError(f"kinds: {unknown('view', name, data.views)}")
        data = replace(data, views={**data.views, name: _with_kind(data.views[name], kind)})
    if not len(data):
        raise DataError("There are no rows to write. Give at least one sample.")
    plan = plan_of(data)
    with _workshop_for(as_place(path), overwrite) as folder:
        builder = StoreBuilder(folder, plan.views)
        builder.append(_all_rows(data))
        builder.finish(plan.classes, {k: v for k, v in data.info.items() if k not in ("path", "source_key")})
    store = open_store(path)
    for note in store.info["notes"]:
        if note not in plan.notes:
            warnings.warn(note, FusionWarning, stacklevel=2)
    return store


@contextmanager
def _workshop_for(place: Place, overwrite: bool) -> Iterator[Path]:
    if isinstance(place, Path):
        with workshop(place, overwrite) as folder:
            yield folder
        return
    require_room(place, overwrite)
    (uploads := cache_folder() / "uploads").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=uploads) as scratch:
        with workshop(Path(scratch, place.name), overwrite) as folder:
            yield folder
        upload(Path(scratch, place.name), place, overwrite)


def require_every_shard(store: Dataset) -> None:
    """Make a lost or cut file show at once, and not when its rows are read."""
    for view in store.views.values():
        assert isinstance(view.source, StoredRows)
        view.source.require_every_shard()


def plan_of(data: Dataset, name: str = "data") -> Plan:
    """Return a plan that imports `data` as it is, reading its views a piece at a time."""
    return Plan(
        views=[view.spec for view in data.views.values()],
        parts=[Part(name, len(data), lambda: [_all_rows(data)])],
        classes=None if data.classes is None else list(data.classes),
        notes=tuple(data.info.get("notes", ())),
        generated=data.info.get("generated", False),
        skipped=tuple(data.info.get("skipped", ())),
        tallies=(Tally("row", name, len(data), {SAMPLE: len(data)}),),
    )


def _all_rows(data: Dataset) -> Rows:
    present = {name: view.present for name, view in data.views.items()}
    return Rows(
        data.views, present, data.labels, data.sequence, data.stamp_ns, data.group, data.split, data.ids
    )


def _with_kind(view: View, kind: Kind) -> View:
    spec = view.spec
    if kind == "points" != spec.kind:
        return cloud_view(spec.name, (view[row] for row in range(len(view))))
    if kind == "audio" != spec.kind:
        raise DataError(f'View "{spec.name}" has no rate. Give each clip as Sound(samples, rate_hz).')
    changed = ViewSpec.parse({**spec.model_dump(), "kind": kind})
    axes, dtype = len(changed.traits.sample_shape), changed.traits.dtype
    if len(spec.shape) != axes or dtype not in (None, spec.dtype):
        raise DataError(
            f'View "{spec.name}" has {spec.dtype} rows of shape {spec.shape}, but a row of kind "{kind}" '
            f"is {dtype or 'numbers'} with {axes} axes. Convert the array, or choose another kind."
        )
    if not (dtype or spec.dtype.startswith("float")):
        changed = changed.model_copy(update={"dtype": "float32"})
    return replace(view, spec=changed)
