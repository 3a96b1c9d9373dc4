"""Each learner's accuracy on twelve feature files, and on an office's later days. Name the tables to print.

The files get stratified 80/20 splits, with seeds 0 to 4. The office has its own split, and seeds 0 to 2.
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

import fusion_engine as fe
from benchmarks.common import data_folder, print_table
from benchmarks.trust import SEEDS, split

FILES = (
    *("100leaves", "BBCSport", "MSRC_v1", "ORL", "PIE_face_10", "handwritten", "scene15_mtv"),
    *("CCV", "CiteSeer", "WebKB", "Wiki_fea", "proteinFold"),
)
OFFICE_VIEWS = {
    "temperature": ["Temperature"],
    "humidity": ["Humidity", "HumidityRatio"],
    "light": ["Light"],
    "co2": ["CO2"],
}
Rows = Iterator[list[str]]


def panel_accuracy(file: str, learner: str, seed: int) -> float:
    train, test = split(file, seed)
    model = fe.FusionClassifier(learner=learner, random_state=seed).fit(train)
    return 100 * np.mean(model.predict(test) == test.targets)


def panel_rows(learners: Sequence[str]) -> Rows:
    means = []
    for file in FILES:
        means.append([np.mean([panel_accuracy(file, name, seed) for seed in SEEDS]) for name in learners])
        yield [file, *(f"{mean:.2f}" for mean in means[-1])]
    yield ["Mean", *(f"{mean:.2f}" for mean in np.mean(means, 0))]


def office(*files: str) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Return the views, labels and days of some of the occupancy files."""
    table = pd.concat([pd.read_csv(data_folder() / "tables" / "occupancy" / f"{file}.txt") for file in files])
    views = {name: table[columns].to_numpy() for name, columns in OFFICE_VIEWS.items()}
    return views, table["Occupancy"].to_numpy(), table["date"].str[:10].to_numpy(str)


def occupancy_rows(learners: Sequence[str]) -> Rows:
    views, labels, days = office("datatraining")
    later, truth, _ = office("datatest", "datatest2")
    scores = []
    for learner in learners:
        models = [fe.FusionClassifier(learner=learner, random_state=seed) for seed in SEEDS[:3]]
        fitted = [model.fit(views, labels, groups=days) for model in models]
        cases = (later, {"light": later["light"]})
        scores.append([100 * np.mean([model.score(case, truth) for model in fitted]) for case in cases])
    for title, row in zip(("All four views", "Light alone"), zip(*scores, strict=True), strict=True):
        yield [title, *(f"{score:.2f}" for score in row)]


TABLES = {"features": panel_rows, "occupancy": occupancy_rows}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--learners", nargs="+", default=["network", "kernel", "auto"])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for table in given.tables:
        print_table(["Accuracy, %", *given.learners], TABLES[table](given.learners))
