"""Closes an import's account: its files, and what skipped parts and a limit kept out of the store."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fusion_engine.basics.errors import PluginError
from fusion_engine.data.account import SAMPLE, Account, Tally, add_up
from fusion_engine.data.plan import Part, Plan

# A part's outcome is the number of samples that it gave, or one of these.
SKIPPED, NOT_DECODED = -1, -2
_REASONS = {SKIPPED: "can't be read", NOT_DECODED: "beyond the limit"}


def with_every_file(plan: Plan, files: Iterable[Path], reader: str) -> Plan:
    """Return the plan with a role or a reason for each of `files`. A folder's goes to the files in it."""
    used = {file.absolute(): role for file, role in (plan.used_files or {}).items()}
    unused = {file.absolute(): reason for file, reason in plan.unused_files.items()}
    folders = set()
    by_folder: dict[Path, Path | None] = {}
    for file in files:
        if file in used or file in unused:
            continue
        if (home := file.parent) not in by_folder:
            by_folder[home] = next(
                (above for above in file.parents if above in used or above in unused), None
            )
        if folder := by_folder[home]:
            folders.add(folder)
            side = used if folder in used else unused
            side[file] = side[folder]
        elif plan.used_files is None:
            used[file] = f"read by {reader}"
        else:
            unused[file] = f"not read by {reader}"
    for folder in folders:
        used.pop(folder, None)
        unused.pop(folder, None)
    return replace(plan, used_files=used, unused_files=unused)


def close_account(account: Account, plan: Plan, outcomes: Sequence[int], stored: int, root: Path) -> None:
    """Add the plan's files, named from `root`, and tallies. What an unread file holds isn't counted."""
    unread = _unread_files(plan, outcomes)
    places = {str(file) for file in unread}
    add_up(account, [_files(plan, unread, root), *(t for t in plan.tallies if t.place not in places)])
    given = sum(outcome for outcome in outcomes if outcome > 0)
    lost = Counter({_REASONS[NOT_DECODED]: given - stored})
    for part, outcome in zip(plan.parts, outcomes, strict=True):
        if outcome < 0:
            lost[_REASONS[outcome]] += int(part.rows)
    rows = account.get("row", {"used": {}})
    role = next((r for r, of in rows["used"].items() if of["count"] in (given, stored + lost.total())), None)
    if (claimed := rows["used"].get(SAMPLE, {"count": 0})["count"]) > given and min(outcomes) >= 0:
        raise PluginError(
            f"{root} has {claimed:,} rows that are samples, but its reader gave "
            f"{given:,}. Nothing was imported, since data would be lost. This is the reader's fault."
        )
    if lost.total() and role:
        rows["total"] -= rows["used"].pop(role)["count"]
        add_up(account, [Tally("row", str(root), stored + lost.total(), {role: stored}, lost)])
    elif lost.total():  # The rows are readings, or the reader doesn't count them.
        add_up(account, [Tally("sample", str(root), stored + lost.total(), {"stored": stored}, lost)])


def _unread_files(plan: Plan, outcomes: Sequence[int]) -> dict[Path, int]:
    """Return the outcome of each used file that only unread parts hold."""
    if min(outcomes) >= 0:
        return {}
    by_name = defaultdict(list)
    for file in plan.used_files or ():
        for name in {file.name, file.stem, file.parent.name}:
            by_name[name].append(file)

    def files_of(part: Part) -> Sequence[Path]:
        if part.files:
            return [file.absolute() for file in part.files]
        near = by_name.get(Path(part.name).name, ())
        return [f for f in near if any(map(_ends_with(part.name), (f, f.with_suffix(""), f.parent)))]

    best: dict[Path, int] = {}
    for part, outcome in zip(plan.parts, outcomes, strict=True):
        for file in files_of(part):
            best[file] = max(outcome, best.get(file, outcome))
    return {file: outcome for file, outcome in best.items() if outcome < 0}


def _ends_with(name: str) -> Callable[[Path], bool]:
    return lambda path: f"/{path.as_posix()}".endswith(f"/{name}")


def _files(plan: Plan, unread: dict[Path, int], root: Path) -> Tally:
    start = os.path.join(root, "")  # noqa: PTH118

    def named(file: Path) -> str:
        return text.removeprefix(start) if (text := str(file)).startswith(start) else file.name

    used: dict[str, list[str]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    roles = plan.used_files or {}
    for file, role in roles.items():
        outcome = unread.get(file, unread.get(file.parent)) if unread else None
        (used[role] if outcome is None else left_out[_REASONS[outcome]]).append(named(file))
    for file, reason in plan.unused_files.items():
        if file not in roles:
            left_out[reason].append(named(file))
    # Which files a limit passes over is chance, so their names would only be noise.
    beyond = {_REASONS[NOT_DECODED]: len(left_out[_REASONS[NOT_DECODED]])}
    return Tally("file", str(root), len(roles.keys() | plan.unused_files.keys()), used, left_out | beyond)
