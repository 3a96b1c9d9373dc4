"""The paper's four studies on the data that we have, as the tables of docs/results.md.

    python -m benchmarks.studies [--out FOLDER] [--studies ablation ...] [--sets scene15_mtv ...]

Each is a file of pipelines/paper/, made cheap: linear heads on fixed features, and few epochs. It takes
about a quarter of an hour on one core, continues where it stopped, and leaves a report for each sweep.
"""

from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.common import data_folder, print_table
from fusion_engine.evaluation.report.study import Key, Result, Study
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.sweep import run_sweep

PIPELINES = Path(__file__).parents[1] / "pipelines"
SETS = ["scene15_mtv", "PIE_face_10", "handwritten", "washington"]
WEIGHT, ACCURACY = "train.divergence_weight", ("test", "accuracy")
KL, HOLDER = "KL (ETMC)", "Hölder"
Studies = dict[str, Study]


def cheap_settings(name: str) -> dict[str, Any]:
    settings: dict[str, Any] = {"train.epochs": 12, "train.lr": 0.1}
    if name != "washington":
        return settings | {"data.path": str(data_folder() / "mat" / f"{name}.mat")}
    data = load_pipeline(PIPELINES / "washington_rgbd.yaml").data.model_dump(mode="json")
    frozen = {"name": "timm", "model": "resnet18", "frozen": True, "size": 96}
    path = str(data_folder() / "rgbd" / name)
    return settings | {"data": data | {"path": path}, "encoders.colour": frozen, "encoders.depth": frozen}


def conduct(study: str, name: str, out: Path) -> Study:
    """Run one study. The others take each divergence's weight from the ablation's validation rows."""
    path, settings = PIPELINES / "paper" / f"{study}.yaml", cheap_settings(name)
    if study == "ablation":
        sweep = load_pipeline(path).sweep
        assert sweep is not None
        # None of these sets has sequences, so there is no filter to leave out.
        settings["sweep.variants"] = {n: v for n, v in sweep.variants.items() if "filter" not in v}
    else:
        ablation = conduct("ablation", name, out)
        weights = {row: {WEIGHT: float(_row(ablation, row).tuned[WEIGHT])} for row in (KL, HOLDER)}
        variants = {KL: weights[KL] | {"divergence": "kl"}, HOLDER: weights[HOLDER]}
        settings |= weights[HOLDER] if study == "grid" else {"sweep.variants": variants}
    return run_sweep(path, out / f"{study}-{name}", settings, resume=True).study


def _row(study: Study, name: str) -> Result:
    return next(result for result in study.results if result.name == name)


def _text(result: Result, key: Key, scale: float = 100, digits: int = 1) -> str:
    spread = result.spread(key)
    return spread.text(scale, digits) if spread else "failed"


def print_ablation(studies: Studies) -> None:
    names = [result.name for result in next(iter(studies.values())).results]

    def table(title: str, rows: list[str], cell: Callable[[Study, Result], str]) -> None:
        print_table([title, *studies], ([n, *(cell(s, _row(s, n)) for s in studies.values())] for n in rows))

    table("Accuracy (weight)", names, lambda _, r: f"{_text(r, ACCURACY)} ({r.tuned[WEIGHT]})")
    table("Points above KL", names[1:4], lambda s, r: gap.text if (gap := s.difference(r)) else "failed")
    table("Calibration error", names[:2], lambda _, r: _text(r, ("test", "ece"), 1, 3))
    table("AUROC for errors", names[:2], lambda _, r: _text(r, ("test", "error_auroc"), 1, 3))


def print_grid(studies: Studies) -> None:
    rows = []
    for name, study in studies.items():
        assert study.best is not None
        best, spreads = study.results[study.best], [s for r in study.results if (s := r.spread(ACCURACY))]
        means = [100 * spread.mean for spread in spreads]
        deviation = 100 * sum(spread.deviation or 0 for spread in spreads) / len(spreads)
        papers = _text(_row(study, "alpha=2.0, gamma=0.5"), ACCURACY)
        span = f"{min(means):.1f} to {max(means):.1f}"
        rows.append([name, span, f"{deviation:.1f}", papers, best.name, _text(best, ACCURACY)])
    header = ["The 36 means", "Deviation between seeds", "alpha=2.0, gamma=0.5", "Best on validation"]
    print_table(["Data", *header, "Its accuracy"], rows)


def print_corruptions(studies: Studies) -> None:
    """Print KL / Hölder, with the better in bold where the interval of their difference excludes zero."""

    def cell(study: Study, key: Key) -> str:
        kl, holder = _row(study, KL), _row(study, HOLDER)
        texts = [_text(kl, key), _text(holder, key)]
        if (gap := holder.minus(kl, key)) and gap.is_clear:
            texts[gap.mean > 0] = f"**{texts[gap.mean > 0]}**"
        return " / ".join(texts)

    keys = [k for k in next(iter(studies.values())).keys if k[0] == "corruptions" and k[2:] == ("accuracy",)]
    print_table(["Corruption", *studies], ([k[1], *(cell(s, k) for s in studies.values())] for k in keys))


PRINTERS = {
    "ablation": print_ablation,
    "missing": print_corruptions,
    "noise": print_corruptions,
    "grid": print_grid,
}


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/studies"))
    parser.add_argument("--studies", nargs="+", choices=list(PRINTERS), default=list(PRINTERS))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    given = parser.parse_args()
    for study in given.studies:
        print(f"## {study}\n")
        PRINTERS[study]({name: conduct(study, name, given.out) for name in given.sets})


if __name__ == "__main__":
    main()
