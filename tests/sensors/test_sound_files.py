"""Folders of clips, and sound beside a recording's tables."""

from itertools import count

import numpy as np
import pandas as pd
import pytest

from fusion_engine.basics.errors import DataError, FusionWarning
from fusion_engine.components.importing import import_data
from fusion_engine.data.dataset import TEST, TRAIN
from fusion_engine.data.views import Window
from fusion_engine.pipeline.loading import overrides_from
from tests.sensors.made_up import tone, write_sound

SHORT = tone(300, 0.1)


@pytest.fixture
def load(tmp_path):
    numbers = count()

    def imported(window=None, skip_bad=False, **options):
        store = tmp_path / f"{next(numbers)}.zarr"
        return import_data(tmp_path / "in", store, options, window, skip_bad=skip_bad)

    return imported


def test_files_of_any_rate_type_and_length_become_rows_at_the_lowest_rate(tmp_path, load):
    fast = tone(300, 0.25, 44_100)
    write_sound(tmp_path / "in/dog/a.wav", SHORT, subtype="PCM_U8")
    write_sound(tmp_path / "in/cat/b.FLAC", np.stack([1.5 * fast, 0.5 * fast], 1), 44_100, format="FLAC")
    write_sound(tmp_path / "in/cat/c.wav", SHORT, subtype="DOUBLE")
    data = load()
    rows = data.views["audio"][:][..., 0]
    assert (data.labels.tolist(), data.views["audio"].spec.origin["sample_rate_hz"]) == (
        ["cat", "cat", "dog"],
        8000,
    )
    np.testing.assert_allclose(rows[0, 100:-100], tone(300, 0.25)[100:-100], atol=1e-3)
    np.testing.assert_allclose(rows[1:], [np.pad(SHORT, (0, 1200))] * 2, atol=0.01)
    assert any("8000" in note and "44100" in note for note in data.info["notes"])


def test_names_give_label_group_and_split_and_new_files_need_not_fit_them(tmp_path, load):
    for name in ("yes_ann_0", "yes_ann_1", "no_bo_0", "no_bo_10", "stray"):
        write_sound(tmp_path / f"in/{name}.wav", SHORT)
    data = load(files="{label}_{group}_*", test="*_0.wav")
    assert (data.labels.tolist(), data.group.tolist()) == (
        ["no", "no", "yes", "yes"],
        ["bo", "bo", "ann", "ann"],
    )
    assert data.split.tolist() == [TEST, TRAIN, TEST, TRAIN]
    assert ["stray.wav" in line for line in data.info["skipped"]] == [True]
    assert len(load(**data.info["reader"])) == 5
    with pytest.raises(DataError, match="fits no file"):
        load(test="*_7.wav")


def test_a_long_file_is_cut_without_loss_and_its_pieces_keep_its_label_and_stay_together(tmp_path, load):
    long = tone(300, 2.4)
    write_sound(tmp_path / "in/audio/long.wav", long, subtype="FLOAT")
    write_sound(tmp_path / "in/audio/short.wav", SHORT)
    (tmp_path / "in/meta.csv").write_text("filename,label\nlong.wav,pump\nshort.wav,fan\n")
    data = load(longest_s=1)
    assert data.labels.tolist() == ["pump", "pump", "pump", "fan"]
    assert len(set(data.group[:3])) == 1 < len(set(data.group))
    np.testing.assert_allclose(data.views["audio"][:3].ravel(), long, atol=1e-6)
    assert any("long.wav" in note for note in data.info["notes"])
    windows = load(Window(length_s=1, hop_s=0.5))
    assert windows.stamp_ns.tolist() == [10**9, 15 * 10**8, 2 * 10**9, 10**9]
    np.testing.assert_allclose(windows.views["audio"][1].ravel(), long[4000:12_000], atol=1e-6)


def test_two_microphones_are_two_views(tmp_path, load):
    for name in ("a/1_left", "a/1_right", "b/2_left"):
        write_sound(tmp_path / f"in/{name}.wav", SHORT)
    data = load(files="{label}/*_{sensor}")
    assert {name: view.present.tolist() for name, view in data.views.items()} == {
        "left": [True, True],
        "right": [True, False],
    }


@pytest.mark.parametrize(("name", "words"), [("b.wav", "can't be decoded"), ("b.m4a", "Convert it")])
def test_a_file_that_cannot_be_read_stops_the_import_or_is_listed(tmp_path, load, name, words):
    write_sound(tmp_path / "in/x/a.wav", SHORT)
    (tmp_path / "in/x" / name).write_bytes(b"RIFF, and then nothing of use")
    with pytest.raises(DataError, match=words):
        load()
    data = load(skip_bad=True)
    assert (len(data), [name in line for line in data.info["skipped"]]) == (1, [True])


