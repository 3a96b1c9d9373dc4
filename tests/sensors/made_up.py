import numpy as np
import soundfile

from tests.plugins.readers.timed.conftest import Bag

RATE_HZ, START_NS = 8000, 10**18


def tone(pitch_hz, length_s, rate_hz=RATE_HZ, seed=0):
    """Return a hum of many partials, which is the same sound at any rate and for any length."""
    random, time_s = np.random.default_rng(seed), np.arange(round(length_s * rate_hz)) / rate_hz
    hiss = np.sin(2 * np.pi * (random.uniform(50, 3500, (60, 1)) * time_s + random.random((60, 1)))).sum(0)
    return 0.3 * np.sin(2 * np.pi * pitch_hz * time_s) + 0.003 * hiss


def write_sound(file, samples, rate_hz=RATE_HZ, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(file, samples, rate_hz, **options)


def sweep(random, count=300, roughness_m=0.02, box_m=1.0):
    """Return (count, 4): ground 1.5 m below a lidar, a box on it, and intensities."""
    points = random.uniform([-30, -30, 0, 0], [30, 30, 0, 100], (count, 4))
    points[:, 2] = random.normal(-1.5, roughness_m, count)
    points[: count // 5, :3] = random.uniform([5, 0, -1.5], [7, 2, box_m - 1.5], (count // 5, 3))
    return points.astype(np.float32)


def sound_bag(path):
    bag = Bag(path)
    bag.define("audio_common_msgs/msg/AudioData", "uint8[] data")
    bag.define(
        "audio_common_msgs/msg/AudioDataStamped", "std_msgs/Header header\naudio_common_msgs/AudioData audio"
    )
    bag.define(
        "audio_common_msgs/msg/AudioInfo",
        "uint8 channels\nuint32 sample_rate\nstring sample_format\nuint32 bitrate\nstring coding_format",
    )
    return bag


def add_cloud(bag, topic, stamp_ns, points, frame=""):
    names = ("x", "y", "z", "intensity")
    fields = [bag.make("sensor_msgs/PointField", name, 4 * at, 7, 1) for at, name in enumerate(names)]
    header, data = bag.header(stamp_ns), points.astype("<f4").view(np.uint8).ravel()
    header.frame_id = frame
    bag.add(
        topic,
        stamp_ns,
        "sensor_msgs/PointCloud2",
        header,
        1,
        len(points),
        fields,
        False,
        16,
        len(data),
        data,
        False,
    )


def write_run(path, is_rough, random, seconds=4):
    """Write a bag as audio_common and a lidar's driver do. Stamps jitter, and one sweep is empty."""
    samples = tone((300, 900)[is_rough] * random.uniform(0.9, 1.1), seconds, seed=random.integers(99))
    pcm = (32767 * (samples + random.normal(0, 0.01, len(samples)))).astype("<i2")
    with sound_bag(path) as bag:
        bag.add(
            "/mic/audio_info", START_NS + 10**8, "audio_common_msgs/AudioInfo", 1, RATE_HZ, "S16LE", 0, "wave"
        )
        for first in range(0, len(pcm), 640):
            stamp_ns = START_NS + first * 10**9 // RATE_HZ + bool(first) * random.integers(5 * 10**6)
            block = bag.make("audio_common_msgs/AudioData", pcm[first : first + 640].view(np.uint8))
            bag.add(
                "/mic/audio_stamped",
                stamp_ns,
                "audio_common_msgs/AudioDataStamped",
                bag.header(stamp_ns),
                block,
            )
            bag.add("/mic/audio", stamp_ns, "audio_common_msgs/AudioData", block.data)
        for step in range(4 * seconds):
            points = sweep(random, roughness_m=(0.02, 0.15)[is_rough]) * (np.nan if step == 7 else 1)
            add_cloud(bag, "/lidar/points", START_NS + step * 10**9 // 4 + 10**7, points)
    return pcm
