"""The commands for robots: `export` and `replay`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fusion_engine.basics.errors import SettingsError, listed
from fusion_engine.cli import options
from fusion_engine.cli.app import app
from fusion_engine.cli.console import note, percent, print_json, print_table, progress_bars, say


@app.command()
def export(
    run: options.RunFolder,
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to write.")],
    int8: Annotated[
        bool, Option("--int8", help="Run image encoders in 8 bits, and measure the loss.")
    ] = False,
    data: Annotated[
        list[Path] | None, Option("--data", help="Samples for --int8; by default the run's own. Repeatable.")
    ] = None,
    package: Annotated[str, Option("--package", help="The name of the ROS 2 package.")] = "fusion_model",
    overwrite: options.Overwrite = False,
    allow_code: options.AllowCode = False,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Make a folder that runs the model on a robot. It needs only numpy and onnxruntime."""
    from dataclasses import asdict

    from fusion_engine.pipeline.exporting import export_run

    if data and not int8:
        raise SettingsError("--data is for calibrating and measuring --int8. Add that, or leave it out.")
    with progress_bars() as progress:
        manifest = export_run(
            run,
            folder,
            int8=int8,
            paths=data,
            package=package,
            overwrite=overwrite,
            allow_code=allow_code,
            cache=cache,
            progress=progress,
        )
    if as_json:
        print_json({"folder": str(folder), **asdict(manifest)})
        return
    rows = []
    for sensor in manifest.sensors:
        raw = manifest.window and sensor.kind == "series"
        reading = ", ".join(sensor.channels or ()) if raw else f"{sensor.kind} {tuple(sensor.shape)}"
        if levels := sensor.origin.get("levels"):
            columns = zip(sensor.channels or range(len(levels)), levels, strict=True)
            known = ((name, listed(filter(None, own or ()), 4)) for name, own in columns)
            reading = ", ".join(f"{name} ({some})" if some else str(name) for name, some in known)
        if sensor.kind in ("audio", "points"):
            rate_hz = sensor.origin.get("sample_rate_hz")
            reading = f"samples at {rate_hz} Hz" if rate_hz else "points (n, 3+)"
        timeouts = f"{sensor.timeout_s:.3g}", _number(_still_for_s(sensor))
        rows.append([sensor.name, reading, _columns(sensor.origin), *timeouts])
    print_table(["Sensor", "Push", "Named in the data", "Stale after (s)", "Stuck after (s)"], rows)
    say(f"\nThe graphs agree with torch to {manifest.checks['largest_difference']:.1e}.")
    if loss := manifest.checks.get("int8"):
        say(f"int8 keeps {percent(loss['agreement'])} of the labels of {loss['samples']:,} samples.")
        if "accuracy" in loss:
            say(f"Accuracy: {percent(loss['accuracy'])}, and {percent(loss['float_accuracy'])} in float32.")
    say(f"Wrote {folder}.")


def _still_for_s(sensor: Any) -> float | None:
    """Return for how long a sensor may repeat itself before that is noticed."""
    if not (found := sensor.origin.get("stillness")):
        return sensor.frozen_after_s
    rows = min(rows for rows, most in zip(found["limit_rows"], found["tolerance"], strict=True) if most > 0)
    return (int(rows) + 1) * found["period_s"] or None


def _columns(origin: dict[str, Any]) -> str:
    """Name the columns or fields that a sensor's channels came from, in their order."""
    sources = origin.get("mapping", {}).get("sources", {})
    shown = (
        [*names[:6], "..."] if len(names) > 7 else names or [source] for source, names in sources.items()
    )
    return " or ".join(dict.fromkeys(map(", ".join, shown))) or "-"


