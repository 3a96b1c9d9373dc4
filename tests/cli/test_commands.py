"""The commands, end to end, on tiny seeded data."""

import csv
import io
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.pipeline.folder import RUN_FILES, RunFolder
from fusion_engine.pipeline.loading import load_pipeline
from fusion_engine.pipeline.run import run_pipeline

PIPELINES = Path(__file__).parents[2] / "pipelines"
QUICK = "folds: 1\ntrain: {epochs: 12, lr: 0.01}\n"
CLASSES = np.array(["=1+1", "[bold]x", "苹果"])


def blobs(seed=0, rows=150):
    generator, targets = np.random.default_rng(seed), np.arange(rows) % 3
    views = {name: 4 * np.eye(4)[targets] + generator.normal(size=(rows, 4)) for name in ("near", "far")}
    return views, CLASSES[targets]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mes données")
    fe.write_store(folder / "data.zarr", *blobs())
    (folder / "quick.yaml").write_text(QUICK + "data: {path: data.zarr}")
    assert main(["run", str(folder / "quick.yaml"), "--out", str(folder / "run")]) == 0
    return folder


@pytest.fixture
def cli(trained, tmp_path, monkeypatch, capsys):
    """Gives a command's stdout, or its stderr where it must fail, in a copy of the trained folder."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def cli(command, *more, status=0):
        capsys.readouterr()
        returned = main([*command.split(), *map(str, more)])
        out, error = capsys.readouterr()
        assert returned == status, error
        return error if status else json.loads(out) if "--json" in command else out

    return cli


def test_a_run_folder_is_whole_and_its_model_gives_its_predictions(trained):
    assert {path.name for path in (trained / "run").iterdir()} == set(RUN_FILES)
    metrics = json.loads((trained / "run/metrics.json").read_bytes())
    assert (metrics["data"]["generated"], metrics["data"]["samples"], metrics["test"]["samples"]) == (
        False,
        150,
        30,
    )
    assert min(metrics["test"]["accuracy"], metrics["test"]["views"]["far"]["accuracy"]) > 0.85
    names = [entry["name"] for entry in metrics["corruptions"]]
    assert names == ["clean", "near lost", "far lost", "near broken", "far broken"]
    assert metrics["corruptions"][1]["views"]["near"]["status"]["missing"] == 1
    rows = list(csv.DictReader(io.StringIO((trained / "run/predictions.csv").read_text("utf-8"))))
    tested = [int(row["row"]) for row in rows]
    again = fe.load(trained / "run").assess({name: view[tested] for name, view in blobs()[0].items()})
    np.testing.assert_allclose([float(row["uncertainty"]) for row in rows], again.uncertainty, atol=1e-5)
    assert np.mean([row["label"] == row["true_label"] for row in rows]) == metrics["test"]["accuracy"]


def test_the_resolved_pipeline_repeats_the_run_in_a_new_folder(cli):
    printed = cli("run run/pipeline.yaml")
    (again,) = Path("runs").iterdir()
    assert files(again)["predictions.csv"] == files(Path("run"))["predictions.csv"]
    assert files(again)["pipeline.yaml"] == files(Path("run"))["pipeline.yaml"]
    assert all(text in printed for text in ("view near", "fused", "F1", "the aim is 90.0%", str(again)))
    assert "GENERATED" not in printed


def test_seed_split_and_corruptions_are_obeyed(cli):
    def tested(folder):
        return [
            line.split(",")[0] for line in Path(folder, "predictions.csv").read_text("utf-8").splitlines()
        ]

    Path("a").mkdir()
    cli("run quick.yaml --out a --seed 1 --set evaluate.corruptions=[]")
    metrics = cli(
        "run quick.yaml --json --out b --seed 1 --set data.split.seed=0 --set data.split.validation=0.5",
        *(
            "--set",
            "evaluate={corruptions: [{name: gaussian_noise, noise_std: 5, seed: 3}], max_samples: 20}",
        ),
    )
    assert tested("a") != tested("b") == tested("run")
    assert metrics["validation"]["samples"] == 60
    noisy = metrics["corruptions"][1]
    assert (noisy["samples"], noisy["corruption"]["noise_std"], noisy["corruption"]["seed"]) == (20, 5, 3)
    assert noisy["accuracy"] < metrics["corruptions"][0]["accuracy"]


def test_rare_and_unseen_labels_are_reported(cli):
    views, labels = blobs()
    labels[0], labels[-1] = "rare", "new"
    fe.write_store("odd.zarr", views, labels, groups=np.arange(150) // 15)
    metrics = cli("run quick.yaml --json --data odd.zarr --set data.split.test=[9] --set views=[near]")
    assert metrics["test"]["accuracy"] < 1
    for word in ("rare", "new", "far"):
        assert any(word in note for note in metrics["notes"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data absent.mat", "absent.mat does not exist"),
        ("--set data.path=null", "No data was given"),
        ("--set data.path=null --set sample={}", "needs a data.path"),
        ("--set views=[naer]", 'Did you mean "near"'),
        ("--set rule=nonsense", "Unknown rule"),
        ("--device abacus", "Unknown device"),
        ("--data one.zarr", "class"),
        ("--data unlabelled.zarr", "no labels"),
        ("--set data.split.test=0.001", "too few samples"),
        ("--resume --overwrite", "one of them"),
        ("--out run", "--overwrite"),
        ("--out data.zarr --overwrite", "not a run folder"),
        ("--out quick.yaml --overwrite", "not a run folder"),
        ("--out quick.yaml/inside", "quick.yaml"),
    ],
)
def test_a_mistake_gives_one_message_and_writes_nothing(cli, arguments, message):
    fe.write_store("one.zarr", blobs()[0], np.zeros(150))
    fe.write_store("unlabelled.zarr", blobs()[0])
    before = set(Path().rglob("*"))
    error = cli(f"run quick.yaml --out new {arguments}", status=2)
    assert message in error
    assert error.count("\n") == 1
    assert set(Path().rglob("*")) == before


def test_overwrite_keeps_the_old_run_until_the_new_is_whole_and_other_files_always(cli):
    Path("run/notes.txt").write_text("mine")
    before = files(Path("run"))
    cli("run quick.yaml --out run --overwrite --set views=[absent]", status=2)
    assert files(Path("run")) == before
    cli("run quick.yaml --out run --overwrite --seed 5")
    after = files(Path("run"))
    assert (after["notes.txt"], after.keys()) == (b"mine", before.keys())
    assert after["model.safetensors"] != before["model.safetensors"]


def test_an_interrupted_run_resumes_to_the_same_result_unless_something_changed(cli):
    def interrupt(task, done, total):
        if any(RunFolder(path).interrupted for path in Path("runs").iterdir()):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_pipeline(load_pipeline("quick.yaml"), name="quick", progress=interrupt)
    (folder,) = Path("runs").iterdir()
    assert not files(folder)
    fe.write_store("other.zarr", *blobs(seed=1))
    assert "--resume" in cli(f"run quick.yaml --out {folder}", status=2)
    assert "unfinished" in cli(f"inspect {folder}", status=2)
    assert "the data." in cli("run quick.yaml --resume --data other.zarr", status=2)
    assert "the key rule." in cli("run quick.yaml --resume --set rule=average", status=2)
    cli("run quick.yaml --resume")
    assert files(folder)["predictions.csv"] == files(Path("run"))["predictions.csv"]
    assert not RunFolder(folder).work.exists()


def test_resuming_a_finished_run_changes_nothing(cli):
    before = Path("run/metrics.json").stat().st_mtime_ns
    assert "fused" in cli("run quick.yaml --out run --resume")
    assert "the key seed" in cli("run quick.yaml --out run --resume --seed 1", status=2)
    assert Path("run/metrics.json").stat().st_mtime_ns == before


def test_two_runs_never_share_a_folder(cli):
    with RunFolder(Path("busy")).building({}):
        assert "Another process" in cli("run quick.yaml --out busy", status=2)
        Path("busy/.unfinished/result").mkdir()


def test_ctrl_c_says_how_to_continue(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("fusion_engine.pipeline.run.fit_pipeline", interrupt)
    assert "--resume" in cli("run quick.yaml --out new", status=130)
    assert not Path("new").exists()


def test_predict_and_evaluate_name_a_view_that_they_leave_out(cli, capsys):
    views, labels = blobs(seed=2, rows=30)
    fe.write_store("loud.zarr", {**views, "far": 1000 * views["far"]}, labels)
    said = "Left out of the answers: far unfamiliar in 100%."
    assert said in cli("evaluate run loud.zarr")
    assert main(["predict", "run", "loud.zarr"]) == 0
    assert said in capsys.readouterr().err
    printed = cli("evaluate run data.zarr --corrupt", "{name: broken_sensor, fault: gain}")
    assert "near unfamiliar in 100% and 1 more" in printed
    assert "Left out of the answers" not in printed


def test_help_cuts_no_command_short(cli):
    assert "..." not in cli("--help").partition("Commands:")[2]


def test_predict_needs_no_labels_and_not_every_view(cli):
    views, labels = blobs(seed=2, rows=30)
    fe.write_store("new.zarr", {"near": views["near"]})
    records = cli("predict run new.zarr --json")
    assert np.mean([record["label"] for record in records] == labels) > 0.85
    assert {record["status_far"] for record in records} == {"missing"}
    cli("predict run new.zarr --out p.csv")
    assert cli("predict run new.zarr") == Path("p.csv").read_text("utf-8")
    assert "--overwrite" in cli("predict run data.zarr --out p.csv", status=2)
    assert "is a folder" in cli("predict run data.zarr --out run --overwrite", status=2)
    assert cli("predict run data.zarr --out p.csv --overwrite --json")["samples"] == 150
    assert "no labels" in cli("evaluate run new.zarr", status=2)
    assert "the model is trained" in cli("predict run new.zarr --set rule=average", status=2)
    fe.write_store("misspelt.zarr", {"near": views["near"], "farr": views["far"]})
    assert 'Did you mean "far"' in cli("predict run misspelt.zarr", status=2)


def test_evaluate_leaves_out_the_rows_that_the_run_trained_on(cli):
    own = json.loads(Path("run/metrics.json").read_bytes())
    assert cli("evaluate run data.zarr --json")["test"] == own["test"]
    assert cli("evaluate run data.zarr --json --all-rows")["test"]["samples"] == 150
    fe.write_store("new.zarr", *blobs(seed=2, rows=60))
    metrics = cli(
        "evaluate run new.zarr --json --corrupt swapped_views --corrupt", "{name: missing_views, rate: 1}"
    )
    clean, swapped, missing = metrics["corruptions"]
    assert (clean["samples"], missing["name"]) == (60, "missing_views (rate 1.0)")
    assert swapped["mean_conflict"] > clean["mean_conflict"]


def test_new_files_are_read_as_the_runs_own_were(cli):
    generator = np.random.default_rng(0)
    for folder, count in (("photos", 12), ("later", 2)):
        for index in range(2 * count):
            Path(folder, "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
            pixels = generator.integers(50, size=(20, 20, 3), dtype=np.uint8) + 200 * (index % 2)
            Image.fromarray(pixels).save(f"{folder}/{'ab'[index % 2]}/{index}.png")
    Path("photos/a/cut.png").write_bytes(Path("photos/a/0.png").read_bytes()[:60])
    assert "cut.png" in cli("import photos photos.zarr", status=2)
    found = cli("import photos photos.zarr --json --set size=16 --skip-bad --workers 1")
    assert (found["views"]["image"]["shape"], found["classes"]) == ([16, 16, 3], {"a": 12, "b": 12})
    assert "cut.png" in cli("inspect photos.zarr")
    assert "--overwrite" in cli("import later photos.zarr", status=2)
    assert cli("import later few.zarr --json --limit 1")["samples"] < 4
    encoder = "views.image.encoder={name: unet, frozen: true, size: 16}"
    cli("run quick.yaml --data photos.zarr --out seeing --set", encoder)
    assert len(cli("predict seeing later --json --cache kept")) == 4
    (store,) = Path("kept/imports").glob("*.zarr")
    assert fe.open_store(store).views["image"].spec.shape == (16, 16, 3)


@pytest.mark.parametrize("source", ["sets/d.mat", "sets", "sets.zip"])
def test_the_options_of_a_question_paste_into_the_command_that_asked(cli, source):
    def answered(command):
        first = cli(command, status=2).splitlines()[1]
        return cli(f"{command} --json", *shlex.split(first, comments=True))

    Path("sets").mkdir()
    views, light = blobs()[0], np.arange(150) // 75
    savemat("sets/d.mat", {**views, "kind": np.arange(150) % 3, "light": light})
    shutil.make_archive("sets", "zip", "sets")
    for command in (f"import {source} out.zarr", f"inspect {source}"):
        assert len(answered(command)["classes"]) == 3
    assert answered(f"run quick.yaml --data {source} --out new --cache kept")["test"]["accuracy"] > 0.9
    assert Path("kept/unpacked").exists() == source.endswith(".zip")
    assert len(answered(f"predict run {source}")) == 150
    assert answered(f"evaluate run {source} --set data.reader.samples=rows")["data"]["samples"] == 150
    Path("study.yaml").write_text(QUICK + "sweep: {grid: {train.epochs: [1]}, seeds: [0]}")
    assert answered(f"sweep study.yaml --data {source} --out study")


def test_the_account_is_shown_once(cli):
    np.savez("d.npz", view_a=np.eye(4), y=[0, 1, 0, 1], remark="hello")
    printed = cli("import d.npz d.zarr --limit 3")
    lines = [" ".join(line.split()) for line in printed.splitlines()]
    assert {"3 variables 1 view a view_a", "1 left out: a single value remark", "4 rows 3 sample"} <= set(
        lines
    )
    assert printed.count("remark") == 1
    assert cli("inspect d.zarr") == printed
    assert cli("inspect d.zarr --json")["account"]["row"]["left_out"]["beyond the limit"]["count"] == 1
    assert cli(f"inspect {Path(__file__).parents[1]}/fixtures/format_1/store.zarr --json")["account"] is None
    assert "read already" in cli("inspect d.zarr --set labels=y", status=2)


def test_new_images_and_their_table_are_read_as_the_runs_own_were(cli):
    generator = np.random.default_rng(0)
    for folder, count, warmth in (("heat", 24, 90), ("later", 2, 0)):
        Path(folder).mkdir()
        lines = [f"{n}.tif,{'ab'[n % 2]},{generator.normal():.3f}" for n in range(count)]
        Path(folder, "t.csv").write_text("\n".join(["file,label,wind", *lines]))
        for n in range(count):
            Image.new("F", (16, 16), n % 2 * warmth - 10).save(f"{folder}/{n}.tif")
    Path("seeing.yaml").write_text(QUICK + "data: {reader: {size: 16}}")
    cli(
        "run seeing.yaml --data heat --out seeing --set",
        "views.image.encoder={name: unet, frozen: true, size: 16}",
    )
    shutil.make_archive("later", "zip", ".", "later")
    assert len(cli("predict seeing later.zip --json --cache kept")) == 2
    store = fe.open_store(*Path("kept/imports").glob("*.zarr"))
    assert (len(store.views), store.views["image"].shape) == (2, (2, 16, 16))
    assert store.info["reader"]["grey_range"] == {"image": [-10, 80]}


def test_new_data_may_come_in_another_format(cli):
    views = blobs()[0]
    np.savez("first.npz", view_X1=views["near"], view_X2=views["far"], y=np.arange(150) % 3)
    savemat("second.mat", {"X1": views["near"], "X2": views["far"], "Y": np.arange(150) % 3})
    cli("run quick.yaml --data first.npz --out mixed")
    assert cli("evaluate mixed second.mat --json --all-rows")["test"]["accuracy"] > 0.9


def test_recordings_are_cut_into_the_runs_windows(cli):
    generator = np.random.default_rng(0)
    for number in range(8):
        Path("drives", "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        table = np.c_[np.arange(200) / 10, generator.normal(number % 2, 1, (200, 2))]
        np.savetxt(
            f"drives/{'ab'[number % 2]}/{number}.csv", table, "%.2f", ",", header="time,ax,ay", comments=""
        )
    cli("run quick.yaml --data drives --out cut --set data.window.length_s=4 --set train.epochs=1")
    stamps = [record["stamp_ns"] for record in cli("predict cut drives/a/0.csv --json")]
    assert stamps == [seconds * 10**9 for seconds in (4, 8, 12, 16, 20)]
    assert "length_s 2.0" in cli("import drives drives.zarr --set window.length_s=2")
    assert ": ax, ay" in cli("inspect drives.zarr")
    assert "windows of 2 s" in cli("predict cut drives.zarr", status=2)


def test_a_sample_is_generated_and_said_to_be(cli):
    tiny = "{encoder: {name: unet, frozen: true, size: 16}}"
    changes = ["--set", f"views={{rgb: {tiny}}}", "--set", "train.epochs=1", "--set", "data.limit=60"]
    printed = cli("run --out rooms --set folds=1", PIPELINES / "scannet_kphd.yaml", *changes)
    assert all(text in printed for text in ("GENERATED", "--data PATH"))
    assert json.loads(Path("rooms/metrics.json").read_bytes())["data"]["generated"] is True
    assert load_pipeline("rooms/pipeline.yaml").sample == {}


def test_sequences_are_filtered_and_scored_whole(cli):
    fe.write_store("runs.zarr", *blobs(), sequence=np.arange(150) % 30, stamp=np.arange(150) // 30)
    printed = cli("run quick.yaml --data runs.zarr")
    assert all(text in printed for text in ("filtered", "whole sequences"))


def test_clustering_scores_labels_only_if_there_are_any(cli):
    arguments = (PIPELINES / "cluster.yaml", "--set", "clusters=3", "--set", "train.epochs=12")
    metrics = cli("run --json --data data.zarr --out labelled", *arguments)
    assert min(metrics["test"]["ca"], metrics["test"]["views"]["near"]["ca"]) > 0.9
    assert "NMI" in cli("evaluate labelled data.zarr")
    fe.write_store("bare.zarr", blobs()[0])
    assert "3 clusters" in cli("run --data bare.zarr --out bare", *arguments)
    assert [r["label"] for r in cli("predict bare bare.zarr --json")] == [
        r["label"] for r in cli("predict labelled bare.zarr --json")
    ]


def test_inspect_shows_users_text_as_text(cli):
    fe.write_store("odd.zarr", {"[red]\x1b[2J": np.zeros((2, 1))}, CLASSES[1:], groups=[1, 2])
    printed = cli("inspect odd.zarr")
    assert all(text in printed for text in ("[red]\\x1b[2J", "[bold]x (1), 苹果 (1)", "Groups: 2"))
    assert all(text in cli("inspect run") for text in ("phd (alpha", "苹果", "fused"))
    Path("study/sweep-state").mkdir(parents=True)
    assert "is a sweep" in cli("inspect study", status=2)
    np.savez("loose.npz", view_a=np.zeros((4, 2)), y=np.arange(4))
    assert cli("inspect loose.npz --json")["samples"] == 4
    Path("run/metrics.json").write_text("{")
    assert "damaged" in cli("inspect run", status=2)


def test_a_terminal_without_unicode_still_gets_the_result(trained, monkeypatch):
    with (
        io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True) as terminal,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", terminal)
        assert main(["inspect", str(trained / "data.zarr")]) == 0
        assert rb"\u82f9\u679c (50)" in terminal.buffer.getvalue()


def test_plugins_and_validate(cli):
    (phd,) = cli("plugins phd --json")["components"]
    assert (phd["package"], phd["options"]["alpha"]["default"]) == ("evidential-fusion-engine", 2)
    assert all(text in cli("plugins") for text in ("reader mat", "filter kalman", "alpha: 2.0"))
    assert 'Did you mean "divergence"' in cli("plugins divergences", status=2)
    assert "--data PATH" in cli("validate", PIPELINES / "classify.yaml")
    assert cli("validate quick.yaml --json --set seed=4")["seed"] == 4
    assert cli("--version").strip() == phd["version"]


def test_answering_loads_no_library_that_only_training_needs(cli):
    code = (
        "import sys; from fusion_engine.cli import main;"
        "assert main(['predict', 'run', 'data.zarr']) == main(['monitor', 'run', 'data.zarr']) == 0;"
        "print({'sklearn', 'pandas', 'scipy.stats', 'timm', 'torch._dynamo'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert printed.splitlines()[-1] == b"set()"


def test_help_and_completion_load_no_heavy_library():
    code = (
        "import os, sys; from fusion_engine.cli import main; main(['--help']); main(['run', '--help']);"
        "os.environ.update(_FUSION_ENGINE_COMPLETE='complete_bash', COMP_WORDS='fusion-engine ev');"
        "os.environ.update(COMP_CWORD='1');"
        "main([]); sys.exit(bool({'torch', 'numpy', 'rich'} & set(sys.modules)))"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--resume" in printed
    assert printed.endswith("\nevaluate\n")
