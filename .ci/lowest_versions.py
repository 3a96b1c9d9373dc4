"""Prints each library that the engine may import, pinned to the lowest version that pyproject.toml allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = [line for name in ("mamba", "pandas", "s3") for line in project["optional-dependencies"][name]]
for line in [*project["dependencies"], *extras]:
    if not line.startswith("torch"):
        print(line.replace(">=", "==", 1))