@app.command()
def replay(
    folder: Annotated[Path, Argument(metavar="EXPORT", help="A folder that `export` wrote.")],
    recording: Annotated[
        list[Path], Argument(metavar="RECORDING...", help="Bags, tables, a folder or a store.")
    ],
    out: Annotated[
        Path | None, Option("--out", help="The CSV file of estimates; by default under runs/.")
    ] = None,
    drop: Annotated[
        list[str] | None,
        Option(
            "--drop", metavar="SENSOR@START:END", help="Silence a sensor between these seconds. Repeatable."
        ),
    ] = None,
    stick: Annotated[
        list[str] | None,
        Option(
            "--stick", metavar="SENSOR@START:END", help="Make a sensor repeat its last reading. Repeatable."
        ),
    ] = None,
    delay: Annotated[
        list[str] | None,
        Option("--delay", metavar="[SENSOR=]SECONDS", help="Make readings arrive this late. Repeatable."),
    ] = None,
    clock_offset: Annotated[
        list[str] | None,
        Option(
            "--clock-offset",
            metavar="[SENSOR=]SECONDS",
            help="Put stamps this far ahead, or behind if negative. Repeatable.",
        ),
    ] = None,
    max_delay_s: Annotated[
        float, Option("--max-delay", min=0, metavar="SECONDS", help="The longest wait for a reading.")
    ] = 1.0,
    speed: Annotated[float, Option("--speed", min=0, help="1 plays in real time; 0 as fast as can be.")] = 0,
    threads: Annotated[int, Option("--threads", min=1, help="The most cores that an encoder may use.")] = 1,
    overwrite: options.Overwrite = False,
    cache: options.Cache = None,
    as_json: options.Json = False,
) -> None:
    """Play a recording through an export, as on the robot."""
    from fusion_engine.cli.dashboard import dashboard
    from fusion_engine.pipeline.folder import new_folder
    from fusion_engine.replay.faults import Faults, Outage, parse_seconds
    from fusion_engine.replay.playing import Replay
    from fusion_engine.replay.recordings import holds_rows, open_recordings
    from fusion_engine.runtime import LiveFusion

    if out and (out.is_dir() or (out.exists() and not overwrite)):
        raise SettingsError(f"{out} exists. Give --out a new CSV file, or add --overwrite to replace one.")
    live = LiveFusion(
        folder, threads=threads, max_delay_s=max_delay_s, whole_rows=holds_rows(recording, cache)
    )
    sensors = list(live.counts)
    faults = Faults(
        [Outage.parse("--drop", text, sensors) for text in drop or ()],
        parse_seconds("--delay", delay or (), sensors, signed=False),
        parse_seconds("--clock-offset", clock_offset or (), sensors, signed=True),
        [Outage.parse("--stick", text, sensors) for text in stick or ()],
    )
    with dashboard() as watch:
        played = Replay(live).play(open_recordings(recording, live.manifest, cache), faults, speed, watch)
    out = out or new_folder("replay") / "estimates.csv"
    _save_estimates(out, played)
    summary = played.summary()
    for name, view in summary["views"].items():
        if not view["readings"]["used"]:
            note(f'Note: "{name}" gave no usable reading.')
    if as_json:
        print_json({"out": str(out), **summary})
    else:
        _print_replay(summary)
        say(f"Wrote {summary['estimates']:,} estimates to {out}.")


def _save_estimates(path: Path, played: Any) -> None:
    """Write the columns of `predict`, and each answer's age, whole or not at all."""
    import csv
    from io import StringIO

    import numpy as np

    from fusion_engine.data.dataset import Dataset
    from fusion_engine.data.staging import staged
    from fusion_engine.pipeline.predictions import write_predictions

    text, ages = StringIO(newline=""), ["age_s", *(answer.age_s for answer in played.answers)]
    rows = Dataset({}, sequence=np.array(played.recordings), stamp_ns=np.array(played.stamps_ns))
    write_predictions(text, played.assessment, rows, np.arange(len(played.answers)))
    text.seek(0)
    with (
        staged(path.parent) as scratch,
        (scratch / path.name).open("w", encoding="utf-8", newline="") as file,
    ):
        lines = ([*cells, age] for cells, age in zip(csv.reader(text), ages, strict=True))
        csv.writer(file, lineterminator="\n").writerows(lines)


def _print_replay(summary: dict[str, Any]) -> None:
    total = summary["estimates"]
    header = [
        "View",
        "Readings",
        "Discarded",
        "Ok",
        "Stale",
        "Stuck",
        "Latency: push (ms)",
        "encoder (ms)",
        "age (ms)",
        "Clock offset (s)",
    ]
    rows = [
        [
            name,
            f"{view['readings']['used']:,}",
            f"{sum(view['readings'].values()) - view['readings']['used']:,}",
            *(percent(view["status"].get(status, 0) / total) for status in ("ok", "stale", "stuck")),
            *(_number(view[key]) for key in ("push_ms", "encoder_ms", "age_ms", "clock_offset_s")),
        ]
        for name, view in summary["views"].items()
    ]
    print_table(header, rows)
    took = summary["estimate_ms"]
    say(f"\nAn estimate took {took['median']:.3f} ms at the median, and {took['p99']:.3f} ms at p99.")
    if (age := summary["answer_age_ms"])["median"] is not None:
        say(f"An answer was {age['median']:.0f} ms old at the median, and {age['p99']:.0f} ms at p99.")
    labels = ", ".join(
        f"{label} {percent(count / total)}" for label, count in list(summary["labels"].items())[:8]
    )
    say(f"Labels: {labels}. Abstained: {percent(summary['abstained'] / total)}.")


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}".rstrip("0").rstrip(".")
