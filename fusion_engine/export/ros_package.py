"""The files that make an export an ament_python package."""

import json
import keyword
import re
import sys
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fusion_engine.basics.errors import SettingsError
from fusion_engine.runtime.manifest import BASELINE, Manifest
from fusion_engine.runtime.ros_settings import NODE_DEFAULTS, default_inputs

PACKAGE = "fusion_model"
# In each file, so that a later export can tell it from a user's file of the same name.
_MARK = "Written by fusion-engine export, which replaces it."
_FILES = {
    "package.xml": "package.xml",
    "setup.py": "setup.py",
    "setup.cfg": "setup.cfg",
    "ros2_node.py": "ros2_node.py",
    "resource/{}": "resource",
    "{}/__init__.py": "entry_point.py",
    "launch/fusion.launch.py": "fusion.launch.py",
    "config/params.yaml": "params.yaml",
}
_TAKEN = {"fusion_engine", "launch", "config", "resource", "setup", "ros2_node", "rclpy", "numpy"}


def check_package_name(name: str) -> None:
    if not re.fullmatch(r"[a-z](_?[a-z0-9])+", name):
        raise SettingsError(f'package is "{name}". Use lower-case letters, digits and _, as in {PACKAGE}.')
    if name in _TAKEN or name in sys.stdlib_module_names or keyword.iskeyword(name):
        raise SettingsError(f'package is "{name}", which Python or ROS already uses. Try {name}_model.')


def own_files(folder: Path) -> list[Path]:
    """Return the files of a package that an export wrote here, whatever its name."""
    found = (path for name in _FILES if name != "ros2_node.py" for path in folder.glob(name.format("*")))
    return [path for path in found if path.is_file() and _MARK.encode() in path.read_bytes()]


def add_ros_package(folder: Path, manifest: Manifest, package: str) -> None:
    templates = Environment(
        loader=PackageLoader("fusion_engine.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # Users' names stay text in YAML, of which JSON is a part.
    templates.filters["json"] = lambda value: json.dumps(value, ensure_ascii=not str(value).isprintable())
    inputs = default_inputs(manifest)
    needed = {"diagnostic_msgs", "std_msgs", *(one.type.partition("/")[0] for one in inputs)}
    for name, template in _FILES.items():
        text = templates.get_template(f"{template}.jinja").render(
            mark=_MARK,
            package=package,
            defaults=NODE_DEFAULTS,
            inputs=inputs,
            graphs=[*manifest.graphs, BASELINE],
            message_packages=sorted(name for name in needed if re.fullmatch(r"\w+", name, re.ASCII)),
        )
        path = folder / name.format(package)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
