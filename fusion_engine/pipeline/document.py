"""YAML as plain values, with the file and line that each key came from."""

from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.reader import ReaderError

from fusion_engine.basics.errors import SettingsError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 200_000, 32
Location = tuple[Any, ...]


class Origin(NamedTuple):
    """Where a value was written: words for a message, and the folder that its paths start from."""

    where: str
    folder: Path


@dataclass
class Document:
    """A mapping. `origins` has an entry for the root, and for the keys and items that were written."""

    values: dict[Any, Any] = field(default_factory=dict)
    origins: dict[Location, Origin] = field(default_factory=dict)

    def origin(self, location: Location) -> Origin:
        """Return the origin of `location`, or of the nearest key above it."""
        return self.origins[location] if location in self.origins else self.origin(location[:-1])

    def get(self, location: Location) -> Any:
        value: Any = self.values
        for key in location:
            value = (
                value[key] if isinstance(value, list) and isinstance(key, int) else _mapping(value).get(key)
            )
        return value

    def set(self, location: Location, value: Any, origin: Origin) -> None:
        """Replace one value. A bare name on the way becomes `{name: ...}`, so that it can take options."""
        node: Any = self.values
        for depth, key in enumerate(location, 1):
            if isinstance(node, list):
                if not (str(key).isdecimal() and int(key) < len(node)):
                    raise SettingsError(f'{origin.where}: "{key}" is no position in a list of {len(node)}.')
                key = int(key)
            child = node[key] if isinstance(node, list) else node.get(key)
            # Copies, since YAML's aliases share their values.
            child = list(child) if isinstance(child, list) else dict(_mapping(child))
            node[key] = node = deepcopy(value) if depth == len(location) else child
            self.origins.setdefault(location[:depth], origin)
        self.origins = {at: was for at, was in self.origins.items() if at[: len(location)] != location}
        self.origins[location] = origin

    def under(self, key: str) -> "Document":
        """Return the mapping at a top-level key."""
        origins = {at[1:]: origin for at, origin in self.origins.items() if at[:1] == (key,)}
        return Document(self.values[key], {(): self.origin((key,)), **origins})

    def merged(self, changes: "Document") -> "Document":
        """Return this with `changes` laid over it, key by key. Another component starts from its defaults."""
        return Document(_merged(self.values, changes.values), self.origins | changes.origins)


def _mapping(value: Any) -> dict[Any, Any]:
    return {"name": value} if isinstance(value, str) else value if isinstance(value, dict) else {}


def _merged(base: Any, changes: Any) -> Any:
    if not isinstance(changes, dict):
        return changes
    base = _mapping(base)
    if changes.get("name", base.get("name")) != base.get("name"):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(
            f"{path} can't be read: {error.strerror}. Name a YAML file; `fusion-engine init` writes some."
        ) from error
    values, lines = parse_yaml(content, str(path))
    if not isinstance(values, dict):
        raise SettingsError(
            f'{path} holds no "key: value" lines. Start with "version: 1" and "task: classify".'
        )
    origins = {at: Origin(f"{path}, line {line}", path.parent) for at, line in lines.items()}
    return Document(deepcopy(values), origins | {(): Origin(str(path), path.parent)})


@lru_cache(16)
def parse_yaml(content: bytes | str, where: str) -> tuple[Any, dict[Location, int]]:
    """Return the values of YAML 1.2 text, and the line of each. Callers must not change them."""
    if len(content) > MAX_BYTES:
        raise SettingsError(f"{where} is over {MAX_BYTES:,} bytes, the limit for a pipeline. Is it the data?")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    lines: dict[Location, int] = {}
    try:
        root = yaml.compose(content)
        if root is None:
            return None, lines
        _find_lines(root, (), lines, where)
        return yaml.constructor.construct_document(root), lines
    except ReaderError as error:
        raise SettingsError(f"{where} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except MaxDepthExceededError as error:
        raise SettingsError(f"{where} nests more than {MAX_DEPTH} levels deep. Flatten it.") from error
    except SettingsError:
        raise
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        advice = "Indent with spaces, close brackets, and put text with : or \\ in 'single quotes'."
        raise SettingsError(f"{where}{line}: not valid YAML: {problem}. {advice}") from error


def _find_lines(node: Node, location: Location, lines: dict[Location, int], where: str) -> None:
    """Walk the nodes with their aliases expanded, so that the limits hold for what the values become."""
    if len(lines) > MAX_VALUES or len(location) > MAX_DEPTH:
        raise SettingsError(
            f"{where} expands to over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Use fewer aliases."
        )
    children = []
    if isinstance(node, SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    elif isinstance(node, MappingNode):
        children = [(key.value, key, value) for key, value in node.value]
    for key, start, child in children:
        line, at = start.start_mark.line + 1, (*location, key)
        if isinstance(node, MappingNode) and not isinstance(start, ScalarNode):
            raise SettingsError(f"{where}, line {line}: a key must be a name, not a list or a mapping.")
        if at in lines:
            raise SettingsError(f'{where}, line {line}: "{key}" is repeated from line {lines[at]}. Keep one.')
        lines[at] = line
        _find_lines(child, at, lines, where)
