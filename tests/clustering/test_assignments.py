import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import laplacian
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import normalized_mutual_info_score, silhouette_samples

from fusion_engine.basics.errors import DataError
from fusion_engine.clustering.assignments import first_assignments
from fusion_engine.clustering.graph import Neighbours, spectrum
from fusion_engine.clustering.partition import k_means, silhouettes, split_and_merge
from fusion_engine.clustering.witnesses import Witnesses
from fusion_engine.evaluation.metrics import clustering_accuracy
from fusion_engine.settings.clustering import ClustererSettings


def blobs(sizes=(40, 40, 40), views=3, width=6, spread=2.0):
    values, truth = make_blobs(list(sizes), views * width, cluster_std=spread, random_state=0)
    return np.split(values.astype(np.float32), views, 1), truth


def assigned(views, present=None, **options):
    present = np.ones((len(views), len(views[0])), bool) if present is None else present
    values = [(view * has[:, None]).astype(np.float32) for view, has in zip(views, present, strict=True)]
    return first_assignments(values, present, ClustererSettings.parse(options), 0)


def test_silhouettes_match_scikit_learn():
    rng = np.random.default_rng(0)
    points, labels = rng.normal(size=(40, 3)), np.append(rng.integers(3, size=39), 3)
    expected = silhouette_samples(points, labels, metric="sqeuclidean")
    np.testing.assert_allclose(silhouettes(points, labels), expected, atol=1e-5)


def test_spectrum_matches_a_dense_solver_on_a_graph_in_pieces():
    graph = Neighbours(np.hstack(blobs()[0]), 8).by_distance()
    expected = np.linalg.eigvalsh(laplacian(graph.toarray(), normed=True))[:5]
    np.testing.assert_allclose(spectrum(graph, 5, np.random.default_rng(0))[0], expected, atol=1e-4)


def test_overlap_is_the_jaccard_index_of_neighbourhoods():
    neighbours = Neighbours(np.random.default_rng(0).normal(size=(30, 2)), 4)
    circles = [{row, *others[:4]} for row, others in enumerate(neighbours.rows)]
    expected = np.zeros((30, 30))
    for row, own in enumerate(circles):
        for other in own - {row}:
            expected[row, other] = len(own & circles[other]) / len(own | circles[other])
    np.testing.assert_allclose(neighbours.by_overlap().toarray(), expected + expected.T, atol=1e-6)


def test_units_and_row_order_change_nothing():
    views, truth = blobs(spread=6)
    order = np.random.default_rng(0).permutation(len(truth))
    first = assigned(views, clusters=3).labels
    assert clustering_accuracy(first[order], assigned([v[order] for v in views], clusters=3).labels) == 1
    scaled = [view * scale for view, scale in zip(views, (1e-20, 1, 1e20), strict=True)]
    assert clustering_accuracy(first, assigned(scaled, clusters=3).labels) > 0.97


def test_clusters_of_very_different_sizes_are_found_largest_first():
    views, truth = blobs((20, 600, 12, 60))
    labels = assigned(views, clusters=4).labels
    assert clustering_accuracy(truth, labels) > 0.995
    np.testing.assert_allclose(np.bincount(labels), [600, 60, 20, 12], atol=2)


def test_rings_stay_whole():
    rings, truth = make_circles(400, noise=0.03, factor=0.4, random_state=0)
    blob = np.random.default_rng(0).normal((0, 2), 0.1, (100, 2))
    labels = assigned([np.vstack([rings, blob])], clusters=3).labels
    assert clustering_accuracy(np.append(truth, [2] * 100), labels) == 1


def test_a_halved_cluster_and_a_shared_label_are_mended():
    views, truth = blobs((200, 30, 30), views=1, spread=0.5)
    wrong = np.where(truth > 0, 2, views[0][:, 0] > np.median(views[0][truth == 0, 0]))
    graph = Neighbours(views[0], 10).by_distance()
    assert clustering_accuracy(truth, split_and_merge(views[0], graph, wrong, np.random.default_rng(0))) == 1


@pytest.mark.parametrize("sound_views", [1, 3])
def test_noise_and_constants_count_for_little(sound_views):
    views, truth = blobs((70, 70, 70), sound_views)
    found = assigned([*views, np.random.default_rng(0).normal(size=(210, 30)), np.ones((210, 4))], clusters=3)
    assert clustering_accuracy(truth, found.labels) > 0.98
    assert found.view_weights[-2:].max() < 0.2 < found.view_weights[:-2].min()


