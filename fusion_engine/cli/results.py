"""Scores, as the terminal shows them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusion_engine.cli.console import percent, print_json, print_table, say
from fusion_engine.evaluation import comparison
from fusion_engine.evaluation.wording import enough_in_words, left_out_in_words, points

GENERATED = (
    "The data is GENERATED: these scores show that the pipeline works, and say nothing of real accuracy.\n"
    "To use the real data set, add --data PATH."
)
_MOST_NOTES = 12


def print_notes(notes: list[str], label: str = "Note") -> None:
    for text in notes[:_MOST_NOTES]:
        say(f"{label}: {text}")
    if len(notes) > _MOST_NOTES:
        say(f"... and {len(notes) - _MOST_NOTES:,} more; --json lists all.")


def print_run(folder: Path, metrics: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json({"folder": str(folder), **metrics})
    else:
        print_metrics(metrics)
        say(f"\nSaved in {folder}. Open {folder / 'report.html'} to see the result.")


def print_metrics(metrics: Mapping[str, Any]) -> None:
    """Print what metrics.json holds, with the main table last."""
    data, test, clustered = metrics["data"], metrics["test"], metrics["task"] == "cluster"
    say(f"Data: {data['samples']:,} samples, {len(data['views'])} views, {data['classes']:,} classes.")
    print_notes(data["skipped"], "Skipped")
    print_notes(metrics["notes"])
    if clustered:
        say(f"{len(test['sizes'])} clusters, of {min(test['sizes']):,} to {max(test['sizes']):,} samples.")
    _print_learners(metrics.get("learners", {}))
    _print_contributions(metrics.get("contributions"))
    if test["samples"]:
        titles = (
            {"ca": "CA", "nmi": "NMI", "ari": "ARI"}
            if clustered
            else {"accuracy": "Accuracy", "macro_f1": "F1"}
        )
        _print_corruptions(metrics["corruptions"], titles)
        _print_answers(test, titles, metrics.get("coverage_aim"))
    elif "update" not in metrics:
        say("No scored row has a label, so there are no scores.")
    if update := metrics.get("update"):
        say(f"\n{comparison.learned(update)}\n")
        print_table(comparison.HEADER, comparison.table(comparison.kinds_of_rows(update), percent))
        say(f"\n{comparison.HELD_OUT}")
    if data["generated"]:
        say(f"\n{GENERATED}")


def _print_learners(record: Mapping[str, Any]) -> None:
    if record:
        say()
        print_table(
            ["Learner", "Held-out accuracy", "Counts for"],
            [
                [name, percent(of["accuracy"]), "left out" if of["left_out"] else percent(of["share"])]
                for name, of in record.items()
            ],
        )


def _print_contributions(found: Mapping[str, Any] | None) -> None:
    if found:
        say()
        print_table(
            ["View", "Held-out accuracy", "Adds to the rest, points"],
            [
                [name, percent(of["alone"]), points(of["adds"], of["margin"])]
                for name, of in found["views"].items()
            ],
        )
        say(enough_in_words(found))


def _print_corruptions(entries: list[dict[str, Any]], titles: Mapping[str, str]) -> None:
    if entries:
        say()
        print_table(
            [
                f"Under corruption ({entries[0]['samples']:,} samples)",
                *titles.values(),
                "Uncertainty",
                "Left out",
            ],
            [
                [
                    entry["name"],
                    *(percent(entry.get(key)) for key in titles),
                    _number(entry.get("mean_uncertainty")),
                    left_out_in_words(_statuses(entry), 1),
                ]
                for entry in entries
            ],
        )


def _print_answers(test: Mapping[str, Any], titles: Mapping[str, str], coverage_aim: float | None) -> None:
    answers = [(f"view {name}", scores) for name, scores in test["views"].items()]
    answers.append(("fused", test.get("fused", test)))
    later = {"filtered": "filtered", "sequences": "whole sequences"}
    answers += [(title, test[key]) for key, title in later.items() if key in test]
    say()
    print_table(
        ["Answer", *titles.values(), "Samples"],
        [[name, *(percent(of.get(key)) for key in titles), f"{of['samples']:,}"] for name, of in answers],
    )
    if left_out := left_out_in_words(_statuses(test)):
        say(f"Left out of the answers: {left_out}.")
    whole = test.get("sequences", {})
    for title, of in {
        "\nWhole sequences": whole,
        "In the benchmark's classes": whole.get("benchmark", {}),
    }.items():
        if "mean_iou" in of:
            say(f"{title}: mean recall {percent(of['mean_recall'])}, mean IoU {percent(of['mean_iou'])}.")
    if "ece" in test:
        say(
            f"\nCalibration error {_number(test['ece'])}. Prediction sets cover {percent(test['coverage'])} "
            f"(the aim is {percent(coverage_aim)}) with {test['set_size']:.2f} classes.\n"
            f"Answered {percent(test['answered'])}, of which {percent(test['answered_error'])} wrong."
        )
    for kind in (kind for kind in ("class", "group") if f"worst_{kind}" in test):
        worst = [
            f"{score.replace('answered_error', 'error among answers')} {percent(of['value'])} ({of['name']})"
            for score, of in test[f"worst_{kind}"].items()
            # Where all are perfect, none is the worst.
            if (of["value"] > 0 and test["answered"] < 1 if score == "answered_error" else of["value"] < 1)
        ]
        if worst:
            say(f"Worst {kind}: {', '.join(worst)}.")


def _statuses(scores: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    return {name: of["status"] for name, of in scores["views"].items()}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
