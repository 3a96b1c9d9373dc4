"""The files of a source: listing them, telling when they change, and joining several sources' plans."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fusion_engine.basics.errors import DataError
from fusion_engine.data.dataset import TEST, TRAIN, VALIDATION
from fusion_engine.data.layout import digest
from fusion_engine.data.plan import Part, Plan, Rows
from fusion_engine.data.views import ViewSpec

SPLIT_WORDS = {
    **dict.fromkeys(("training", "train"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val"), VALIDATION),
    **dict.fromkeys(("testing", "test"), TEST),
}


def scored_split(split: int, all_splits: Collection[int | None]) -> int:
    """Return the split to store. Where there is no test set, results are reported on the validation set."""
    return TEST if split == VALIDATION and TEST not in all_splits else split


def natural_order(name: object) -> list[Any]:
    """Return a sorting key that puts "s2" before "s10"."""
    return [int(run) if place % 2 else run for place, run in enumerate(re.split(r"([0-9]+)", str(name)))]


def files_under(path: Path) -> Iterator[Path]:
    """Give a file itself, or the files below a folder, through links, but no stores or hidden files."""
    if not path.is_dir():
        yield path
        return
    for folder, subfolders, names in os.walk(path, onerror=_refuse, followlinks=True):
        here = Path(folder)
        if "zarr.json" in names:
            subfolders.clear()
            continue
        subfolders[:] = sorted(
            (name for name in subfolders if is_shown(name) and not _leads_back(here / name)),
            key=natural_order,
        )
        yield from (here / name for name in sorted(filter(is_shown, names), key=natural_order))


def is_shown(name: str) -> bool:
    """Tell a user's file from what an operating system, or a spreadsheet that is open, leaves beside it."""
    return not name.startswith((".", "~$")) and name.lower() not in ("__macosx", "thumbs.db", "desktop.ini")


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _refuse(error: OSError) -> None:
    raise DataError(f"{error.filename} can't be listed: {error.strerror}.") from error


def signature(files: Iterable[Path], *facts: Any) -> str:
    """Return a name that changes when one of these files or facts does, without reading the files."""
    return digest([facts, *((str(file), _state(file)) for file in files)])


def _state(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def join_plans(plans: dict[Path, Plan]) -> Plan:
    """Return one plan for the rows of all. Views are matched by name; sequences stay apart."""
    if len(plans) == 1:
        return next(iter(plans.values()))
    common = Path(os.path.commonpath([path.absolute().parent for path in plans]))
    specs: dict[str, tuple[ViewSpec, Path]] = {}
    parts, splits = [], _named_splits(plans, common)
    for path, plan in plans.items():
        for spec in plan.views:
            first, origin = specs.setdefault(spec.name, (spec, path))
            if _form(spec) != _form(first):
                raise DataError(
                    f'View "{spec.name}" is {_form(spec)} in {path}, but {_form(first)} in {origin}. '
                    "Import sources together only where views of one name are alike."
                )
            dtype = np.result_type(first.dtype, spec.dtype).name
            specs[spec.name] = first.model_copy(update={"dtype": dtype}), origin
        prefix = f"{path.absolute().relative_to(common).as_posix()}:"
        parts += [
            replace(part, load=partial(_joined_rows, part, prefix, splits.get(path))) for part in plan.parts
        ]
    orders = [plan.classes for plan in plans.values()]
    return Plan(
        views=[spec for spec, _ in specs.values()],
        parts=parts,
        classes=orders[0] if all(order == orders[0] for order in orders) else None,
        notes=tuple(note for plan in plans.values() for note in plan.notes),
        generated=any(plan.generated for plan in plans.values()),
        skipped=tuple(entry for plan in plans.values() for entry in plan.skipped),
        settings=next(iter(plans.values())).settings,
        tallies=tuple(tally for plan in plans.values() for tally in plan.tallies),
    )


def _form(spec: ViewSpec) -> str:
    channels = f" with channels {', '.join(spec.channels)}" if spec.channels else ""
    return f"{spec.kind} {spec.shape}{channels}" + (f" in windows of {spec.window}" if spec.window else "")


def _named_splits(paths: Iterable[Path], common: Path) -> dict[Path, int]:
    """Return the splits of sources such as train.npz beside test.npz; none without a training set."""
    splits = {}
    for path in paths:
        words = re.findall("[a-z]+", str(path.absolute().relative_to(common)).lower())
        if len(named := {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}) == 1:
            splits[path] = named.pop()
    found = set(splits.values())
    return {path: scored_split(split, found) for path, split in splits.items() if found > {TRAIN}}


def _joined_rows(part: Part, prefix: str, split: int | None) -> Iterator[Rows]:
    for rows in part.load():
        if split is not None and rows.split is None and rows.views:
            rows = replace(rows, split=np.full(next(iter(rows.views.values())).shape[0], split))
        sequence = rows.sequence
        if sequence is None and rows.stamp_ns is not None:
            sequence = np.full(len(rows.stamp_ns), "")
        sequence, ids = (
            None if column is None else np.char.add(prefix, np.asarray(column).astype(str))
            for column in (sequence, rows.ids)
        )
        yield replace(rows, sequence=sequence, ids=ids)
