"""What pyproject.toml declares is true: every imported library is there, and works at its lowest version."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import distributions, packages_distributions

import numpy as np
import pytest

from tests.plugin_sites import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LOWEST = ROOT / ".tools/lowest"
# ROS 2 brings these, and Python 3.14 the last.
NOT_FROM_PIP = {"rclpy", "std_msgs", "diagnostic_msgs", "compression"}
JOB = """
import pkgutil, importlib, sys
import fusion_engine, fusion_engine_plugins
from fusion_engine.cli import main
for package in (fusion_engine, fusion_engine_plugins):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith("ros_node"):
            importlib.import_module(module.name)
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command
"""


def plain(name):
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", name)[0]).lower()


def imported_by(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_library_is_declared_and_every_required_one_imported():
    modules = {*imported_by(ROOT / "fusion_engine"), *imported_by(ROOT / "plugins")}
    modules -= {"fusion_engine", "fusion_engine_plugins", *sys.stdlib_module_names, *NOT_FROM_PIP}
    homes = packages_distributions()
    imported = {plain(home) for module in modules for home in homes.get(module, [module])}
    extras = [
        line for name, lines in PROJECT["optional-dependencies"].items() if name != "dev" for line in lines
    ]
    assert imported <= set(map(plain, [*PROJECT["dependencies"], *extras]))
    assert {plain(line) for line in PROJECT["dependencies"] if ";" not in line} <= imported


@pytest.mark.skipif(not (LOWEST / "pins.txt").exists(), reason="needs the libraries that .ci/tools installs")
def test_an_import_a_fit_and_an_export_work_at_the_lowest_versions(tmp_path):
    found = {plain(each.name): each.version for each in distributions(path=[str(LOWEST)])}
    for line in PROJECT["dependencies"]:
        if not (line.startswith("torch") or ";" in line):
            assert f"{found[plain(line)]}.0".startswith(line.partition(">=")[2] + "."), "Run .ci/tools again."
    labels = np.arange(120) % 3
    values = 3 * np.eye(3)[labels].repeat(2, 0).reshape(120, 6) + np.random.default_rng(0).normal(
        size=(120, 6)
    )
    header = "acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z,label"
    np.savetxt(tmp_path / "a.csv", np.c_[values, labels], "%.3f", ",", header=header, comments="")
    (tmp_path / "p.yaml").write_text("learner: [network, kernel, trees]\nfolds: 2\ntrain: {epochs: 3}\n")
    commands = ["run --help", "import a.csv a.zarr", "run p.yaml --data a.zarr --out run", "export run robot"]
    path = os.pathsep.join(map(str, (ROOT, ROOT / "plugins", LOWEST)))
    done = subprocess.run(
        [sys.executable, "-c", JOB, *commands],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "run/metrics.json").read_text())["test"]["accuracy"] > 0.8
    assert (tmp_path / "robot/step.onnx").is_file()
