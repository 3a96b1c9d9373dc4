from pathlib import Path

import pytest

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.pipeline.loading import (
    check_pipeline,
    dump_pipeline,
    import_settings,
    load_pipeline,
    overrides_from,
    pipeline_from,
    read_pipeline,
)
from fusion_engine.settings.model import ClassifierSettings

PIPELINES = Path(__file__).parents[2] / "pipelines"


@pytest.fixture
def load(tmp_path):
    def load(text, *sets, **options):
        path = tmp_path / "pipeline.yaml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_pipeline(path, overrides_from(sets, **options))

    return load


def test_version_and_task_alone_are_the_estimators_defaults():
    pipeline = load_pipeline(PIPELINES / "classify.yaml")
    assert (
        pipeline.model_dump(include=set(ClassifierSettings.model_fields)) == ClassifierSettings().model_dump()
    )


@pytest.mark.parametrize("path", sorted(PIPELINES.glob("*.yaml")), ids=lambda path: path.name)
def test_a_shipped_pipeline_is_valid_and_survives_being_written_out(path, load):
    pipeline = check_pipeline(path, {})
    assert load(dump_pipeline(pipeline)) == pipeline


def test_an_exponent_needs_no_dot(load):
    pipeline = load("train: {lr: 1e-3}\ndivergence: {name: phd, gamma: 5e-1}", "train.weight_decay=1e-4")
    assert (pipeline.train.lr, pipeline.divergence.gamma, pipeline.train.weight_decay) == (0.001, 0.5, 0.0001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("views:\n  depth: {}\n  rgb: {}\n  depth: {}", 'line 4: "depth" is repeated from line 2'),
        (
            "version: 1\ntrain:\n  lr: 0.1\n  epoch: 3",
            'line 4: train: Unknown key "epoch". Did you mean "epochs"',
        ),
        ("version: 1\nrule: simplifed_dst", 'line 2: .* Did you mean "simplified_dst"'),
        ("divergence:\n  name: phd\n  alpha: 1.0", "line 3: divergence.alpha is 1.0 but should be greater"),
        ("divergence:\n  name: phd\n  alfa: 2", 'line 3: .* Did you mean "alpha"'),
        ("evaluate:\n  corruptions:\n    - missing_views\n    - noise", "line 4: .*Unknown corruption"),
        ("version: 1\ntask: clasify", 'line 2: .* Did you mean "classify"'),
        ("Task: classify", 'line 1: .* Did you mean "task"'),
        ("version: 2", "line 1: version is 2"),
        ("clusters: 3", "line 1: Unknown key"),
        ("data: {split: {test: 2}}", r"groups such as \[2, 5\]"),
        ("data: {path: 3}", "data.path"),
        ("data:\n\tpath: x", "line 2: not valid YAML"),
        ("seed: 2024-13-45", "not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("? [a]\n: 1", "a key must be a name"),
        ("", 'no "key: value"'),
        ("- a", 'no "key: value"'),
        ("# é".encode("cp1252") + b"\nseed: 1", "Save it as UTF-8"),
        ("extends: pipeline.yaml", "extends itself"),
        ("extends: absent.yaml", "absent.yaml can't be read"),
    ],
)
def test_a_mistake_is_placed_and_explained(load, text, message):
    with pytest.raises(SettingsError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "over 1,000,000 bytes"),
        ("a: " + "[" * 500, "32 levels"),
        ("a: &a [*a]", "32 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)), "aliases"),
    ],
    ids=["size", "depth", "circle", "aliases"],
)
def test_input_past_a_limit_is_refused(load, text, message):
    with pytest.raises(SettingsError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_windows_files_mean_the_same(load, encoding):
    text = "version: 1\ndata:\n  path: mes données/a b.mat\ntrain:\n  epochs: 3\n"
    assert load(text.replace("\n", "\r\n").encode(encoding)) == load(text)


def test_quoted_numbers_and_capitalised_names_mean_the_same(load):
    typed = load("version: '1'\ntask: Classify\nseed: '3'\nevaluate: {corruptions: [Missing_Views]}")
    assert typed == load("seed: 3\nevaluate: {corruptions: [missing_views]}")


def test_a_bare_path_and_no_filter_may_be_written_plainly(load):
    assert load("data: scans\nfilter: None") == load("data: {path: scans}\nfilter: null")
    with pytest.raises(SettingsError, match=r"^--set rule: Unknown rule"):
        load("seed: 1", "rule=mine")


def test_an_anchor_may_be_overridden_and_a_change_leaves_its_aliases_alone(load):
    text = "views:\n  a: &v {head: exp, encoder: {name: mlp}}\n  b: {<<: *v, head: relu}\n  c: *v\n  d:"
    views = load(text, "views.a.encoder.name=identity").views
    assert [view.head and view.head.name for view in views.values()] == ["exp", "relu", "exp", None]
    assert [views[name].encoder.name for name in "abc"] == ["identity", "mlp", "mlp"]
    assert list(load("views: [a, 2]").views) == ["a", "2"]


def test_set_reaches_options_of_bare_and_default_components(load):
    assert load("divergence: symmetric_phd", "divergence.alpha=1.5").divergence.name == "symmetric_phd"
    assert load("version: 1", "divergence.alpha=1.5").divergence.alpha == 1.5
    assert load("divergence: {name: phd, alpha: 3}", "divergence=kl").divergence.name == "kl"
    listed = "evaluate: {corruptions: [missing_views]}"
    assert load(listed, "evaluate.corruptions.0.rate=0.1").evaluate.corruptions[0].rate == 0.1
    for change, message in [
        ("evaluate.corruptions.1.rate=1", "no position"),
        ("train.epocs=1", '--set train.epocs: .*Did you mean "epochs"'),
        ("seed", "takes key=value"),
    ]:
        with pytest.raises(SettingsError, match=message):
            load(listed, change)


def test_paths_start_at_their_own_file_or_at_the_working_folder(load, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/base.yaml").write_text(
        "data: {path: [a.mat, b.mat]}\ndivergence: {name: phd, alpha: 3}"
    )
    pipeline = load("extends: base/base.yaml\ndata: {limit: 2}\ndivergence: {name: kl}")
    assert pipeline.data.paths == [tmp_path / "base/a.mat", tmp_path / "base/b.mat"]
    assert (pipeline.data.limit, pipeline.divergence.name) == (2, "kl")
    assert load("data: {path: a.mat}", data=[Path("c.mat")]).data.path == Path.cwd() / "c.mat"
    with pytest.raises(DataError, match=r"a\.mat does not exist"):
        check_pipeline(tmp_path / "base/base.yaml", {})


def test_the_sample_applies_only_without_data_and_yields_to_set(load):
    text = "train: {epochs: 30, batch_size: 8}\nsample:\n  train: {epochs: 2}"
    sampled, real = load(text), load(text, data=[Path("absent")])
    assert (sampled.train.epochs, sampled.train.batch_size, sampled.sample) == (2, 8, {})
    assert (real.train.epochs, real.sample) == (30, None)
    assert load(text, "train.epochs=5").train.epochs == 5
    with pytest.raises(SettingsError, match=r'line 3: .*"epoch"'):
        load(text.replace("epochs: 2", "epoch: 2"))


def test_the_data_chooses_the_reader_for_options_that_name_none(load, tmp_path):
    from PIL import Image

    (tmp_path / "images/cat").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "images/cat/1.png")
    reader = load("data: {path: images}", "data.reader.size=32").data.reader
    assert (reader.name, reader.size) == ("image_folder", 32)


def test_a_file_read_once_serves_many_overrides():
    written = read_pipeline(PIPELINES / "scannet_kphd.yaml")
    first = pipeline_from(written, {})
    assert pipeline_from(written, {"views.rgb.encoder.size": 32, "data.path": "scans"}) != first
    assert pipeline_from(written, {}) == first


def test_import_takes_short_and_long_keys():
    reader, rest = import_settings(overrides_from(["reader=scannet", "every=5", "data.window.length_s=2"]))
    assert (reader, rest.window.length_s) == ({"name": "scannet", "every": 5}, 2)
