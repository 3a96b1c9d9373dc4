"""All that the ROS 2 node does, but for talking to ROS."""

from __future__ import annotations

import json
from collections.abc import Sequence
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from ..basics.assessment import Estimate
from ..basics.errors import DataError, FusionError
from ..basics.health import Change
from ..basics.messages import decode, header_stamp_ns, number
from ..basics.packed_messages import SoundFormat, sound_of
from ..basics.stamps import NS_PER_S
from .live import LiveFusion
from .ros_settings import Input, default_inputs

# The levels of diagnostic_msgs/DiagnosticStatus.
OK, WARN, ERROR, STALE = range(4)
_LEVELS = {"ok": OK, "outvoted": WARN, "unfamiliar": WARN, "missing": STALE, "stale": STALE, "stuck": ERROR}


class Bridge:
    """Feeds a live model with messages; by default those of the topics that it was trained on.

    topics: each topic's message type, as in "sensor_msgs/msg/Imu".
    skipped: how many of each topic's messages there was no time to decode.
    """

    def __init__(self, live: LiveFusion, inputs: Sequence[Input] | None = None) -> None:
        self.live = live
        self._inputs = {one.entry.name: one for one in inputs or default_inputs(live.manifest)}
        self.topics = {one.topic: one.type for one in self._inputs.values() if one.topic}
        self.skipped = dict.fromkeys(self.topics, 0)
        self._faults: dict[str, str] = {}
        self._undecoded = dict.fromkeys(self._inputs, 0)
        self._heard: set[str] = set()

    def receive(self, topic: str, message: Any, received_ns: int) -> None:
        """Push a message to each sensor that reads its topic. A bad one is counted, and never raises."""
        self._heard.add(topic)
        arrival, taken_ns = np.datetime64(received_ns, "ns"), header_stamp_ns(message)
        for name, one in self._inputs.items():
            if one.topic != topic:
                continue
            # As in training, a topic whose headers tell no time goes by its arrival.
            uses_header = one.entry.origin.get("clock") != "received"
            stamp = np.datetime64(taken_ns, "ns") if taken_ns and uses_header else arrival
            try:
                self.live.push(name, self._reading(one, message), stamp, arrival)
                self._faults.pop(name, None)
            except (FusionError, AttributeError) as error:
                self._faults[name] = str(error)
                self._undecoded[name] += 1

    def report(self, now_ns: int) -> dict[str, Any]:
        """Return the `estimate`, its label, probability, uncertainty and abstain, and the diagnostics."""
        answer = self.live.estimate(np.datetime64(now_ns, "ns"))
        counts, timing = self.live.counts, self.live.timing
        changes, views = self.live.health().changes[0], []
        for view in self.live.manifest.views:
            name, status = view.sensor, answer.status[view.name]
            topic, warning = self._inputs[name].topic, timing[name]["warning"]
            level, message = _LEVELS[status], status
            own = [change for change in changes if change.view == view.name]
            if name in self._faults:
                level, message = ERROR, self._faults[name]
            elif warning:
                level, message = max(level, WARN), f"{status}: {warning}"
            elif own:
                level, message = max(level, WARN), f"{status}: changed: {own[0]}"
            elif topic and topic not in self._heard:
                message = f"{status}: no {self.topics[topic]} has come on {topic}"
            values = {
                "status": status,
                **_changed(own, now_ns),
                **counts[name],
                "undecoded": self._undecoded[name],
            }
            values["overflow"] = counts[name]["overflow"] + self.skipped.get(topic, 0)
            values |= {key: timing[name][key] for key in ("delay_s", "clock_offset_s")}
            views.append({"name": view.name, "level": level, "message": message, "values": values})
        return {
            "estimate": answer,
            "label": str(answer.label),
            "probability": answer.probability.tolist(),
            "uncertainty": answer.uncertainty,
            "abstain": answer.abstain,
            "diagnostics": [_overall(answer, _changed(changes, now_ns)), *views],
        }

    def _reading(self, one: Input, message: Any) -> Any:
        entry = one.entry
        if one.sound_format:
            return sound_of(message, SoundFormat.parse(one.sound_format))
        shape = entry.shape[1:] if self.live.window and entry.kind == "series" else entry.shape
        if len(one.fields) == 1 and (array := _array(message, one.fields[0])) is not None:
            if array.size != prod(shape):
                raise DataError(f'"{one.fields[0]}" has {array.size} numbers. Give {prod(shape)}.')
            return array.reshape(shape)
        if len(levels := entry.origin.get("levels", ())) == len(one.fields) > 0:
            pairs = zip(one.fields, levels, strict=True)
            return np.array([number(message, field, is_category=own is not None) for field, own in pairs])
        limits = bool(entry.origin.get("range_limits"))
        reading = decode(message, entry.kind, entry.shape, one.fields, range_limits=limits)
        return reading.reshape(shape) if reading.size == prod(shape) else reading


def _array(message: Any, field: str) -> np.ndarray | None:
    try:
        value = attrgetter(field)(message)
    except AttributeError:  # The path may lead into an array, which `decode` follows.
        return None
    return np.asarray(value) if hasattr(value, "__len__") and not isinstance(value, bytes | str) else None


def _changed(changes: list[Change], now_ns: int) -> dict[str, Any]:
    since_ns = min((change.since_ns or 0 for change in changes), default=now_ns)
    ways = ", ".join(dict.fromkeys(change.way for change in changes))
    return {
        "changed": json.dumps(bool(changes)),
        "ways": ways,
        "changed_for_s": (now_ns - since_ns) / NS_PER_S,
    }


def _overall(answer: Estimate, health: dict[str, Any]) -> dict[str, Any]:
    classes = answer.classes.tolist()
    values = {
        "label": "" if answer.abstain else answer.label,
        "abstain": json.dumps(answer.abstain),
        "age_s": answer.age_s,
        "uncertainty": answer.uncertainty,
        "conflict": answer.conflict,
        "novelty": answer.novelty,
        **health,
        "prediction_set": json.dumps(answer.classes[answer.prediction_set].tolist(), ensure_ascii=False),
        **{f"probability_{name}": p for name, p in zip(classes, answer.probability.tolist(), strict=True)},
        **{f"status_{name}": status for name, status in answer.status.items()},
    }
    return {
        "name": "answer",
        "level": WARN if answer.abstain or health["ways"] else OK,
        "message": "abstains" if answer.abstain else str(answer.label),
        "values": values,
    }
