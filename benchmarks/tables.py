"""Accuracy on two tables as they were published, beside boosted trees. Name the tables to print.

Titanic gets stratified 80/20 splits, and ROSMAP its own split, both with seeds 0 to 4.
"""

import argparse
import warnings
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import train_test_split

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from fusion_engine.components.importing import open_data
from fusion_engine.data.dataset import TEST

SEEDS = range(5)
# What a person would give the trees: all but the row's number, and the names, tickets and cabins.
PASSENGER_COLUMNS = ["Pclass", "Sex", "Age", "SibSp", "Parch", "Fare", "Embarked"]
Scores = Iterator[dict[str, float]]


def titanic(cache: str) -> Scores:
    path = data_folder() / "tables" / "titanic.csv"
    data = open_data(path, {"name": "table", "label": "Survived"}, cache=cache)
    frame = pd.read_csv(path)
    labels = frame.pop("Survived")
    chosen = frame[PASSENGER_COLUMNS].astype({"Sex": "category", "Embarked": "category"})
    for seed in SEEDS:
        train, test = train_test_split(frame.index, test_size=0.2, stratify=labels, random_state=seed)
        engine, trees = fe.FusionClassifier(random_state=seed), HistGradientBoostingClassifier()
        yield {
            "from the file": engine.fit(data.take(train)).score(data.take(test), labels[test]),
            "from one frame": engine.fit(frame.loc[train], labels[train]).score(
                frame.loc[test], labels[test]
            ),
            "boosted trees": trees.fit(chosen.loc[train], labels[train]).score(
                chosen.loc[test], labels[test]
            ),
        }


def rosmap(cache: str) -> Scores:
    data = open_data(data_folder() / "tables" / "rosmap", cache=cache)
    train, test = (data.take(np.flatnonzero(rows)) for rows in (data.split != TEST, data.split == TEST))
    known, new = (np.hstack([view[:] for view in part.views.values()]) for part in (train, test))
    trees = HistGradientBoostingClassifier().fit(known, train.labels).score(new, test.labels)
    for seed in SEEDS:
        engine = fe.FusionClassifier(random_state=seed).fit(train)
        yield {"from the files": engine.score(test, test.labels), "boosted trees": trees}


TABLES = {"titanic": titanic, "rosmap": rosmap}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    warnings.simplefilter("ignore")
    for table in parser.parse_args().tables:
        with TemporaryDirectory() as folder:
            scores = 100 * pd.DataFrame(TABLES[table](folder))
        print_table(
            [f"{table}, %", *(f"Seed {seed}" for seed in SEEDS), "Mean"],
            ([name, *(f"{x:.1f}" for x in (*row, row.mean()))] for name, row in scores.items()),
        )
