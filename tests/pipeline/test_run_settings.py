import json

import pytest

from fusion_engine.components import registry
from fusion_engine.pipeline.trained import run_settings


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(registry().find("reader", "npz").component, "format_1_options", {"labels": "old"})
    (tmp_path / "pipeline.yaml").write_text("data: {reader: {name: npz, labels: recorded}}")
    (tmp_path / "model.safetensors").touch()
    (tmp_path / "model.json").write_text(json.dumps({"format_version": 1}))
    return tmp_path


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, "old"),
        ({"data.reader": "npz"}, "old"),
        ({"data.reader.labels": "mine"}, "mine"),
        ({"data.reader": {"name": "npz", "labels": "mine"}}, "mine"),
    ],
)
def test_format_1_options_lie_between_the_recorded_ones_and_the_users(folder, overrides, expected):
    assert run_settings(folder, overrides).data.reader.labels == expected


def test_a_reader_that_the_data_chooses_reads_as_it_did_too(folder):
    (folder / "new.npz").touch()
    settings = run_settings(folder, {"data.reader": None, "data.path": str(folder / "new.npz")})
    assert settings.data.reader.labels == "old"


def test_a_newer_run_keeps_its_recorded_options(folder):
    (folder / "model.json").write_text(json.dumps({"format_version": 2}))
    assert run_settings(folder).data.reader.labels == "recorded"
