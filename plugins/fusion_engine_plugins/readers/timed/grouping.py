"""Proposes views for a stream that the user hasn't mapped: columns that share a stem are one sensor."""

import re
from collections import defaultdict
from itertools import pairwise

import numpy as np

from fusion_engine.data.sources import natural_order
from fusion_engine_plugins.readers.timed.streams import ANY_TABLE, Stream, key, words

_WIDE = 32
# A model compares its views in pairs, and no rig has so many sensors.
MOST_VIEWS = 128
_AXES = ("x", "y", "z", "w", "l", "r", "left", "right", "roll", "pitch", "yaw")
_STEMS = {
    **dict.fromkeys(("a", "accel", "acceleration", "accelerometer", "linear_acceleration"), "acc"),
    **dict.fromkeys(("w", "g", "gyr", "gyroscope", "angular_velocity"), "gyro"),
}

# A view's stem, to its channels' names, to their columns.
Groups = dict[str, dict[str, str]]


def group_columns(stream: Stream) -> Groups:
    """Return the stream's views. Neither they nor their channels depend on the order of the columns."""
    groups, categories = _groups_of_numbers(stream), sorted(stream.categories, key=natural_order)
    if categories:
        # A sample's categories are more of its unrelated facts. In a log they tick and fail by themselves.
        rest = [stem for stem in ("", "other") if stem in groups and stream.stamps_ns is None]
        stem = next(iter(rest), "texts" if "categories" in groups else "categories")
        own = groups.get(stem, {})
        groups[stem] = own | {f"{name}_text" if name in own else name: name for name in categories}
    return groups


def _groups_of_numbers(stream: Stream) -> Groups:
    names = sorted(stream.features, key=natural_order)
    groups = _by_parent(names) if stream.is_topic else _by_stem(names, stream)
    if _is_one_set_of_features(stream, groups):
        return {"": {name: name for name in names}}
    named: Groups = {}
    for stem, channels in groups.items():
        is_spatial = channels.keys() <= {"x", "y", "z"}
        short = _STEMS.get(stem, stem) if is_spatial else stem
        order = sorted(
            channels, key=lambda c: (_AXES.index(c) if c in _AXES else len(_AXES), natural_order(c))
        )
        named[stem if short in named or short in groups else short] = {name: channels[name] for name in order}
    return dict(sorted(named.items(), key=lambda item: natural_order(item[0])))


def _is_one_set_of_features(stream: Stream, groups: Groups) -> bool:
    """Of tables side by side, a wide one is a view. Its names, such as genes', share stems by chance."""
    if len(groups) > MOST_VIEWS and not stream.is_topic:
        return True
    is_beside_others = stream.stamps_ns is None and stream.source != ANY_TABLE
    if not is_beside_others or len(groups) < 2 or len(stream.features) < _WIDE:
        return False
    return not all(
        channels.keys() <= {*_AXES, *map(str, range(len(channels) + 1))} or channels.keys() == other.keys()
        for channels, other in pairwise([*groups.values(), *list(groups.values())[:1]])
    )


def _by_parent(fields: list[str]) -> Groups:
    parents = {field.rpartition(".")[0] for field in fields}
    ends = [parent.rpartition(".")[2] for parent in parents]
    groups: Groups = defaultdict(dict)
    for field in fields:
        parent, _, leaf = field.rpartition(".")
        end = parent.rpartition(".")[2]
        groups[key(end if ends.count(end) == 1 else parent)][leaf] = field
    return groups


def _by_stem(names: list[str], stream: Stream) -> Groups:
    headings = stream.origin["headings"]
    # A unit in brackets is no part of the name; an index in brackets is.
    rest = {
        name: tuple(words(re.sub(r"[(\[][^)\]]*[^\d)\]][^)\]]*[)\]]", " ", headings[name])) or [name])
        for name in names
    }
    groups: Groups = {}
    for part in (_axis_last, _axis_first, _axis_joined, _first_word):
        found: Groups = defaultdict(dict)
        for name, parts in rest.items():
            if split := part(parts):
                found[split[0]].setdefault(split[1], name)
        for stem, channels in found.items():
            if stem in groups and not groups[stem].keys() & channels.keys():
                groups[stem] |= channels
            elif stem not in groups and len(channels) > 1:
                groups[stem] = channels
            else:
                continue
            for name in channels.values():
                del rest[name]
    if rest and _tick_together(list(rest), stream):
        stem = "other" if groups else ""
        groups[next(iter(rest)) if len(rest) == 1 or stem in groups else stem] = {name: name for name in rest}
    else:
        groups |= {f"{name}_value" if name in groups else name: {name: name} for name in rest}
    return groups


def _axis_last(parts: tuple[str, ...]) -> tuple[str, str] | None:
    is_axis = parts[-1] in _AXES or parts[-1].isdigit()
    return ("_".join(parts[:-1]), parts[-1]) if is_axis else None


def _axis_first(parts: tuple[str, ...]) -> tuple[str, str] | None:
    return ("_".join(parts[1:]), parts[0]) if parts[0] in _AXES else None


def _axis_joined(parts: tuple[str, ...]) -> tuple[str, str] | None:
    found = re.fullmatch(r"(.+?)_?(\d+|[xyz]|[lr])", "_".join(parts))
    # In hog_max and hog_var, the last letter is no axis.
    return (found[1], found[2]) if found and not re.search("(max|var|iqr)$", parts[-1]) else None


def _first_word(parts: tuple[str, ...]) -> tuple[str, str] | None:
    return (parts[0], "_".join(parts[1:])) if len(parts) > 1 else None


def _tick_together(names: list[str], stream: Stream) -> bool:
    """In a log where each sensor fills its own lines, a joint view would never be whole."""
    filled = sum(np.isfinite(stream.columns[name]) for name in names)
    return bool(2 * np.count_nonzero(filled == len(names)) >= np.count_nonzero(filled))


def is_axis(name: str) -> bool:
    """Whether a column or field is named as one direction or side of a sensor, like acc_x, ax or velL."""
    plain = re.sub(r"[(\[].*?[)\]]", "", name).strip()
    return bool(
        re.search(
            r"(?i:(^|[\W_])([xyzlr]|left|right)([\W_]|$)|^(.|acc|gyro?|vel)[xyz]$)|[a-z][XYZLR]$", plain
        )
    )