def documents(seed, sizes=(240, 80)):
    """Two views of words. Each has faint topics, and tight cliques of its own that cut across them."""
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    views = []
    for _ in range(2):
        counts, cliques = np.zeros((len(truth), 600)), rng.integers(16, size=(len(truth), 1))
        topical = rng.integers(40, size=(len(truth), 7)) + 40 * truth[:, None]
        shared = 200 + 10 * cliques + np.arange(10)
        np.put_along_axis(counts, np.hstack([topical, shared]), 1, 1)
        views.append(counts)
    return views, truth


@pytest.mark.parametrize(("seed", "share_missing"), [(0, 0), (1, 0.2)])
def test_cliques_of_one_view_give_way_to_what_the_views_agree_on(seed, share_missing):
    views, truth = documents(seed)
    lost = np.random.default_rng(0).random(len(truth))
    found = assigned(views, np.stack([lost >= share_missing / 2, lost < 1 - share_missing / 2]), clusters=2)
    assert found.account.startswith("Took")
    assert clustering_accuracy(truth, found.labels) > 0.95


def test_a_partition_that_two_spaces_give_is_kept():
    assert "a second space" in assigned(blobs()[0], clusters=3).account


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_agreement_is_the_mutual_information_of_nearest_centres_without_the_sample(container):
    views, truth = blobs((15, 10, 8), views=2, spread=9)

    def nearest(view, row):
        members = [view[(truth == k) & (np.arange(33) != row)] for k in range(3)]
        # The square distance to a sample's mean exceeds that to the true centre by the mean's variance.
        return np.argmin([((view[row] - x.mean(0)) ** 2 - x.var(0, ddof=1) / len(x)).sum() for x in members])

    expected = normalized_mutual_info_score(*([nearest(view, row) for row in range(33)] for view in views))
    witnesses = Witnesses([container(view) for view in views], np.ones((2, 33), bool), 3)
    assert 0 < expected < 1
    np.testing.assert_allclose(witnesses.agreement(truth, np.ones((1, 33))), expected)


def test_a_few_near_copies_set_apart_are_no_perfect_agreement():
    views, truth = blobs((300, 4), views=2, spread=0.1)
    assert Witnesses(views, np.ones((2, 304), bool), 2).agreement(truth, np.ones((1, 304))) < 0.5


def test_samples_that_share_no_view_are_joined_through_others():
    views, truth = blobs((60, 60, 60), views=2)
    present = np.stack([np.arange(180) % 3 != view for view in range(2)])
    assert clustering_accuracy(truth, assigned(views, present, clusters=3).labels) == 1


def test_copies_share_a_cluster_without_making_one():
    views, truth = blobs()
    rows = np.append(np.arange(120), [0] * 50 + [1] * 50)
    assert clustering_accuracy(truth[rows], assigned([view[rows] for view in views], clusters=3).labels) == 1
    with pytest.raises(DataError, match=r"3 clusters need .* only 2"):
        assigned([view[rows[120:]] for view in views], clusters=3)


@pytest.mark.parametrize("count", [2, 4, 9])
def test_the_number_of_clusters_is_chosen_with_a_reason(count):
    views, _ = blobs([30] * count)
    found = assigned(views)
    assert found.labels.max() + 1 == count
    assert f"Chose {count} clusters" in found.reason
    assert "stands out" not in found.reason
    assert assigned(views, max_clusters=3).labels.max() < 3


def test_data_without_clusters_is_called_so():
    assert "No number stands out" in assigned([np.random.default_rng(0).normal(size=(300, 20))]).reason


def test_more_restarts_keep_a_tighter_result():
    points, _ = make_blobs(300, centers=30, random_state=0)

    def spread(restarts):
        labels = k_means(points, 20, restarts, np.random.default_rng(0))
        return sum(points[labels == k].var(0).sum() * (labels == k).sum() for k in range(20))

    assert spread(20) < spread(1)


@pytest.mark.parametrize("option", [{"restarts": 20}, {"neighbours": 4}])
def test_graph_options_change_the_result(option):
    views, plain = [np.random.default_rng(0).normal(size=(200, 8))], {"clusters": 12, "restarts": 1}
    assert clustering_accuracy(assigned(views, **plain).labels, assigned(views, **plain | option).labels) < 1


@settings(max_examples=30)
@given(st.integers(2, 30), st.integers(1, 5), st.none() | st.integers(2, 30), st.integers(0, 99))
def test_any_small_input_gets_the_clusters_asked_for(rows, width, clusters, seed):
    clusters = clusters and min(clusters, rows)
    found = assigned(list(np.random.default_rng(seed).normal(size=(2, rows, width))), clusters=clusters)
    assert len(np.unique(found.labels)) == (clusters or found.labels.max() + 1) >= 2
    assert ((found.support >= 0) & (found.support <= 1.001)).all()
