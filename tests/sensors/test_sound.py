"""Samples, rates, and the features of a sound."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.signal import get_window

from fusion_engine import FusionClassifier, Sound, create
from fusion_engine.basics.errors import DataError
from fusion_engine.basics.packed_messages import SoundFormat, sound_of
from fusion_engine.basics.sound import resampled, sounding_length
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.copies.content import content_of
from fusion_engine.data.copies.sharing import Sharing
from fusion_engine.data.sound_files import Extent, sound_spec
from tests.sensors.made_up import tone, write_sound


@pytest.mark.parametrize(("old", "new"), [(44_100, 8000), (8000, 44_100), (48_000, 16_000), (22_051, 8000)])
def test_resampling_gives_the_signal_as_sampled_at_the_new_rate(old, new):
    found = resampled(tone(440, 0.2, old).astype(np.float32), old, new)
    wanted = tone(440, 0.2, new)
    assert len(found) - len(wanted) in (0, 1)
    np.testing.assert_allclose(found[new // 50 : new // 6], wanted[new // 50 : new // 6], atol=5e-4)


def test_what_the_new_rate_cannot_hold_is_removed_and_not_folded():
    shrill = np.sin(2 * np.pi * 5000 * np.arange(9000) / 44_100).astype(np.float32)
    assert np.abs(resampled(shrill, 44_100, 8000)[100:-100]).max() < 1e-3


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("S16LE 8000 1", "0040 00c0"),
        ("S16BE 8000 1", "4000 c000"),
        ("U8 8000 2", "ff81 4040"),
        ("S24LE 8000 1", "000040 0000c0"),
        ("S24BE 8000 1", "400000 c00000"),
        ("F32LE 8000 1", "0000003f 000000bf"),
    ],
)
def test_a_messages_samples_run_from_minus_one_to_one(text, data):
    sound = sound_of(SimpleNamespace(data=bytes.fromhex(data)), SoundFormat.parse(text))
    assert sound.samples.tolist() == [0.5, -0.5]


@pytest.mark.parametrize(
    ("samples", "rate_hz", "words"),
    [
        (np.zeros(9), 44.1, "rate is 44.1"),
        ([1, 2, 3], 8000, "full scale is unknown"),
        (np.zeros((2, 8000)), 8000, r"\(samples, channels\)"),
    ],
)
def test_samples_that_could_be_misread_are_refused(samples, rate_hz, words):
    with pytest.raises(DataError, match=words):
        Sound(samples, rate_hz)


def test_band_powers_are_those_of_numpys_spectrum_under_mel_triangles():
    module, samples = (
        create("encoder", "log_mel").build(sound_spec("mic", [Extent(2000, 8000)])),
        tone(700, 0.25),
    )
    found = module.band_powers(torch.tensor(samples).float().view(1, -1, 1))[0, 10].numpy()
    window = get_window("hann", 256)
    power = np.abs(np.fft.rfft(samples[800 - 256 : 800] * window)) ** 2 / (128 * (window**2).sum())
    mels = 2595 * np.log10(1 + np.append(np.fft.rfftfreq(256, 1 / 8000), [40, 3680]) / 700)
    edges = np.linspace(*mels[-2:], 42)
    wanted = [power @ np.interp(mels[:-2], edges[band : band + 3], [0, 1, 0]) for band in range(40)]
    np.testing.assert_allclose(found, wanted, rtol=2e-3, atol=1e-9)
    assert found.sum() == pytest.approx(np.mean(samples**2), rel=0.02)


@pytest.fixture(scope="module")
def hums():
    random = np.random.default_rng(0)
    pitches = np.tile([300, 600], 15) * random.uniform(0.9, 1.1, 30)
    clips = [Sound(tone(pitch, random.uniform(0.3, 0.6), seed=k), 8000) for k, pitch in enumerate(pitches)]
    return FusionClassifier(learner="kernel", random_state=0).fit({"mic": clips}, ["low", "high"] * 15)


def test_neither_rate_length_silence_channels_nor_type_changes_what_a_clip_means(hums, tmp_path):
    plain, fast = tone(590, 0.5, seed=50), tone(590, 0.5, 44_100, seed=50)
    write_sound(tmp_path / "a.flac", np.stack([fast, fast], 1), 44_100, subtype="PCM_24")
    alike = [
        Sound(plain, 8000),
        Sound(np.pad(plain, (8000, 20_000)), 8000),
        Sound((32767 * plain).astype(np.int16), 8000),
        tmp_path / "a.flac",
    ]
    result = hums.assess({"mic": [*alike, Sound(tone(590, 4, seed=50), 8000), None]})
    assert result.label[:5].tolist() == ["high"] * 5
    assert result.status["mic"].tolist() == ["ok"] * 5 + ["missing"]
    np.testing.assert_allclose(
        result.evidence["mic"][1:4], result.evidence["mic"][[0, 0, 0]], rtol=0.1, atol=0.1
    )


def test_a_clips_answer_does_not_depend_on_the_rates_of_the_others(hums):
    clip = Sound(tone(310, 0.5, 16_000) + tone(3000, 0.5, 16_000) / 30, 16_000)
    alone, beside = (hums.assess({"mic": clips}) for clips in ([clip], [clip, Sound(np.ones(9), 2000)]))
    np.testing.assert_allclose(alone.evidence["mic"][0], beside.evidence["mic"][0], rtol=1e-3)


def test_bare_arrays_need_their_rate(hums):
    with pytest.raises(DataError, match=r"Sound\(samples, rate_hz\)"):
        hums.predict({"mic": np.zeros((2, 1234))})
    with pytest.raises(DataError, match=r"differ in shape.*Sound\(samples, rate_hz\)"):
        hums.predict({"mic": [np.zeros(100), np.zeros(200)]})


def test_clips_cut_from_one_recording_overlap_and_dithering_ones_do_not():
    random = np.random.default_rng(0)
    whole = random.normal(0, 0.1, 9000)
    cut = [Sound(whole[start : start + 1500], 8000) for start in range(0, 7000, 1000)]
    assert Sharing.of(as_dataset({"mic": cut})).beside(np.array([3])).tolist() == [2, 4]
    dither = np.tile([0.01, -0.01], 20)
    clips = [
        Sound(np.r_[random.normal(0, 0.1, 900), dither, random.normal(0, 0.1, 99)], 8000) for _ in range(30)
    ]
    clips.append(Sound(np.r_[dither, whole[:500]], 8000))
    assert not Sharing.of(as_dataset({"mic": clips})).overlaps


def test_a_microphone_that_gives_noise_or_nothing_is_unfamiliar(hums):
    broken = [
        Sound(samples, 8000) for samples in (np.random.default_rng(0).normal(0, 0.2, 4000), np.zeros(4000))
    ]
    assert hums.assess({"mic": broken}).status["mic"].tolist() == ["unfamiliar"] * 2


def test_a_long_clip_costs_the_short_ones_no_frames(monkeypatch):
    clips = [Sound(tone(200 + 50 * k, 5 if k == 3 else 0.1 + 0.01 * k), 8000) for k in range(20)]
    view = as_dataset({"mic": clips}).views["mic"]
    module, cells = create("encoder", "log_mel").build(view.spec), []
    alone = torch.cat([module(torch.from_numpy(clip.row(8000))[None]) for clip in clips])
    powers = module.band_powers
    monkeypatch.setattr(module, "band_powers", lambda rows: cells.append(rows.numel()) or powers(rows))
    torch.testing.assert_close(module(torch.from_numpy(view[:])), alone, atol=1e-3, rtol=1e-3)
    assert sum(cells) < 2 * sum(len(clip.samples) for clip in clips)


def test_copies_are_known_beside_a_long_clip_without_padding_all(monkeypatch):
    random = np.random.default_rng(0)
    clips = [Sound(random.normal(0, 0.1, 300_000 if k == 3 else 500 + k), 8000) for k in range(40)]
    short = content_of(as_dataset({"mic": clips[4:]}).views)
    monkeypatch.setattr("fusion_engine.data.copies.content._STEPS_NEVER_CUT", 1000)
    views = as_dataset({"mic": [*clips, clips[3], clips[9]]}).views
    tracemalloc.start()
    try:
        found = content_of(views)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    marks = found["marks/mic"]
    assert (marks[40:].tolist(), len(set(marks))) == (marks[[3, 9]].tolist(), 40)
    np.testing.assert_array_equal(marks[4:40], short["marks/mic"])
    assert peak < 32 * 300_000 * 4


@pytest.mark.parametrize(
    ("samples", "length"), [([], 0), ([0, -0.0], 0), ([0, 1e-30, 0, 0], 2), ([1, 0, 2], 3)]
)
def test_a_clip_ends_at_its_last_sound(samples, length):
    samples = np.float32(samples)
    assert sounding_length(samples) == sounding_length(np.stack([samples, 0 * samples], 1)) == length
