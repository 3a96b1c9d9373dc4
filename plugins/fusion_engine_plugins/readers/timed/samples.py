"""Made-up recordings, for trying the readers out."""

from pathlib import Path

import numpy as np

# A folder that holds this file is imported as generated data.
GENERATED_MARK = "GENERATED.txt"
RATE_HZ = 50


def _recordings(folder: Path) -> dict[Path, np.ndarray]:
    """Return (N, 6) accelerations and turn rates for each path: two grounds shake a robot differently."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / GENERATED_MARK).write_text("These recordings are made up, and say nothing of real accuracy.\n")
    random, recordings = np.random.default_rng(0), {}
    for ground, shake_hz in {"asphalt": 3, "gravel": 11}.items():
        (folder / ground).mkdir(exist_ok=True)
        for run in range(4):
            phase = 2 * np.pi * shake_hz * np.arange(8 * RATE_HZ)[:, None] / RATE_HZ + random.uniform(0, 6, 6)
            recordings[folder / ground / f"run{run}"] = np.sin(phase) + random.normal(0, 0.5, phase.shape)
    return recordings


def write_tables(folder: Path) -> None:
    for path, values in _recordings(folder).items():
        table = np.column_stack([np.arange(len(values)) / RATE_HZ, values])
        header = "time,acc_x,acc_y,acc_z,gyro_x,gyro_y,gyro_z"
        np.savetxt(path.with_suffix(".csv"), table, "%.4f", ",", header=header, comments="")


def write_bags(folder: Path) -> None:
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store, kind = get_typestore(Stores.ROS1_NOETIC), "sensor_msgs/msg/Imu"
    header, time, vector, quaternion = (
        store.types[name]
        for name in (
            "std_msgs/msg/Header",
            "builtin_interfaces/msg/Time",
            "geometry_msgs/msg/Vector3",
            "geometry_msgs/msg/Quaternion",
        )
    )
    unknown = np.zeros(9)
    for path, values in _recordings(folder).items():
        with Writer(path.with_suffix(".bag")) as bag:
            link = bag.add_connection("/imu", kind, typestore=store)
            for step, row in enumerate(values):
                stamp_ns = 10**18 + step * 10**9 // RATE_HZ
                message = store.types[kind](
                    header(step, time(*divmod(stamp_ns, 10**9)), "imu"),
                    *(quaternion(0, 0, 0, 1), unknown, vector(*row[3:]), unknown, vector(*row[:3]), unknown),
                )
                bag.write(link, stamp_ns, store.serialize_ros1(message, kind))
