import numpy as np
import pytest
import torch
from scipy import signal, stats
from scipy.spatial.transform import Rotation

import fusion_engine as fe
from fusion_engine.basics.errors import SettingsError
from fusion_engine.data.arrays import as_dataset
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.encoders.series.convolutions import Convolutions
from fusion_engine_plugins.encoders.series.encoder import Signal
from fusion_engine_plugins.encoders.series.lines import Lines, triples_of
from fusion_engine_plugins.encoders.series.relations import Relations
from fusion_engine_plugins.encoders.series.spectra import Spectra
from fusion_engine_plugins.encoders.series.statistics import Statistics
from fusion_engine_plugins.encoders.series.stretches import Stretches


def noise(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).gamma(2, size=shape).astype(np.float32))


def wave_and_moves(*shape):
    wave = noise(*shape)
    wave -= wave.mean(2, True)
    return wave, torch.from_numpy(np.diff(wave, prepend=wave[..., :1]))


def adapted(rows, **options):
    module = Signal(**options).build(ViewSpec(name="imu", kind="series", shape=rows.shape[1:]))
    module.adapt(rows, torch.zeros(len(rows)))
    return module


def by_family(module, rows):
    return dict(zip(module.families, module(rows).split([*module.families.values()], 1), strict=True))


def test_statistics_are_scipys():
    wave, moves = wave_and_moves(3, 2, 41)
    found = Statistics(41)(Lines(torch.full((3, 2, 1), 5.0), wave), moves).numpy()
    quantiles = np.quantile(wave, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], 2).transpose(1, 2, 0)
    assert found[..., 1:8] == pytest.approx(quantiles + 5, abs=1e-5)
    assert np.sinh(found[..., 15]) == pytest.approx(stats.skew(wave, 2), abs=1e-4)
    assert np.exp(found[..., 17]) == pytest.approx(np.var(wave.numpy(), 2), rel=1e-4)
    assert np.exp(found[..., 19]) - 0.1 == pytest.approx(stats.kurtosis(wave, 2, fisher=False), rel=1e-4)


def test_band_powers_are_those_of_scipys_periodogram():
    wave, spectra = wave_and_moves(2, 3, 101)[0], Spectra(101)
    taper = signal.get_window("hann", 103, fftbins=False)[1:-1] ** 0.5
    power = signal.periodogram(wave, window=taper)[1][..., 1:] * (taper**2).sum() / 2 / 101
    assert spectra(wave)[0].exp().numpy() == pytest.approx(power @ spectra.bands[:50].numpy(), 1e-3, 2e-6)
    assert (spectra.bands[:50] > 0).sum(1).tolist() == [1] * 50


def test_relations_are_correlations_and_tell_which_line_leads():
    time = torch.arange(200) / 5
    wave = torch.stack([time.sin(), (time - 0.5).sin()])[None]
    wave -= wave.mean(2, True)
    moves = wave.diff(prepend=wave[..., :1])
    values, steps, lead = Relations(2)(wave, moves)[0]
    assert values == pytest.approx(np.corrcoef(wave[0])[0, 1], abs=0.01)
    assert steps == pytest.approx(np.corrcoef(moves[0])[0, 1], abs=0.01)
    assert lead == pytest.approx(np.sin(0.5), abs=0.03)
    assert Relations(2)(wave.flip(1), moves.flip(1))[0, 2] == pytest.approx(-np.sin(0.5), abs=0.03)


def test_stretches_are_quantiles_of_parts_of_the_window():
    wave, moves = wave_and_moves(1, 1, 24)
    found = Stretches(24, 1)(wave, moves).view(2, 14, 4).numpy()
    eighths = wave.numpy().reshape(8, 3)
    assert found[0, 6:, 0] == pytest.approx(eighths.mean(1), abs=1e-6)
    assert found[0, 6:, 1:] + found[0, 6:, :1] == pytest.approx(np.sort(eighths), abs=1e-5)


