"""All that the ROS 2 node does, but for talking to ROS."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..basics.errors import DataError
from ..basics.messages import decode, header_stamp_ns
from ..basics.windows import CLOCK_GAP_NS
from .live import LiveFusion

# The levels of diagnostic_msgs/DiagnosticStatus.
OK, WARN, ERROR, STALE = range(4)
_LEVELS = {"ok": OK, "outvoted": WARN, "unfamiliar": WARN, "missing": STALE, "stale": STALE}


class Bridge:
    """Feeds a live model with the messages of the topics that it was trained on.

    topics: each topic's message type, as in "sensor_msgs/msg/Imu".
    """

    def __init__(self, live: LiveFusion) -> None:
        self.live = live
        self._sensors = [entry for entry in live.manifest.sensors if "topic" in entry.origin]
        self.topics = {entry.origin["topic"]: entry.origin["message_type"] for entry in self._sensors}
        self._faults: dict[str, str] = {}
        self._undecoded = dict.fromkeys(live.counts, 0)

    def receive(self, topic: str, message: Any, received_ns: int) -> None:
        """Push a message to each sensor that reads its topic. A bad one is counted, and never raises."""
        taken_ns = header_stamp_ns(message)
        for entry in self._sensors:
            if entry.origin["topic"] != topic:
                continue
            # A driver that stamps by its own clock, or a bag played back, goes by the time of arrival.
            trusted = (
                taken_ns and entry.origin["clock"] == "header" and abs(taken_ns - received_ns) < CLOCK_GAP_NS
            )
            try:
                reading = decode(message, entry.kind, entry.shape, entry.origin["fields"])
                self.live.push(entry.name, reading, np.datetime64(taken_ns if trusted else received_ns, "ns"))
                self._faults.pop(entry.name, None)
            except DataError as error:
                self._faults[entry.name] = str(error)
                self._undecoded[entry.name] += 1

    def report(self, now_ns: int) -> dict[str, Any]:
        """Return the label, probability, uncertainty and abstain to publish, and a list of diagnostics."""
        answer = self.live.estimate(np.datetime64(now_ns, "ns"))
        counts = self.live.counts
        overall = {
            "name": "answer",
            "level": WARN if answer.abstain else OK,
            "message": "abstains" if answer.abstain else str(answer.label),
            "values": {"uncertainty": answer.uncertainty, "conflict": answer.conflict},
        }
        views = [
            {
                "name": view.name,
                "level": ERROR if view.sensor in self._faults else _LEVELS[answer.status[view.name]],
                "message": self._faults.get(view.sensor, answer.status[view.name]),
                "values": {**counts[view.sensor], "undecoded": self._undecoded[view.sensor]},
            }
            for view in self.live.manifest.views
        ]
        return {
            "label": str(answer.label),
            "probability": answer.probability.tolist(),
            "uncertainty": answer.uncertainty,
            "abstain": answer.abstain,
            "diagnostics": [overall, *views],
        }
