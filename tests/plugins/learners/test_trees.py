import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.kernel_ridge import KernelRidge

import fusion_engine as fe
from fusion_engine_plugins.learners.forests import Forest, Forests
from tests.generated import blobs, examples_of


@given(st.integers(0, 10_000), st.sampled_from([ExtraTreesClassifier, RandomForestClassifier]))
def test_tensors_give_what_the_trees_themselves_give(seed, kind):
    random = np.random.default_rng(seed)
    rows, labels = random.normal(size=(60, 5)).astype("f4"), random.choice([0, 2, 3], 60)
    chosen = [np.array([0, 1, 2]), np.array([4, 1])]
    fitted = [kind(3, min_samples_leaf=2, random_state=seed).fit(rows[:, c], labels) for c in chosen]
    forests = Forests()
    held = [Forest(f.estimators_, c, f.classes_) for f, c in zip(fitted, chosen, strict=True)]
    forests.hold([*held, Forest([], chosen[0], labels[:0])], 4)
    # Values that round onto a threshold must fall on the side that the tree puts them.
    edges = fitted[0].estimators_[0].tree_.threshold.astype("f4")[:, None].repeat(5, 1)
    rows = np.concatenate([rows, edges])
    *found, empty = forests(torch.from_numpy(rows)).numpy()
    for probability, forest, columns in zip(found, fitted, chosen, strict=True):
        np.testing.assert_allclose(
            probability[:, [0, 2, 3]], forest.predict_proba(rows[:, columns]), atol=1e-6
        )
    assert not empty.any()


def test_two_views_that_tell_only_together_still_do_without_a_third():
    values = np.random.default_rng(0).normal(size=(3, 400, 1))
    labels = (values[0] * values[1] > 0).ravel().astype(int)
    examples = examples_of(dict(zip("abc", values, strict=True)), labels)
    module = fe.create("learner", "trees").build([view.spec for view in examples.views], 2)
    module.fit(examples.take(np.arange(300)))
    opinions = module(examples.take(np.arange(300, 400)).sample(100).vectors)
    right = [
        np.mean(
            opinions.joint(torch.tensor(trust).float()[:, None].expand(3, 100)).weight.argmax(1).numpy()
            == labels[300:]
        )
        for trust in ([1, 1, 1], [1, 1, 0], [0, 1, 1])
    ]
    assert min(right[:2]) > 0.9
    assert right[2] < 0.7


def test_views_that_never_meet_in_training_are_learned_each_alone():
    views, labels = blobs(300, widths=(6, 5))
    views["a"][::2], views["b"][1::2] = np.nan, np.nan
    model = fe.FusionClassifier(learner={"name": "trees", "anchors": 9}, random_state=0).fit(views, labels)
    assert model.score(*blobs(widths=(6, 5), seed=1)) > 0.86  # 0.92 if they do meet


def test_a_shortlist_holds_the_few_columns_that_matter_among_many():
    values = np.random.default_rng(0).normal(size=(2, 300, 200))
    labels = (values[0, :, 7] > 0) + 2 * (values[1, :, 150] > 0)
    examples = examples_of(dict(zip("ab", values, strict=True)), labels)
    module = fe.create("learner", "trees", shortlist=4).build([view.spec for view in examples.views], 4)
    torch.manual_seed(0)
    module.fit(examples)
    forests = module.forests
    splits = forests.branches[::2] != torch.arange(len(forests.columns))
    assert {7, 350} <= set(forests.columns[splits].tolist())
    assert len(forests.columns[splits].unique()) <= 8  # four for each view alone, and the best of those


def test_smoothing_is_ridge_regression_with_a_laplacian_kernel_on_the_columns_that_matter():
    values = np.random.default_rng(0).normal(size=(2, 300, 6)) * [1, 100, 1, 1, 1, 0]
    labels = (values[0, :, 1] / 100 + values[1, :, 2] > 0).astype(int)
    examples = examples_of(dict(zip("ab", values, strict=True)), labels)
    module = fe.create("learner", "trees", count=16, anchors=200).build([v.spec for v in examples.views], 2)
    module.fit(examples.take(np.arange(200)))
    rows, smoothing = np.hstack(values), module.smoothing
    points = rows * smoothing.gain.numpy()
    assert set(points.std(0).argsort()[-2:]) == {1, 8}
    share = labels[:200].mean()
    oracle = KernelRidge(0.01, kernel="laplacian", gamma=1).fit(points[:200], labels[:200] - share)
    logits = smoothing(torch.from_numpy(rows[200:]).float(), torch.zeros(100, 2))
    np.testing.assert_allclose(logits[:, 1] / logits.sum(1), oracle.predict(points[200:]) + share, atol=1e-3)
