"""The finished trials of a sweep, in an Optuna study that several processes share.

A trial is written once, when it ends, and a running one is only a lock on a file. The system frees
the locks of a killed process, so nothing stale is ever left to time out or to repair.
"""

import shutil
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import optuna
from filelock import FileLock, Timeout
from optuna.trial import TrialState

from fusion_engine.basics.errors import SettingsError
from fusion_engine.pipeline.sweep.trials import Trial, TrialResult

STATE = "sweep-state"


class Ledger:
    """basis: what all trials share, by name. A folder that was begun on another basis is refused."""

    def __init__(self, folder: Path, basis: Mapping[str, str]) -> None:
        self._state = folder / STATE
        self._outcomes: dict[str, TrialResult] = {}
        self._read = 0
        self._writing = FileLock(self._state / "study.lock")
        connect = partial(sqlite3.connect, self._state / "study.db", timeout=600)
        with self._writing:
            self._storage = optuna.storages.RDBStorage("sqlite:///study.db", {"creator": connect})
            self._study = optuna.create_study(storage=self._storage, study_name="sweep", load_if_exists=True)
            earlier = self._study.user_attrs.get("basis", {})
            if changed := [name for name, value in basis.items() if earlier.get(name, value) != value]:
                raise SettingsError(
                    f"{folder} holds a sweep that differs in {', '.join(changed)}. Resume it as it was "
                    "begun, choose another --out, or replace it with --overwrite."
                )
            self._study.set_user_attr("basis", {**earlier, **basis})
        self._refresh()
        # What failed before may have been the machine's fault, so it gets another try.
        self._outcomes = {key: outcome for key, outcome in self._outcomes.items() if outcome.error is None}

    def run(
        self,
        trials: Sequence[Trial],
        work: Callable[[Trial, Path], TrialResult],
        tick: Callable[[Trial], None],
    ) -> dict[str, TrialResult]:
        """Return every trial's outcome, doing the `work` of those that no process has done or is doing.

        `work` also gets a folder for checkpoints. `tick` is told of each trial that has an outcome.
        """
        # First take the free trials; then wait for the others, and take over where their process died.
        for timeout in (0, -1):
            waiting = []
            for trial in trials:
                try:
                    self._settle(trial, work, timeout)
                    tick(trial)
                except Timeout:
                    waiting.append(trial)
            trials = waiting
        return self._outcomes

    def _settle(self, trial: Trial, work: Callable[[Trial, Path], TrialResult], timeout: int) -> None:
        if trial.key in self._outcomes:
            return
        with FileLock(self._state / f"{trial.key}.lock", timeout=timeout):
            self._refresh()
            if trial.key not in self._outcomes:
                checkpoint = self._state / f"{trial.key}.checkpoint"
                self._record(trial, work(trial, checkpoint))
                shutil.rmtree(checkpoint, ignore_errors=True)

    def _record(self, trial: Trial, outcome: TrialResult) -> None:
        facts = {"key": trial.key, "setting": trial.setting.name, "seed": trial.seed, **vars(outcome)}
        if outcome.error is None:
            value = outcome.scores.get(("validation", "nll"), 0.0)
            entry = optuna.trial.create_trial(value=value, user_attrs=facts)
        else:
            entry = optuna.trial.create_trial(state=TrialState.FAIL, user_attrs=facts)
        with self._writing:
            self._study.add_trial(entry)
        self._refresh()

    def _refresh(self) -> None:
        with self._writing:
            entries = self._study.get_trials(deepcopy=False)
        for facts in (entry.user_attrs for entry in entries[self._read :]):
            self._outcomes[facts["key"]] = TrialResult(facts["metrics"], facts["error"])
        self._read = len(entries)

    def close(self) -> None:
        self._storage.engine.dispose()


def prepare_folder(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Make the folder ready for a sweep. Overwriting forgets the trials; the tables stay until replaced."""
    if resume and overwrite:
        raise SettingsError("--resume keeps a sweep and --overwrite replaces it. Give only one.")
    if folder.exists() and any(folder.iterdir()):
        if not (folder / STATE).is_dir():
            raise SettingsError(f"{folder} holds files, and no sweep. Choose an empty or new folder.")
        if overwrite:
            shutil.rmtree(folder / STATE)
        elif not resume:
            raise SettingsError(f"{folder} holds a sweep. Continue it with --resume, or use --overwrite.")
    (folder / STATE).mkdir(parents=True, exist_ok=True)
