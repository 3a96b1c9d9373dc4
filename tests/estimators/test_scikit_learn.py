"""scikit-learn's own checks, and what else a notebook's user expects of an estimator."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import fusion_engine as fe
from fusion_engine.basics.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::fusion_engine.basics.errors.FusionWarning")

QUICK = {"folds": 1, "novelty": False, "train": {"epochs": 4, "lr": 0.05}}
VALUES, LABELS = make_blobs(60, 5, random_state=0)
VIEWS = {"left": VALUES[:, :2], "right": VALUES[:, 2:]}


class AtLeastTwoClusters(fe.FusionClusterer):
    """Some checks ask for one cluster to save time, which the clusterer refuses."""

    @property
    def clusters(self):
        return max(2, self.n_clusters)


def inapplicable(estimator):
    if not is_classifier(estimator):
        reason = "It takes whatever has predict_proba for a classifier."
        return {f"check_estimator_sparse_{kind}": reason for kind in ("array", "matrix")}
    reason = "Repeated rows change the held-out rows and the batches, and weights don't."
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [fe.FusionClassifier(**QUICK), AtLeastTwoClusters(3, restarts=1, **QUICK)],
    expected_failed_checks=inapplicable,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [QUICK, {"learner": "kernel"}], ids=["network", "kernel"])
def test_a_classifier_embeds(options):
    views = VIEWS | {"left": 1e4 * VIEWS["left"]}
    model = fe.FusionClassifier(**options, random_state=0).fit(views, LABELS)
    points, alone = model.embed(views), model.embed({"left": views["left"]})
    assert abs(points).max() < 20
    assert silhouette_score(points, LABELS) > 0.3
    kept = alone.any(0)
    assert 0 < kept.sum() < len(kept)
    np.testing.assert_allclose(alone[:, kept], points[:, kept])
    assert model.n_features_in_ == 5


def test_a_list_of_rows_is_one_table_and_a_category_one_feature():
    rows = [[*row, "abc"[label]] for row, label in zip(VALUES.tolist(), LABELS[::-1], strict=True)]
    model = fe.FusionClassifier(**QUICK, random_state=0).fit(rows, LABELS)
    assert model.n_features_in_ == 6
    np.testing.assert_array_equal(model.predict_proba(rows), model.predict_proba(np.array(rows, object)))
    with pytest.raises(DataError, match="differ in length"):
        model.predict([[1, 2], [3]])


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_array, lambda x: pd.DataFrame(x).assign(text="a")])
def test_complex_numbers_are_refused_in_any_container(wrap):
    with pytest.raises(DataError, match="Complex data"):
        fe.FusionClassifier().fit(wrap(VALUES + 1j), LABELS)
