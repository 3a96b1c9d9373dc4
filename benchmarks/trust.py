"""Accuracy and honesty when views go missing, break or lie, beside scikit-learn and the literal method.

Stratified 80/20 splits, seeds 0 to 4. Corruptions touch test rows only. Name the tables to print.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from benchmarks.literal import LiteralClassifier
from fusion_engine.components.importing import open_data
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.corruptions import BrokenSensor, ConflictiveViews, MissingViews, SwappedViews
from fusion_engine.data.dataset import Dataset
from fusion_engine.evaluation.metrics import auroc, calibration_error

FILES = ("handwritten", "scene15_mtv", "PIE_face_10")
SEEDS = range(5)
FAULTS = ("noise", "gain", "saturated")
ABLATIONS: dict[str, dict[str, Any]] = {
    "`learner: network`": {},
    "No whitening or root": {"encoders": {"vector": {"name": "mlp", "whiten": False, "compress": False}}},
    "`head: softplus`": {"head": "softplus"},
    "`pseudo_view: false`": {"pseudo_view": False},
    "`drop_views: 0`": {"train": {"drop_views": 0}},
    "`swap_views: 0.1`": {"train": {"swap_views": 0.1}},
    "`gate: false`": {"gate": False},
    "`cross_check: false`": {"cross_check": False},
    "`cross_check: false`, `rule: discounted`": {"cross_check": False, "rule": "discounted"},
    "`weigh_views: false`": {"weigh_views": False},
    "`weigh_views: false`, `calibrate: false`": {"weigh_views": False, "calibrate": False},
    "`folds: 1`": {"folds": 1},
}
Scores = dict[str, float]


@cache
def split(file: str, seed: int) -> tuple[Dataset, Dataset]:
    store = open_data(data_folder() / "mat" / f"{file}.mat")
    data = as_dataset({name: view[:] for name, view in store.views.items()}, store.targets)
    rows = train_test_split(np.arange(len(data)), test_size=0.2, stratify=data.targets, random_state=seed)
    return data.take(rows[0]), data.take(rows[1])


def arrays(data: Dataset) -> list[np.ndarray]:
    return [view[:] for view in data.views.values()]


def accuracies(predict: Callable[[Dataset], np.ndarray], test: Dataset, seed: int) -> Scores:
    cases = {"Clean": test, "Conflictive": ConflictiveViews(seed=seed)(test)}
    cases["Half missing"] = MissingViews(seed=seed)(test)
    return {case: 100 * np.mean(predict(data) == test.targets) for case, data in cases.items()}


def over_seeds(measure: Callable[[Dataset, Dataset, int], Scores], file: str) -> Scores:
    runs = [measure(*split(file, seed), seed) for seed in SEEDS]
    return {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}


def engine(file: str, thorough: bool = False, **settings: Any) -> Scores:
    pooled: dict[str, list[tuple[np.ndarray, Any]]] = {"ECE, clean": [], "ECE, half missing": []}

    def measure(train: Dataset, test: Dataset, seed: int) -> Scores:
        model = fe.FusionClassifier(random_state=seed, max_error=0.05, **settings).fit(train)
        for results, data in zip(pooled.values(), (test, MissingViews(seed=seed)(test)), strict=True):
            results.append((model.predict_proba(data), test.targets))
        swapped = SwappedViews(seed=seed).apply(test)
        scores = accuracies(model.predict, test, seed)
        scores["Conflict AUROC"] = auroc(model.assess(swapped.data).conflict, swapped.rows)
        broken = [BrokenSensor(views=(name,), seed=seed)(test) for name in test.views]
        scores["One view noise"] = 100 * np.mean([model.predict(data) == test.targets for data in broken])
        return scores | (sensor_scores(model, test, seed) if thorough else {})

    scores = over_seeds(measure, file)
    for key, results in pooled.items():
        scores[key] = calibration_error(*map(np.concatenate, zip(*results, strict=True)))
    return worst_cases(scores) if thorough else scores


def sensor_scores(model: Any, test: Dataset, seed: int) -> Scores:
    """Return scores for each view and fault; what follows a | in a key is the case."""
    clean = model.assess(test)
    wrong = clean.label != test.targets
    scores = {
        "Errors found by uncertainty, AUROC": auroc(clean.uncertainty, wrong) if wrong.any() else 1.0,
        "max_error 0.05: answered, %": 100 * np.mean(~clean.abstain),
        "max_error 0.05: error among them, %": 100 * wrong[~clean.abstain].mean(),
    }
    for name in test.views:
        unplugged = model.assess(MissingViews(views=(name,), rate=1)(test))
        sets = unplugged.prediction_set
        scores[f"Healthy readings flagged, %, most|{name}"] = 100 * np.mean(
            clean.status[name] == "unfamiliar"
        )
        scores[f"One view missing: coverage, %, least|{name}"] = (
            100 * sets[range(len(sets)), test.targets].mean()
        )
        scores[f"One view missing: classes in a set, %, most|{name}"] = 100 * sets.mean()
        for fault in FAULTS:
            broken = model.assess(BrokenSensor(views=(name,), fault=fault, seed=seed)(test))
            cost = np.mean(unplugged.label == test.targets) - np.mean(broken.label == test.targets)
            scores[f"Broken against unplugged, points lost, most|{name}{fault}"] = 100 * cost
            flagged = np.mean(broken.status[name] == "unfamiliar")
            scores[f"Broken readings flagged, %, least|{name}{fault}"] = 100 * flagged
    return scores


def worst_cases(scores: Scores) -> Scores:
    worst: Scores = {}
    for key, value in scores.items():
        name = key.split("|")[0]
        worst[name] = (min if name.endswith("least") else max)(value, worst.get(name, value))
    return worst


def rival(estimator: Any) -> Callable[[Dataset, Dataset, int], Scores]:
    def measure(train: Dataset, test: Dataset, seed: int) -> Scores:
        model = make_pipeline(SimpleImputer(), StandardScaler(), clone(estimator))
        model.fit(np.hstack(arrays(train)), train.targets)
        return accuracies(lambda data: model.predict(np.hstack(arrays(data))), test, seed)

    return measure


def literal(train: Dataset, test: Dataset, seed: int) -> Scores:
    model = LiteralClassifier(seed).fit(arrays(train), train.targets)
    return accuracies(lambda data: model.predict(arrays(data)), test, seed)


def outputs(train: Dataset, test: Dataset, seed: int) -> Scores:
    """Fuse one logistic regression per view. Both fusers learn from out-of-fold probabilities."""
    base = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    unseen = [cross_val_predict(base, x, train.targets, method="predict_proba") for x in arrays(train)]
    pairs = zip(arrays(train), arrays(test), strict=True)
    given = as_dataset([clone(base).fit(x, train.targets).predict_proba(new) for x, new in pairs])
    stack = make_pipeline(SimpleImputer(), LogisticRegression(max_iter=300))
    stack.fit(np.hstack(unseen), train.targets)
    views = {name: {"kind": "probabilities"} for name in given.views}
    model = fe.FusionClassifier(views=views, random_state=seed).fit(unseen, train.targets)
    scores = {}
    for case, data in (("clean", given), ("half missing", MissingViews(seed=seed)(given))):
        scores[f"Engine, {case}"] = 100 * np.mean(model.predict(data) == test.targets)
        scores[f"Stacking, {case}"] = 100 * np.mean(stack.predict(np.hstack(arrays(data))) == test.targets)
    return scores


def cell(key: str, value: float) -> str:
    return f"{value:.3f}" if "ECE" in key or "AUROC" in key else f"{value:.2f}"


def by_file(scores: list[Scores], prefix: str = "") -> Iterator[list[str]]:
    return ([prefix + key, *(cell(key, file[key]) for file in scores)] for key in scores[0])


def rival_rows() -> Iterator[list[str]]:
    for estimator in (SVC(), RidgeClassifier(), LogisticRegression(max_iter=500)):
        yield from by_file([over_seeds(rival(estimator), f) for f in FILES], f"{type(estimator).__name__}: ")


def ablation_table() -> None:
    keys = ["Clean", "Conflictive", "Half missing", "One view noise", "Conflict AUROC", "ECE, half missing"]

    def row(name: str) -> list[str]:
        scores = [engine(file, learner="network", **ABLATIONS[name]) for file in FILES]
        return [name, *(cell(key, float(np.mean([file[key] for file in scores]))) for key in keys)]

    print_table(["Mean of the three files", *keys], map(row, ABLATIONS))


TABLES: dict[str, Callable[[], None]] = {
    "engine": lambda: print_table(["", *FILES], by_file([engine(file, True) for file in FILES])),
    "rivals": lambda: print_table(["", *FILES], rival_rows()),
    "literal": lambda: print_table(["", *FILES], by_file([over_seeds(literal, file) for file in FILES])),
    "outputs": lambda: print_table(["", *FILES], by_file([over_seeds(outputs, file) for file in FILES])),
    "ablation": ablation_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    warnings.simplefilter("ignore")
    for table in parser.parse_args().tables:
        TABLES[table]()
