import csv
import json
import runpy
import shlex
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

import fusion_engine as fe
from fusion_engine.cli import main
from fusion_engine.cli.scaffold import RIVALS
from fusion_engine.components import KINDS, registry
from fusion_engine.export.tracing import TOLERANCE
from fusion_engine.pipeline.loading import dump_pipeline, load_pipeline
from tests.plugin_sites import ROOT, installed, pip, write_plugin

SHIPPED = sorted(path.relative_to(ROOT) for path in (ROOT / "pipelines").rglob("*.yaml"))
QUICK = ["--set", "train.epochs=15", "--set", "folds=1"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A new plugin of each kind and the examples, installed by pip into site/."""
    folder = tmp_path_factory.mktemp("packages")
    for kind in KINDS:
        assert main(["new-plugin", kind, "my_own", "--out", str(folder / kind)]) == 0
    examples = ROOT / "examples/renyi", ROOT / "examples/rcml"
    pip("install", "--target", folder / "site", *examples, *(folder / kind for kind in KINDS))
    return folder


def run_tests_of(package):
    (file,) = package.glob("tests/test_*.py")
    runpy.run_path(file)["test_it_keeps_the_contract"]()


def schema(capsys):
    capsys.readouterr()
    assert main(["schema"]) == 0
    found = json.loads(capsys.readouterr().out)
    Draft202012Validator.check_schema(found)
    return Draft202012Validator(found)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_plugin_installs_passes_its_test_and_trains(packages, kind):
    with installed(packages / "site"):
        run_tests_of(packages / kind)
        quick = [] if kind == "learner" else QUICK
        assert main(["run", str(packages / kind / "pipeline.yaml"), "--out", "run", *quick]) == 0
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert metrics["data"]["generated"]
    assert metrics["test"]["accuracy"] > (0.25 if kind == "learner" else 0.7)  # of 21 classes, or of two
    used = json.loads(Path("run/model.json").read_text())["plugins"]
    named = {"kind": kind, "name": "my_own", "package": f"fusion-{kind}-my-own", "version": "0.1.0"}
    assert "my_own" in Path("run/pipeline.yaml").read_text() if kind == "reader" else named in used


@pytest.mark.parametrize("kind", RIVALS)
def test_a_new_plugin_is_compared_with_a_built_in(packages, kind, capsys):
    sweep = ["sweep", str(packages / kind / "pipeline.yaml"), "--out", "study", "--seed", "0"]
    sweep += ["--set", "folds=1", "--set", "evaluate.corruptions=[]"]
    sweep += [] if kind == "learner" else ["--set", "train.epochs=1"]
    rows = {"divergence": ["none", "kl", "phd", "my_own"]}.get(kind, [RIVALS[kind], "my_own"])
    is_trial = kind in ("divergence", "loss")
    sweep += ["--set", "sweep.folds=2"] * is_trial
    sweep += ["--set", "sweep.tune={train.divergence_weight: [0.1]}"] * (kind == "divergence")
    assert main(sweep) == 2
    assert "install that in this Python environment" in capsys.readouterr().err
    with installed(packages / "site"):
        assert main(sweep) == 0
    assert ("my_own against" in capsys.readouterr().out) == is_trial
    with Path("study/summary.csv").open(encoding="utf-8") as file:
        assert [line["variant" if is_trial else kind] for line in csv.DictReader(file)] == rows


def test_new_plugins_export_together(packages):
    keys = [f"--set={key}=my_own" for key in ("head", "rule", "filter")]
    with installed(packages / "site"):
        assert main(["run", str(packages / "encoder/pipeline.yaml"), "--out", "run", *QUICK, *keys]) == 0
        assert fe.export_model(fe.load("run"), "export").checks["largest_difference"] < TOLERANCE


def test_the_renyi_example_installs_trains_and_is_missed(packages, capsys):
    example = ROOT / "examples/renyi"
    with installed(packages / "site"):
        tests = runpy.run_path(example / "tests/test_renyi.py")
        tests["test_it_keeps_the_contract"]()
        tests["test_it_equals_the_integral_that_defines_it"](0.9)
        assert main(["run", str(example / "pipeline.yaml"), "--out", "run", *QUICK]) == 0
        assert fe.load("run").settings_.divergence.order == 0.5
        validator = schema(capsys)
        assert validator.is_valid({"divergence": {"name": "renyi", "order": 0.3}})
        assert not validator.is_valid({"divergence": {"name": "renyi", "order": 3}})
    assert json.loads(Path("run/metrics.json").read_text())["test"]["accuracy"] > 0.7
    assert not schema(capsys).is_valid({"divergence": "renyi"})
    assert main(["export", "run", "export"]) == 2
    assert "Install the package fusion-renyi" in capsys.readouterr().err


def test_the_rcml_example_installs_and_trains(packages):
    example = ROOT / "examples/rcml"
    with installed(packages / "site"):
        for name, test in runpy.run_path(example / "tests/test_rcml.py").items():
            if name.startswith("test_"):
                test()
        assert main(["run", str(example / "pipeline.yaml"), "--out", "run", *QUICK]) == 0
        assert fe.load("run").settings_.loss.name == "rcml"
    assert json.loads(Path("run/metrics.json").read_text())["test"]["accuracy"] > 0.7


def test_new_plugin_prints_commands_that_name_its_files(capsys):
    assert main(["new-plugin", "rule", "null", "--out", "my rules; é"]) == 0
    lines = capsys.readouterr().out.splitlines()
    install, run, sweep = (shlex.split(line) for line in lines if line.startswith("  "))
    assert sweep == ["fusion-engine", "sweep", run[-1]]
    assert install == ["pip", "install", "-e", "./my rules; é"]
    assert YAML(typ="safe").load(Path(run[-1]))["rule"] == "null"
    assert main(["new-plugin", "head", "two-words", "--json"]) == 0
    assert "fusion_head_two_words/__init__.py" in json.loads(capsys.readouterr().out)["files"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["divergance", "mine"], 'Did you mean "divergence"'),
        (["divergence", "phd"], 'has a divergence "phd"'),
        *((["rule", name], "can't name a plugin") for name in ("../up", "2nd", 'a"b', "é", "a\n", "a" * 51)),
    ],
)
def test_new_plugin_explains_a_bad_kind_or_name(arguments, message, capsys):
    assert main(["new-plugin", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_init_writes_every_pipeline_and_keeps_edits(capsys):
    assert main(["init"]) == 0
    assert all(path.read_bytes() == (ROOT / path).read_bytes() for path in SHIPPED)
    assert main(["init"]) == 0
    edited, removed = Path("pipelines/cluster.yaml"), Path("pipelines/classify.yaml")
    edited.write_text("clusters: 3")
    removed.unlink()
    assert main(["init"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (edited.read_text(), removed.exists()) == ("clusters: 3", False)
    assert main(["init", "--overwrite"]) == 0
    assert edited.read_bytes() == (ROOT / edited).read_bytes()


def test_init_writes_anywhere_but_into_a_file(capsys):
    assert main(["init", "new/étude 1", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["files"]) == len(SHIPPED)
    assert main(["validate", "new/étude 1/pipelines/paper/ablation.yaml"]) == 0
    Path("file").touch()
    assert main(["init", "file"]) == 2
    assert "in the way" in capsys.readouterr().err


def test_the_schema_accepts_what_the_engine_does(capsys):
    validator, yaml = schema(capsys), YAML(typ="safe", pure=True)
    for path in SHIPPED:
        validator.validate(yaml.load(ROOT / path))
        validator.validate(yaml.load(dump_pipeline(load_pipeline(ROOT / path))))
    for keys in [{"views": ["a"]}, {"views": {"a": None}}, {"divergence": {"alpha": 3}}, {"filter": None}]:
        validator.validate(keys)
    for name in registry().entries["encoder"]:
        validator.validate({"views": {"a": {"encoder": name, "neck": {"name": name}}}})


def test_the_schema_refuses_what_the_engine_does(capsys):
    validator = schema(capsys)
    for keys in [
        {"rules": "average"},
        {"rule": "phd"},
        {"clusters": 3},
        {"task": "regress"},
        {"divergence": {"name": "phd", "alpha": 1}},
        {"divergence": {"name": "kl", "alpha": 2}},
        {"sample": {"train": {"epoch": 1}}},
        {"evaluate": {"corruptions": ["rain"]}},
    ]:
        assert not validator.is_valid(keys), keys


def test_the_schema_survives_an_option_that_json_lacks(tmp_path, capsys):
    code = (ROOT / "fusion_engine/cli/templates/rule.py").read_text()
    code = code.replace("    overlap:", "    check: __import__('typing').Callable = abs\n    overlap:")
    write_plugin(tmp_path / "site", "odd", code)
    with installed(tmp_path / "site"):
        assert schema(capsys).is_valid({"rule": {"name": "example", "overlap": 1}})


def test_the_schema_goes_to_a_file(capsys):
    Path("schema.json").write_text("mine")
    assert main(["schema", "--out", "schema.json"]) == 2
    assert main(["schema", "--out", "schema.json", "--overwrite"]) == 0
    assert json.loads(Path("schema.json").read_text()) == schema(capsys).schema


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("new", "new-plugin"), ("run p.yaml --res", "--resume"), ("new-plugin div", "divergence")],
)
def test_the_shell_completes(typed, offered, monkeypatch, capsys):
    monkeypatch.setenv("_FUSION_ENGINE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"fusion-engine {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert main([]) == 0
    assert capsys.readouterr().out.split() == [offered]
