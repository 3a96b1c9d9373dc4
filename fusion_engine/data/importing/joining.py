"""Makes one plan of several sources: those that share views are stacked, and the rest paired by key."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fusion_engine.basics.errors import AmbiguousError, DataError
from fusion_engine.data.dataset import TRAIN
from fusion_engine.data.importing.pairing import pair_plans
from fusion_engine.data.plan import Part, Plan, Rows, combined
from fusion_engine.data.sources import NoSamplesError, entries_under, naming_files, scored_split, splits_in
from fusion_engine.data.views import ViewSpec


def plan_each(planners: Mapping[Path, Callable[[], Plan]]) -> dict[Path, Plan]:
    """Return each source's plan. Among several, a bad source fails later, where it can be skipped."""
    plans = {}
    for path, planner in planners.items():
        try:
            with naming_files(path):
                plans[path] = planner()
        except DataError as error:
            if isinstance(error, AmbiguousError) or len(planners) == 1:
                raise
            harmless = Plan([], [], used_files={}, unused_files={path: "holds no samples"})
            plans[path] = harmless if isinstance(error, NoSamplesError) else failing_plan(path, error)
    return plans


def failing_plan(path: Path, error: DataError) -> Plan:
    """Return a plan without views, whose one part raises `error`."""

    def load() -> list[Rows]:
        raise error

    return Plan([], [Part(str(path), 0, load, files=(path,))], used_files={path: "data"})


def with_failures(plan: Plan, failing: Sequence[Plan]) -> Plan:
    """Return the plan with the parts that will fail in front, so that they stop an import early."""
    if not failing:
        return plan
    parts = [part for other in (*failing, plan) for part in other.parts]
    return replace(combined([plan, *failing], plan.views, parts), classes=plan.classes)


def join_plans(plans: dict[Path, Plan]) -> Plan:
    """Return one plan for the samples of all. Views are matched by name; sequences stay apart."""
    if len(plans) == 1:
        return next(iter(plans.values()))
    if any(plan.used_files is not None for plan in plans.values()):
        plans = {path: _with_used_files(path, plan) for path, plan in plans.items()}
    common = Path(os.path.commonpath([path.absolute().parent for path in plans]))
    families = _families({path: plan for path, plan in plans.items() if plan.views})
    stacks = {next(iter(family)): _stacked(family, common, len(families) == 1) for family in families}
    joined = (
        pair_plans(stacks) if len(stacks) > 1 else next(iter(stacks.values()), Plan([], [], used_files={}))
    )
    return with_failures(joined, [plan for plan in plans.values() if not plan.views])


def _with_used_files(path: Path, plan: Plan) -> Plan:
    if plan.used_files is not None:
        return plan
    files = (file for file in entries_under(path) if file not in plan.unused_files)
    return replace(plan, used_files=dict.fromkeys(files, "data"))


def _families(plans: dict[Path, Plan]) -> list[dict[Path, Plan]]:
    """Return the sources in groups that have no view in common."""
    families: list[set[str]] = []
    for plan in plans.values():
        names = {spec.name for spec in plan.views}
        kin = [family for family in families if family & names]
        families = [family for family in families if family not in kin] + [names.union(*kin)]
    groups: dict[int, dict[Path, Plan]] = {}
    for path, plan in plans.items():
        index = next(index for index, family in enumerate(families) if plan.views[0].name in family)
        groups.setdefault(index, {})[path] = plan
    return list(groups.values())


def _stacked(plans: dict[Path, Plan], common: Path, with_source_in_ids: bool) -> Plan:
    if len(plans) == 1 and not with_source_in_ids:
        return next(iter(plans.values()))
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
        marked = partial(_marked_rows, prefix, prefix * with_source_in_ids, splits.get(path))
        parts += [
            replace(part, load=partial(marked, part.load), peek=part.peek and partial(marked, part.peek))
            for part in plan.parts
        ]
    return combined(list(plans.values()), [spec for spec, _ in specs.values()], parts)


def _form(spec: ViewSpec) -> str:
    channels = f" with channels {', '.join(spec.channels)}" if spec.channels else ""
    return f"{spec.kind} {spec.shape}{channels}" + (f" in windows of {spec.window}" if spec.window else "")


def _named_splits(paths: Iterable[Path], common: Path) -> dict[Path, int]:
    """Return the splits of sources such as train.npz beside test.npz; none without a training set."""
    named = {path: splits_in(path.absolute().relative_to(common)) for path in paths}
    splits = {path: found.pop() for path, found in named.items() if len(found) == 1}
    met = set(splits.values())
    return {path: scored_split(split, met) for path, split in splits.items() if met > {TRAIN}}


def _marked_rows(
    sequence_prefix: str, id_prefix: str, split: int | None, load: Callable[[], Iterable[Rows]]
) -> Iterator[Rows]:
    for rows in load():
        if split is not None and rows.split is None:
            rows = replace(rows, split=np.full(rows.count, split))
        sequence = rows.sequence
        if sequence is None and rows.stamp_ns is not None:
            sequence = np.full(len(rows.stamp_ns), "")
        sequence, ids = (
            column if column is None or not prefix else np.char.add(prefix, np.asarray(column).astype(str))
            for prefix, column in ((sequence_prefix, sequence), (id_prefix, rows.ids))
        )
        yield replace(rows, sequence=sequence, ids=ids)
