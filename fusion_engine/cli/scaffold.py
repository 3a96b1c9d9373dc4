"""The files that a user starts from: the shipped pipelines, and a new plugin's package."""

import re
from collections.abc import Mapping
from pathlib import Path

from fusion_engine.basics.errors import SettingsError, unknown

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-z][a-z0-9]*([_-][a-z0-9]+)*")
_LONGEST_NAME = 50

_PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{package}"
version = "0.1.0"
description = "The {kind} {name}, for the fusion engine."
requires-python = ">=3.11"
# Install this beside evidential-fusion-engine. That is on no package index, so it is not listed here.
dependencies = []

[project.entry-points.fusion_engine]
{name} = "{module}"

[tool.pytest.ini_options]
pythonpath = ["."]
"""
_TEST = """\
from {module} import {component}

from fusion_engine import check_component


def test_it_keeps_the_contract():
    assert check_component({component}())
"""
_PIPELINE = """\
# Trains with the {kind} "{name}": on generated data, or with --data PATH on yours.
version: 1
task: classify
{choice}
sample:
  {sample}
"""
_SWEEP = """\
sweep:  # for `fusion-engine sweep`
  seeds: [0, 1, 2]
  grid:
    {kind}: [{rival}, "{name}"]
"""
_TRIAL = """\
# `fusion-engine sweep` gives it a fair trial. All that would repair the network's own uncertainty is off.
learner: network
gate: false
cross_check: false
weigh_views: false
calibrate: false
novelty: false
filter: null
folds: 1
evaluate:
  corruptions: [{{name: gaussian_noise, noise_std: 0.1, relative: true}}, conflictive_views]
sweep:
  folds: 5  # of whole groups, where there are groups
  scores: [accuracy, ece, nll, error_auroc, unknown_auroc, mean_uncertainty, corruptions]
  focus: "{name}"
  metric: nll
"""
_TRIALS = {
    "divergence": """\
  variants:
    "{control}": {{train.divergence_weight: 0}}
    kl: {{divergence: kl}}
    phd: {{divergence: phd}}
    "{name}": {{}}
  # Divergences differ in scale, so each takes its own best weight, on the validation rows of each fold.
  tune:
    train.divergence_weight: [0.0001, 0.001, 0.01, 0.1, 1]
""",
    "loss": """\
  variants:
    evidential: {{loss: evidential}}
    "{name}": {{}}
""",
}
# The built-in that a new component is compared with.
RIVALS = {
    "learner": "kernel",
    "divergence": "kl, phd and none",
    "loss": "evidential",
    "head": "softplus",
    "rule": "simplified_dst",
    "filter": "kalman",
}
_CHOICES = {
    "reader": 'data: {{reader: "{name}"}}',
    "encoder": 'encoders: {{vector: "{name}", series: "{name}"}}',
}
_SAMPLES = {
    "reader": _CHOICES["reader"],
    # A learner takes vectors, which a frozen encoder makes of the generated rooms.
    "learner": "data: {{reader: {{name: scannet, every: 1, size: 32}}}}\n"
    "  encoders: {{colour: hog, depth: hog}}",
}
_README = """\
# {package}

The {kind} `{name}` for the fusion engine. It lives in `{module}/__init__.py`.

```sh
pip install -e .                  # in the environment that has the engine
fusion-engine run pipeline.yaml   # add --data PATH for your own data
{compare}pytest                            # checks the {kind}'s contract
```
"""


def shipped_pipelines() -> dict[Path, bytes]:
    """Return the pipelines by relative path. A wheel has them in the package, a checkout beside it."""
    package = Path(__file__).parents[1]
    folder = package / "pipelines" if (package / "pipelines").is_dir() else package.parent / "pipelines"
    return {path.relative_to(folder): path.read_bytes() for path in sorted(folder.rglob("*.yaml"))}


def plugin_package(kind: str, name: str) -> dict[Path, bytes]:
    """Return the files of an installable package with a working component, by relative path."""
    from fusion_engine.components import KINDS, registry

    if kind not in KINDS:
        raise SettingsError(unknown("kind of component", kind, KINDS))
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise SettingsError(
            f'"{name}" can\'t name a plugin. Use up to {_LONGEST_NAME} lower-case letters, digits and '
            f"underscores, starting with a letter, as in my_{kind}."
        )
    words = re.split("[_-]", name)
    names = {
        "kind": kind,
        "name": name,
        "package": "-".join(["fusion", kind, *words]),
        "module": "_".join(["fusion", kind, *words]),
        "component": "".join(map(str.capitalize, [*words, kind])),
    }
    taken = registry().entries[kind].get(name)
    if taken and taken.package not in (None, names["package"]):
        raise SettingsError(f'{taken.package} has a {kind} "{name}". Choose another name.')
    code = (_TEMPLATES / f"{kind}.py").read_text("utf-8")
    code = code.replace('"example"', f'"{name}"').replace(f"Example{kind.capitalize()}", names["component"])
    choice = _CHOICES.get(kind, '{kind}: "{name}"').format(**names)
    sample = _SAMPLES.get(kind, 'data: {{reader: "table"}}').format(**names)
    sweep = _SWEEP.format(**names, rival=RIVALS[kind]) if kind in RIVALS else ""
    if kind in _TRIALS:
        sweep = (_TRIAL + _TRIALS[kind]).format(
            **names, control="no divergence" if name == "none" else "none"
        )
    compare = f"fusion-engine sweep pipeline.yaml # compares it with {RIVALS[kind]}\n" if sweep else ""
    files = {
        "pyproject.toml": _PROJECT.format(**names),
        "README.md": _README.format(**names, compare=compare),
        "pipeline.yaml": _PIPELINE.format(**names, choice=choice, sample=sample) + sweep,
        f"{names['module']}/__init__.py": code,
        f"tests/test_{names['module']}.py": _TEST.format(**names),
    }
    return {Path(path): text.encode() for path, text in files.items()}


def write_files(folder: Path, files: Mapping[Path, bytes], overwrite: bool) -> None:
    """Write all of `files` under `folder`, or none if one would replace a file with other content."""
    targets = {folder / path: content for path, content in files.items()}
    for path, content in targets.items():
        if blocking := next((p for p in path.parents if p.is_file()), path if path.is_dir() else None):
            raise SettingsError(f"{blocking} is in the way of {path}. Choose another place.")
        if path.exists() and not overwrite and path.read_bytes() != content:
            raise SettingsError(f"{path} exists. Choose another place, or add --overwrite to replace it.")
    for path, content in targets.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
