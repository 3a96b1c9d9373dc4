import runpy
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


def test_the_field_loop_puts_a_remounted_sensor_right(monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    loop = runpy.run_path(EXAMPLES / "field_loop.py")
    model, later = loop["train"](), loop["record"](4, seed=3, upside_down=True)
    updated = loop["put_right"](model, loop["record"](4, seed=2, upside_down=True))
    assert "4 of 4 drives changed. In vibration" in capsys.readouterr().out
    assert model.score(later.views, later.ground) < 0.7 < 0.85 < updated.score(later.views, later.ground)
    assert updated.assess(later.views, **later.along).abstain.mean() < 0.06
    assert not updated.monitor(later.views, **later.along).changed.any()


def test_sensors_in_other_processes_are_fused_over_zenoh(features):
    pytest.importorskip("zenoh")
    lines = printed("zenoh_sensors.py", features.folder)
    assert any(line.startswith("gravel") and "'vibration': 'ok'" in line for line in lines)
    assert "'wheels': 'stale'" in lines[-1]
