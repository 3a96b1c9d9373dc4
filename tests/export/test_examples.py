import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples/robots"


def printed(script, *arguments):
    command = [sys.executable, "-B", EXAMPLES / script, *arguments]
    return subprocess.check_output(command, text=True, timeout=120).splitlines()


def test_the_control_loop_follows_the_ground_and_stops_when_blind(features):
    lines = printed("control_loop.py", features.folder)
    assert "-> asphalt" in lines[2]
    assert "-> gravel" in lines[8]
    assert "'wheels': 'stale'" in lines[8]
    assert "-> don't know 0.00 m/s" in lines[11]
    assert "stale" not in lines[13]


def test_sensors_in_other_processes_are_fused_over_zenoh(features):
    pytest.importorskip("zenoh")
    lines = printed("zenoh_sensors.py", features.folder)
    assert any(line.startswith("gravel") and "'vibration': 'ok'" in line for line in lines)
    assert "'wheels': 'stale'" in lines[-1]