@pytest.mark.parametrize(
    ("table", "sound"),
    [
        ("{}/run{}.csv", "{}/run{}.wav"),
        ("{}/run{}/imu.csv", "{}/run{}/mic.flac"),
        ("{}/run{}.csv", "{}/audio/run{}_mic.wav"),
    ],
)
def test_a_sound_file_beside_a_recording_is_cut_into_its_windows(tmp_path, load, table, sound):
    random, sounds = np.random.default_rng(0), []
    for place in (("grass", 1), ("grass", 10), ("road", 1)):
        sounds.append(random.integers(-9000, 9000, 22_050) / 32_768)
        write_sound(tmp_path / "in" / sound.format(*place), sounds[-1], 11_025)
        (file := tmp_path / "in" / table.format(*place)).parent.mkdir(exist_ok=True)
        lines = np.c_[1.7e9 + np.arange(100) / 50, random.normal(size=(100, 3))]
        np.savetxt(file, lines, "%.3f", ",", header="time,acc_x,acc_y,acc_z", comments="")
    data = load()
    assert (list(data.views), data.labels.tolist()) == (["acc", "audio"], ["grass"] * 4 + ["road"] * 2)
    np.testing.assert_array_equal(data.views["audio"][:].ravel(), np.ravel(sounds))
    write_sound(tmp_path / "in" / sound.format("road", 1), tone(300, 9, 16_000), 16_000)
    with pytest.warns(FusionWarning, match="taken to start together"):
        again = import_data(tmp_path / "in", tmp_path / "again.zarr", data.info["reader"])
    assert again.views["audio"].spec.shape == (11_025, 1)


def test_clips_in_an_archive_take_their_rate_from_an_option(tmp_path):
    clips = np.random.default_rng(0).integers(-999, 999, (4, 500), np.int16)
    np.savez(tmp_path / "a.npz", view_mic=clips, y=[0, 1, 0, 1])
    view = import_data(tmp_path / "a.npz", tmp_path / "a.zarr", {"sample_rates_hz": {"mic": 16_000}}).views[
        "mic"
    ]
    assert (view.spec.kind, view.spec.origin["sample_rate_hz"]) == ("audio", 16_000)
    np.testing.assert_array_equal(view[:][..., 0], clips / 32_768)


def test_a_pattern_on_the_command_line_needs_no_quotes_of_its_own():
    found = overrides_from(["files={label}_*", "test=*_[0-4].wav", "kinds={image: grey}"])
    assert found == {"files": "{label}_*", "test": "*_[0-4].wav", "kinds": {"image": "grey"}}


def test_clips_of_one_recording_are_a_group(tmp_path, load):
    for name in ("dog/park_1", "dog/park_2", "cat/home_1"):
        write_sound(tmp_path / f"in/{name}.wav", SHORT)
    assert load(files="{label}/{recording}_*").group.tolist() == ["home", "park", "park"]
    with pytest.raises(DataError, match="Leave out longest_s"):
        load(Window(length_s=0.1), longest_s=5)


def test_a_flac_stream_without_a_length_is_named(tmp_path, load):
    write_sound(file := tmp_path / "in/dog/a.flac", SHORT)
    header = bytearray(file.read_bytes())
    header[22:26] = bytes(4)  # STREAMINFO's count of samples, for which 0 is "unknown"
    file.write_bytes(header)
    with pytest.raises(DataError, match=r"a\.flac doesn't say how long it is"):
        load()


def test_a_recording_and_its_sound_may_be_named_one_by_one(tmp_path):
    write_sound(tmp_path / "run.wav", tone(300, 2))
    lines = np.c_[np.arange(100) / 50, np.random.default_rng(0).normal(size=100)]
    np.savetxt(tmp_path / "run.csv", lines, "%.3f", ",", header="time,amps", comments="")
    data = import_data([tmp_path / "run.csv", tmp_path / "run.wav"], tmp_path / "out.zarr")
    assert (len(data), list(data.views), data.present.all()) == (2, ["amps", "audio"], True)


@pytest.mark.parametrize("labelled_by", ["folder", "table", "table as the source"])
@pytest.mark.parametrize("measured", [False, True])
def test_a_column_that_the_class_settles_is_no_feature(labelled_by, measured, tmp_path):
    random, classes = np.random.default_rng(0), np.arange(24) % 4
    names = np.array(["cat", "dog", "car", "bus"])[classes]
    files = [f"{name if labelled_by == 'folder' else 'all'}/c{k}.wav" for k, name in enumerate(names)]
    for file in files:
        write_sound(tmp_path / "in" / file, SHORT)
    settled = {"family": classes // 2, "wheels": np.array([0, 0, 4, 6.5])[classes], "alive": classes < 2}
    settled |= {"code": 7 * classes, "realm": np.where(classes < 2, "nature", "street")}
    settled |= {"size": np.where(classes == 3, "large", "small")}
    table = pd.DataFrame({"file": files, **settled, "label": names, "gain": random.normal(size=24)})
    table = table.drop(columns=["label"] * (labelled_by == "folder") + ["gain"] * (not measured))
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "in/meta.csv", index=False)
    source = tmp_path / ("in/meta.csv" if labelled_by == "table as the source" else "in")
    stores = (tmp_path / f"{number}.zarr" for number in count())

    def columns(options):
        data = import_data(source, next(stores), options)
        return data, {name for view in data.views.values() for name in view.spec.channels or ()}

    data, used = columns({})
    assert (used, sorted(data.labels)) == ({"gain"} if measured else set(), sorted(names))
    left_out = data.info["account"]["column"]["left_out"].values()
    assert {name for entry in left_out for name in entry["names"]} == set(settled)
    assert columns(data.info["reader"])[1] == used
    keep = {"keep": ["family"]}
    assert columns(keep if source.is_file() else {"table": keep})[1] == used | {"family"}
