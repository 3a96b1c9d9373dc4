import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

import fusion_engine as fe
from fusion_engine.components import Fold
from fusion_engine.components.ridge import exact_ridge, regressed
from fusion_engine_plugins.learners.kernel.kernels import Kernels, Points
from fusion_engine_plugins.learners.kernel.ridge import anchored_ridge, held_out_scores
from tests.generated import blobs, examples_of

SEEDS = st.integers(0, 10_000)


def problem(seed, rows=24):
    random = torch.Generator().manual_seed(seed)
    points = torch.randn(rows, 3, generator=random)
    gram = 1 / (1 + torch.cdist(points, points).square())
    return gram, torch.randn(rows, 2, generator=random), 0.5 + torch.rand(rows, generator=random), random


def sklearn_scores(gram, targets, weights, kept):
    gram, targets, weights, kept = (x.numpy() for x in (gram.double(), targets, weights, kept))
    model = KernelRidge(alpha=0.1, kernel="precomputed")
    return model.fit(gram[kept][:, kept], targets[kept], weights[kept]).predict(gram[:, kept])


@given(SEEDS)
def test_leaving_folds_out_in_closed_form_equals_fitting_without_them(seed):
    gram, targets, weights, random = problem(seed)
    left_out = (torch.rand(3, 24, generator=random) < 0.3) & (torch.arange(24) >= 1 + seed % 12)
    solved = exact_ridge(gram.tril(), targets, 0.1 / weights, left_out)
    for coefficients, kept in zip(solved, [torch.ones(24, dtype=bool), *~left_out], strict=True):
        np.testing.assert_allclose(
            gram @ coefficients, sklearn_scores(gram, targets, weights, kept), atol=1e-4
        )


def test_large_coefficients_under_a_wide_kernel_keep_their_digits():
    """A plain product is wrong by 5e-3 here, which is enough to have an export refused."""
    random = torch.Generator().manual_seed(0)
    alike, coefficients = (
        0.92 + 0.01 * torch.randn(50, 2000, generator=random),
        torch.randn(2000, 3, generator=random),
    )
    coefficients = 100 * (coefficients - coefficients.mean(0))
    exact = alike.double() @ coefficients.double()
    np.testing.assert_allclose(regressed(alike, 0.92, coefficients), exact, atol=5e-4)


@given(SEEDS, st.booleans())
def test_held_out_scores_equal_brute_force_without_each_row_or_group(seed, grouped):
    gram, targets, weights, _ = problem(seed, 10)
    groups = torch.arange(10) % 3 if grouped else torch.arange(10)
    found = held_out_scores(gram, targets, 0.1 / weights, groups if grouped else None)
    wanted = [
        sklearn_scores(gram, targets, weights, groups != group)[row] for row, group in enumerate(groups)
    ]
    np.testing.assert_allclose(found, np.array(wanted), atol=1e-4)


@given(SEEDS)
def test_with_few_anchors_it_is_ridge_regression_on_nystroem_features(seed):
    gram, targets, weights, random = problem(seed, 40)
    left_out = torch.rand(2, 40, generator=random) < 0.3
    solved = anchored_ridge(lambda rows: gram[rows, :8], gram[:8, :8], targets, 0.1 / weights, left_out)
    root = np.linalg.cholesky(gram[:8, :8].double().numpy() + 1e-3 * np.eye(8))
    features = np.linalg.solve(root, gram[:8].numpy()).T
    for coefficients, kept in zip(solved, [np.ones(40, bool), *~left_out.numpy()], strict=True):
        model = Ridge(0.1, fit_intercept=False).fit(
            features[kept], targets.numpy()[kept], weights.numpy()[kept]
        )
        np.testing.assert_allclose(gram[:, :8] @ coefficients, model.predict(features), atol=1e-3)


@given(SEEDS)
def test_every_kernel_is_positive_for_any_pattern_of_missing_views(seed):
    random = torch.Generator().manual_seed(seed)
    present = (torch.rand(3, 150, generator=random) < 0.6).float()
    points = Points.of(list(torch.randn(3, 150, 2, generator=random)), present)
    kernels = Kernels(3)
    kernels.logs.copy_(torch.randn(5, 4, generator=random))
    for voice in range(4):
        gram = kernels.between(voice, points[:], points[:])
        torch.testing.assert_close(kernels.lower_gram(voice, points).tril(), gram.tril(), atol=1e-4, rtol=0)
        assert torch.linalg.eigvalsh(gram).min() > -1e-3


@pytest.mark.parametrize("anchors", [None, 40])
def test_the_labels_of_held_out_rows_do_not_reach_their_fold(anchors):
    views, labels = blobs(120)
    fold, opinions = Fold(np.arange(90), np.arange(90, 120)), []
    # The same classes in another order, so that their shares stay.
    for targets in (labels, np.concatenate([labels[:90], np.roll(labels[90:], 1)])):
        torch.manual_seed(0)
        examples = examples_of(views, targets)
        module = fe.create("learner", "kernel", steps=0, anchors=anchors).build(
            [v.spec for v in examples.views], 3
        )
        (own,) = module.cross_fit(examples, [fold])
        opinions.append(
            [m(examples.sample(120).vectors).voices(torch.ones(3, 120)).weight for m in (own, module)]
        )
    torch.testing.assert_close(opinions[0][0], opinions[1][0], atol=2e-3, rtol=0)
    assert (opinions[0][1] - opinions[1][1]).abs().max() > 0.5


def test_the_model_keeps_no_more_rows_than_its_anchors():
    model = fe.FusionClassifier(learner={"name": "kernel", "anchors": 32}, random_state=0).fit(*blobs(900))
    assert [space.anchors.shape[1] for space in model.model_.learners[0].spaces] == [32] * 3
    assert model.score(*blobs(seed=1)) > 0.95


def test_units_do_not_matter():
    (views, labels), test = blobs(150, spread=2), blobs(60, spread=2, seed=1)[0]
    found = []
    for unit in (1, 1e4):
        model = fe.FusionClassifier(learner="kernel", random_state=0).fit(
            {**views, "a": unit * views["a"]}, labels
        )
        found.append(model.predict_proba({**test, "a": unit * test["a"]}))
    np.testing.assert_allclose(*found, atol=0.02)
