"""A microphone and a lidar: from bags to a store, and live against batch."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.signal import resample_poly

from fusion_engine import PointCloud, Sound
from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.components.importing import import_data
from fusion_engine.replay.faults import Faults, Outage
from fusion_engine.replay.playing import Replay
from fusion_engine.replay.recordings import open_recordings
from fusion_engine.runtime import LiveFusion
from fusion_engine.runtime.ros import Bridge
from fusion_engine.runtime.ros_settings import chosen_inputs
from tests.ros.messages import messages
from tests.sensors.made_up import RATE_HZ, START_NS, add_cloud, sound_bag, sweep, tone, write_run

MIC, LIDAR = "mic_audio_stamped", "lidar_points"


def test_a_bags_windows_hold_its_samples_and_its_last_valid_sweeps(tmp_path):
    pcm = write_run(tmp_path / "run.bag", True, np.random.default_rng(0))
    data = import_data(tmp_path / "run.bag", tmp_path / "a.zarr")
    assert {name: view.spec.kind for name, view in data.views.items()} == {LIDAR: "points", MIC: "audio"}
    np.testing.assert_array_equal(data.views[MIC][:].ravel(), pcm / 32_768)
    sweeps = [
        m.data.view("<f4").reshape(-1, 4) for _, m, _ in messages(tmp_path / "run.bag", ["/lidar/points"])
    ]
    np.testing.assert_array_equal(data.views[LIDAR][:], [PointCloud(sweeps[k]).row() for k in (3, 6, 11, 15)])


@pytest.mark.parametrize(("coding", "why"), [("mp3", "Record it as wave"), (None, "Set sound_format")])
def test_a_map_and_sound_of_no_known_format_are_listed_and_left_out(tmp_path, coding, why):
    with sound_bag(tmp_path / "a_mcap") as bag:
        if coding:
            bag.add("/audio_info", START_NS, "audio_common_msgs/AudioInfo", 1, RATE_HZ, "S16LE", 128, coding)
        for step in range(20):
            bag.imu(at := START_NS + step * 10**8, step % 3)
            bag.add("/audio", at, "audio_common_msgs/AudioData", np.full(1600, step, np.uint8))
            add_cloud(bag, "/cloud", at, np.ones((5, 4)), "map")
    data = import_data(bag.path, tmp_path / "a.zarr")
    assert {view.spec.kind for view in data.views.values()} == {"series"}
    assert all(
        words in json.dumps(data.info["account"]) for words in (why, "tells where; restore with views")
    )
    if not coding:
        told = import_data(bag.path, tmp_path / "b.zarr", {"sound_format": "S16LE 8000 1"})
        assert told.views["audio"].spec.shape == (8000, 1)


def test_replay_and_the_node_give_the_batch_answers(robot):
    rows = np.flatnonzero(robot.data.sequence == "rough/run1")
    wanted, bag = robot.model.assess(robot.data.take(rows)), robot.bags / "rough/run1.bag"
    assert wanted.label.tolist() == ["rough"] * 4
    live = LiveFusion(robot.folder)
    replayed = Replay(live).play(open_recordings([bag], live.manifest)).assessment
    np.testing.assert_allclose(replayed.uncertainty, wanted.uncertainty, rtol=1e-3)
    bridge, found = Bridge(LiveFusion(robot.folder)), {}
    for topic, message, received_ns in messages(bag, bridge.topics):
        bridge.receive(topic, message, received_ns)
        answer = bridge.report(received_ns)["estimate"]
        found[answer.stamp_ns] = answer.uncertainty
    np.testing.assert_allclose(
        [found[at] for at in robot.data.stamp_ns[rows[:3]]], wanted.uncertainty[:3], rtol=1e-3
    )


def test_a_microphone_that_sticks_in_a_replay_is_not_trusted(robot):
    live = LiveFusion(robot.folder)
    recordings = open_recordings([robot.bags / "rough/run1.bag"], live.manifest)
    result = Replay(live).play(recordings, Faults(sticks=[Outage(MIC, 1.9, 9)])).assessment
    assert result.status[MIC][[0, 2, 3]].tolist() == ["ok", "unfamiliar", "unfamiliar"]


def in_blocks(sound, random, most):
    first = 0
    while first < len(sound.samples):
        size = random.integers(1, most)
        yield Sound(sound.samples[first : first + size], sound.rate_hz), first / sound.rate_hz
        first += size


@pytest.mark.parametrize(("rate_hz", "most"), [(8000, 30), (8000, 99_999), (44_100, 9000)])
def test_blocks_of_any_size_and_rate_give_the_batch_windows(robot, rate_hz, most):
    random, live = np.random.default_rng(most), LiveFusion(robot.folder)
    whole = Sound(resample_poly(robot.data.views[MIC][:2].ravel(), rate_hz, RATE_HZ), rate_hz)
    for block, start_s in in_blocks(whole, random, most):
        stamp = 5 + start_s + bool(start_s) * random.uniform(0, 0.01)
        for _ in range(1 + (random.random() < 0.1)):
            live.push(MIC, block, stamp)
    live.push(LIDAR, points := sweep(random, 1000, 0.15), 6.9)
    wanted = robot.model.assess({MIC: [Sound(whole.samples[rate_hz:], rate_hz)], LIDAR: [PointCloud(points)]})
    answer = live.estimate(7)
    assert answer.status[MIC] == "ok"
    assert answer.uncertainty == pytest.approx(wanted.uncertainty[0], rel=1e-3)
    assert live.estimate(9).status == {MIC: "stale", LIDAR: "stale"}


def test_without_windows_blocks_join_into_a_clip_until_a_pause(robot, tmp_path):
    shutil.copytree(robot.folder, folder := tmp_path / "clips")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"window": None}))
    live, random = LiveFusion(folder), np.random.default_rng(0)
    stream = robot.data.views[MIC][:3].ravel()
    for start_s, samples, heard in ((0, stream[:5000], stream[:5000]), (2, stream, stream[-8000:])):
        for block, at_s in in_blocks(Sound(samples, RATE_HZ), random, 700):
            live.push(MIC, block.samples, start_s + at_s)
            answer = live.estimate(start_s + at_s + block.length_s)
        wanted = robot.model.assess({MIC: [Sound(heard, RATE_HZ)]})
        assert wanted.uncertainty[0] < 0.9
        assert answer.uncertainty == pytest.approx(wanted.uncertainty[0], rel=1e-3)


def test_bad_readings_and_parameters_name_their_sensor(robot):
    live = LiveFusion(robot.folder)
    with pytest.raises(DataError, match=rf"{LIDAR}.*\(points, 3\)"):
        live.push(LIDAR, np.zeros((3, 500)), 0)
    with pytest.raises(DataError, match=rf"{MIC}.*\(samples, channels\)"):
        live.push(MIC, tone(300, 0.1)[None], 0)
    with pytest.raises(SettingsError, match="no format of raw sound"):
        chosen_inputs(live.manifest, {f"sensors.{MIC}.sound_format": "mp3"})
    assert 'sound_format: "S16LE 8000 1"' in (robot.folder / "config/params.yaml").read_text()


@pytest.mark.parametrize("blank", [None, np.nan, "", pd.NA])
def test_a_list_of_only_missing_clips_is_a_missing_view(robot, blank):
    sound, lidar = sorted(robot.data.views, key=lambda name: robot.data.views[name].spec.kind)
    cloud = PointCloud(sweep(np.random.default_rng(0)))
    assert robot.model.assess({sound: [blank], lidar: [cloud]}).status[sound].tolist() == ["missing"]
    with pytest.raises(DataError, match=r"single PointCloud\. Give a list"):
        robot.model.predict({lidar: cloud})


def test_an_empty_first_cloud_and_another_microphones_format_decide_nothing(tmp_path):
    points = sweep(np.random.default_rng(0))
    with sound_bag(tmp_path / "run.bag") as bag:
        empty = bag.header(START_NS), 0, 0, [], False, 0, 0, np.zeros(0, np.uint8), False
        bag.add("/lidar/points", START_NS, "sensor_msgs/PointCloud2", *empty)
        bag.add("/other/audio_info", START_NS, "audio_common_msgs/AudioInfo", 2, 48_000, "S16LE", 0, "wave")
        for step in range(21):
            stamp_ns = START_NS + step * 10**8
            bag.add("/mic/audio", stamp_ns, "audio_common_msgs/AudioData", np.full(1600, step, np.uint8))
            add_cloud(bag, "/lidar/points", stamp_ns + 1, points + step)
    views = import_data(tmp_path / "run.bag", tmp_path / "out.zarr", {"sound_format": "S16LE 8000 1"}).views
    assert views[LIDAR].spec.shape == PointCloud(points).row().shape
    assert views["mic_audio"].spec.origin["sample_rate_hz"] == 8000
