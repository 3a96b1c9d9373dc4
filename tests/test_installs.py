"""Installs the project as strangers do, into a new environment that borrows this one's dependencies."""

import json
import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.plugin_sites import ROOT, pip

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
# The main job, with backbones that need no download.
OFFLINE_JOB = ["run", "pipelines/scannet_kphd.yaml", "--out=run", "--set=data.reader.size=24"] + [
    f"--set=views.{view}.encoder.{option}"
    for view in ("rgb", "depth")
    for option in ("model=test_resnet", "pretrained=false", "size=32")
]


def run(*command, folder):
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("GIT_", "PYTHONPATH"))
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a fresh clone would have it, with uncommitted work too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Everything"]):
        run("git", *step, folder=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    pip("wheel", "--wheel-dir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_both_packages_and_the_pipelines_and_nothing_else(wheel, repository):
    homes = {
        "fusion_engine": "fusion_engine",
        "plugins/fusion_engine_plugins": "fusion_engine_plugins",
        "pipelines": "fusion_engine/pipelines",
    }
    wanted = {
        f"{home}/{path.relative_to(repository / source).as_posix()}"
        for source, home in homes.items()
        for path in (repository / source).rglob("*")
        if path.is_file()
    }
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_runs_the_main_job(source, wheel, repository, tmp_path):
    venv.create(tmp_path / "env", symlinks=os.name != "nt")
    places = sysconfig.get_paths("venv", {"base": tmp_path / "env", "platbase": tmp_path / "env"})
    # A folder that a .pth file names has its own .pth files ignored, and the editable install with them.
    Path(places["purelib"], "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, engine = (Path(places["scripts"], name) for name in ("python", "fusion-engine"))
    target = wheel if source == "wheel" else f"git+{repository.as_uri()}"
    pip("install", "--ignore-installed", target, python=python)

    where = "import fusion_engine as a, fusion_engine_plugins as b; print(a.__file__); print(b.__file__)"
    assert all(
        Path(file).is_relative_to(tmp_path) for file in run(python, "-c", where, folder=tmp_path).splitlines()
    )
    run(engine, "init", folder=tmp_path)
    assert "GENERATED" in run(engine, *OFFLINE_JOB, folder=tmp_path)
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert set(metrics["test"]["views"]) == {"rgb", "depth"}
    assert metrics["test"]["accuracy"] > 3 / 21
    scans = metrics["test"]["sequences"]
    assert len(scans["benchmark"]["classes"]) == 13 < len(scans["classes"])
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "<svg" in page
    assert "Whole sequences, by class" in page