def test_patterns_are_shares_of_a_dilated_convolution_above_its_threshold():
    wave, module = wave_and_moves(4, 2, 40)[0], Convolutions(40, 2, 2, 30)
    module.adapt(wave, torch.Generator().manual_seed(0))
    shares = []
    for dilation, kernels, offsets in zip(module.dilations, module.kernels, module.offsets, strict=True):
        for kernel, offset in zip(kernels.numpy(), offsets.numpy(), strict=True):
            spread = np.kron(kernel, np.eye(1, dilation))[:, : 8 * dilation + 1]
            response = signal.correlate(
                np.pad(wave, [(0, 0), (0, 0), (4 * dilation,) * 2]), spread[None], "valid", "fft"
            )
            shares.append((response[:, 0] + offset > 0).mean(1))
    assert module.kernels.sum(3).abs().max() < 1e-4
    assert (module(wave).numpy() + 1) / 2 == pytest.approx(np.stack(shares, 1), abs=0.06)


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_the_unit_does_not_matter(unit):
    rows = noise(20, 50, 3)
    assert adapted(rows * unit)(rows * unit) == pytest.approx(adapted(rows)(rows), abs=0.02)


def test_a_small_movement_on_a_large_level_is_seen():
    rows = noise(20, 50, 1)
    levels = 1e4 + 100 * noise(20, 1, 1, seed=1)
    plain, raised = (by_family(adapted(x), x)["spectra"] for x in (rows, rows + levels))
    assert raised == pytest.approx(plain, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_turning_a_sensor_moves_only_the_features_that_depend_on_its_mounting(seed):
    rows = noise(20, 64, 6, seed=seed)
    turn = torch.from_numpy(Rotation.random(random_state=seed).as_matrix()).float()
    module = adapted(rows)
    before, after = by_family(module, rows), by_family(module, (rows.view(-1, 3) @ turn).view_as(rows))
    moved = {family for family in before if (before[family] - after[family]).abs().max() > 0.02}
    assert moved == {family for family in before if "any mounting" not in family}
    assert len(before) - len(moved) == 3
    assert not any("any mounting" in family for family in adapted(rows, any_mounting=False).families)


def test_triples_are_found_by_name_or_by_count():
    def found(*names):
        return triples_of(ViewSpec(name="imu", kind="series", shape=(8, len(names)), channels=names))

    assert found("temp", "Acc_X", "gx", "acc_y", "gy", "acc_z", "gz") == [1, 3, 5, 2, 4, 6]
    assert found("roll", "pitch", "yaw") == [0, 1, 2]
    assert found("left", "right") == []


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 3), (6, 1), (6, 200), (15, 4), (257, 2), (300, 7), (100_000, 1)]
)
def test_any_size_gives_bounded_finite_features_that_depend_on_their_own_row(shape):
    rows = noise(5, *shape)
    module = adapted(rows)
    features = module(rows)
    assert features.shape == (5, sum(module.families.values()))
    assert features.isfinite().all()
    assert module.width < 10_000
    assert module(rows[2:3]) == pytest.approx(features[2:3], abs=0.01)


def test_a_beat_in_a_long_buzz_is_told_from_another():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    time = np.arange(6000) + random.uniform(0, 1000, (60, 1))
    loudness = 1 + 0.4 * np.sin(2 * np.pi * time / np.where(labels, 90, 140)[:, None])
    rows = (loudness * random.normal(size=time.shape))[..., None]
    model = fe.FusionClassifier(learner="kernel", random_state=0).fit([rows[:40]], labels[:40])
    assert model.score([rows[40:]], labels[40:]) >= 0.9


def test_auto_finds_the_one_moment_that_tells_the_class():
    random, labels = np.random.default_rng(0), np.arange(260) % 2
    rows = random.normal(size=(260, 32, 2))
    rows[:, 13, 1] += 5 * labels
    model = fe.FusionClassifier(random_state=0, folds=1).fit([rows[:200]], labels[:200])
    assert model.score([rows[200:]], labels[200:]) >= 0.9
    assert "network" not in model.model_.learner_names


def test_other_kinds_are_refused():
    with pytest.raises(SettingsError, match=r'takes series .* "imu" is vector'):
        Signal().build(ViewSpec(name="imu", kind="vector", shape=(4,)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_raw_counts_of_a_few_channels_are_a_series_and_no_image(dtype):
    counts = np.random.default_rng(0).integers(256, size=(9, 128, 3)).astype(dtype)
    for given, channels_first in ((counts, False), (counts.swapaxes(1, 2), True)):
        view = as_dataset({"imu": given}, channels_first=channels_first).views["imu"]
        assert view.spec.kind == "series"
        np.testing.assert_array_equal(view[:], counts)
