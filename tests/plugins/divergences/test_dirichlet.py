import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import integrate, stats
from torch.distributions import Dirichlet, kl_divergence
from torch.testing import assert_close

from fusion_engine.basics.errors import DataError, SettingsError
from fusion_engine.components import create

NAMES = ["kl", "phd", "symmetric_phd"]
each_dtype = pytest.mark.parametrize(("dtype", "rel"), [(torch.float32, 1e-4), (torch.float64, 1e-5)])
pairs = arrays(np.float64, (2, 3, 4), elements=st.floats(1, 1e4)).map(torch.from_numpy)
alphas, gammas = st.floats(1.05, 5), st.floats(0.1, 3)


def divergence(name, alpha=1.3, gamma=0.8):
    return create("divergence", name, **({} if name == "kl" else {"alpha": alpha, "gamma": gamma}))


@pytest.mark.parametrize(("dtype", "rel"), [(torch.float32, 1e-6), (torch.float64, 1e-9)])
@pytest.mark.parametrize(
    ("name", "p", "q", "expected"),
    [
        ("kl", (3, 7, 1.5), (2, 1, 9), 15.32761448),
        ("phd", (3, 7, 1.5), (2, 1, 9), 1.825846876),
        ("symmetric_phd", (3, 7, 1.5), (2, 1, 9), 1.820703855),
        ("phd", (3, 7), (2, 1), 0.2057552905),
    ],
)
def test_reference_values(name, p, q, expected, dtype, rel):
    found = divergence(name)(torch.tensor(p, dtype=dtype), torch.tensor(q, dtype=dtype))
    assert found.item() == pytest.approx(expected, rel=rel)


@each_dtype
@pytest.mark.parametrize(
    ("s", "kl", "phd"),
    [
        (10, 1.544874948, 0.9057454712),
        (1e3, 7.946667823, 4.145014286),
        (1e5, 14.84865648, 7.596497147),
        (1e7, 21.75635401, 11.05035081),
        (1e10, 32.11798634, 16.23116703),
    ],
)
def test_large_concentrations_do_not_cancel(s, kl, phd, dtype, rel):
    for name, expected in [("kl", kl), ("phd", phd), ("symmetric_phd", phd)]:
        p = torch.tensor([1 + s, 1 + s / 3, 2], dtype=dtype, requires_grad=True)
        found = divergence(name, 2, 2)(p, torch.ones(3, dtype=dtype))
        found.backward()
        assert found.item() == pytest.approx(expected, rel=rel)
        assert p.grad.isfinite().all()


@pytest.mark.parametrize(("alpha", "gamma"), [(1.3, 0.8), (2, 0.5), (4, 2)])
def test_phd_equals_its_defining_integrals(alpha, gamma):
    p, q, beta = stats.beta(3, 7).pdf, stats.beta(2, 1).pdf, alpha / (alpha - 1)

    def log_integral(p_power, q_power):
        return np.log(integrate.quad(lambda x: p(x) ** p_power * q(x) ** q_power, 0, 1)[0])

    bound = log_integral(gamma, 0) / alpha + log_integral(0, gamma) / beta
    expected = bound - log_integral(gamma / alpha, gamma / beta)
    assert divergence("phd", alpha, gamma)([3, 7], [2, 1]).item() == pytest.approx(expected, rel=1e-7)


@given(pairs, alphas, gammas)
def test_phd_matches_mpmath(pair, alpha, gamma):
    def normaliser(natural):
        return sum(mpmath.loggamma(t + 1) for t in natural) - mpmath.loggamma(sum(natural + 1))

    with mpmath.workdps(50):
        p, q = (np.array([gamma * (mpmath.mpf(c) - 1) for c in side[0].tolist()]) for side in pair)
        share = 1 / mpmath.mpf(alpha)
        gap = share * normaliser(p) + (1 - share) * normaliser(q) - normaliser(p * share + q * (1 - share))
    assert divergence("phd", alpha, gamma)(*pair)[0].item() == pytest.approx(float(gap), abs=1e-8)


@given(pairs)
def test_kl_matches_torch_distributions(pair):
    assert_close(divergence("kl")(*pair), kl_divergence(*map(Dirichlet, pair)))


@given(pairs, alphas, gammas)
def test_symmetric_phd_is_the_mean_of_both_directions(pair, alpha, gamma):
    (p, q), phd = pair, divergence("phd", alpha, gamma)
    assert_close(divergence("symmetric_phd", alpha, gamma)(p, q), (phd(p, q) + phd(q, p)) / 2)


@pytest.mark.parametrize("name", NAMES)
@given(pairs, alphas, gammas)
def test_zero_to_itself_and_blind_to_class_order(name, pair, alpha, gamma):
    (p, q), measure = pair, divergence(name, alpha, gamma)
    assert measure(p, p).eq(0).all()
    assert_close(measure(p.flip(-1), q.flip(-1)), measure(p, q))


@pytest.mark.parametrize(
    ("name", "expected"), [("kl", 4.17e-7), ("phd", 1.04e-7), ("symmetric_phd", 1.04e-7)]
)
def test_nearly_equal_sure_opinions_give_a_tiny_positive_value(name, expected):
    p, measure = torch.tensor([1e6, 2e6, 3e6]), divergence(name, 2, 1)
    assert measure(p, p) == 0
    assert measure(p, p + torch.tensor([1, 0, 0])).item() == pytest.approx(expected, abs=4e-8)


@pytest.mark.parametrize("name", NAMES)
def test_one_prior_broadcasts_with_true_gradients(name):
    p = torch.linspace(1, 30, 12, dtype=torch.float64).view(2, 2, 3).requires_grad_()
    prior, measure = torch.tensor([1, 2, 1.5], dtype=torch.float64), divergence(name)
    assert_close(measure.unchecked(p, prior), measure(p, prior.expand_as(p)))
    assert torch.autograd.gradcheck(lambda p: measure.unchecked(p, prior), p)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        ([0, 2], [1, 1], "p holds 0.*evidence \\+ 1"),
        ([1, 2], [float("nan"), 1], "q holds nan"),
        ([float("inf"), 2], [1, 1], "p holds inf"),
        ([1, 2, 3], [1], r"\(3,\).*\(1,\)"),
        (np.ones((2, 3)), np.ones((4, 3)), "broadcast"),
        (1, 1, "shape"),
    ],
)
def test_bad_arguments_are_named(name, p, q, message):
    with pytest.raises(DataError, match=message):
        divergence(name)(p, q)


def test_concentrations_under_one_are_refused_only_outside_the_domain():
    assert divergence("phd", gamma=1)([0.4, 2], [1, 1]) > 0
    with pytest.raises(DataError, match=r"exceed 0\.5"):
        divergence("phd", gamma=2)([0.4, 2], [1, 1])


@pytest.mark.parametrize("options", [{"alpha": 1.0}, {"gamma": 0.0}, {"alpha": float("inf")}])
def test_options_are_bounded(options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        create("divergence", "phd", **options)
