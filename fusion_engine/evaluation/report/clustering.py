"""The page of a clustering."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.evaluation.metrics import Scores, label_text
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import (
    FINAL,
    Axis,
    Bar,
    Bars,
    Gallery,
    Plot,
    Sample,
    Section,
    Series,
    colour,
    percent,
)
from fusion_engine.evaluation.report.page import Page, Tile
from fusion_engine.evaluation.report.samples import hardest_samples, highest, thumbnails
from fusion_engine.evaluation.report.shared import against_best_view, learners, training, view_bars

MAP_POINTS = 700
_MOST_CLUSTERS, _BARS_A_COLUMN = 100, 34


def clustering_page(
    title: str,
    metrics: Mapping[str, Any],
    answers: Answers,
    history: Sequence[Scores],
    embed: Callable[[Dataset], np.ndarray],
) -> Page:
    test, data = metrics.get("test", {}), answers.data
    # A cluster's number is no class, so no sample's answer can be marked right or wrong.
    names = [f"Cluster {label_text(label)}" for label in answers.assessment.classes.tolist()]
    answers = replace(answers, names=names, truth=np.full(len(data), UNLABELLED))
    sizes = np.bincount(answers.predicted, minlength=len(names))
    found = f"{len(data):,} samples fall into {np.count_nonzero(sizes):,} clusters"
    tiles = [
        Tile(
            "Clusters", f"{np.count_nonzero(sizes):,}", f"sizes {sizes[sizes > 0].min():,} to {sizes.max():,}"
        ),
        Tile(
            "Mean uncertainty", f"{answers.assessment.uncertainty.mean():.2f}", "0 is sure, 1 a blind guess"
        ),
    ]
    verdict, detail, views = f"{found}.", "The data has no labels to check them against.", None
    if "ca" in test:
        verdict = f"{percent(test['ca'])} clustering accuracy{against_best_view(test, 'ca')}."
        detail = f"{found}. Labels were used only for scoring."
        tiles[:0] = [
            Tile("Clustering accuracy", percent(test["ca"]), "clusters matched to classes"),
            Tile("NMI", f"{test['nmi']:.3f}", "normalised mutual information"),
            Tile("ARI", f"{test['ari']:.3f}", "adjusted Rand index"),
        ]
        bars = [*view_bars(test, "ca"), Bar("Fused", test["ca"], percent(test["ca"]), FINAL)]
        views = Section("Each view against fusion", "Clustering accuracy of each view's head.", [Bars(bars)])
    largest = np.sort(highest(sizes, _MOST_CLUSTERS)[: np.count_nonzero(sizes)])
    sections = [
        _map(answers, embed),
        views,
        _sizes(names, sizes, largest),
        _examples(answers, largest),
        learners(metrics.get("learners", {})),
        training(history),
        *hardest_samples(answers),
    ]
    return Page("Clustering", title, verdict, detail, tiles, sections)


def _map(answers: Answers, embed: Callable[[Dataset], np.ndarray]) -> Section | None:
    from sklearn.manifold import TSNE

    data = answers.data
    rows = np.sort(np.random.default_rng(0).permutation(len(data))[:MAP_POINTS])
    vectors = embed(data.take(rows))
    if len(rows) < 4 or not np.ptp(vectors, axis=0).any():
        return None
    start = "pca" if vectors.shape[1] > 1 else "random"
    tsne = TSNE(perplexity=min(20, len(rows) / 4), max_iter=400, angle=0.8, init=start, random_state=0)
    x, y = tsne.fit_transform(vectors).T

    def coloured(title: str, groups: np.ndarray, name: Callable[[int], str]) -> Plot:
        series = [
            Series(name(group), x[groups == group], y[groups == group], colour(group), "dots")
            for group in np.unique(groups[groups >= 0])
        ]
        return Plot(Axis.around(title, x), Axis.around("t-SNE", y), series, bare=True)

    clusters, classes = answers.assessment.classes.tolist(), data.classes
    plots = [coloured("Coloured by cluster", answers.predicted[rows], lambda k: label_text(clusters[k]))]
    if data.targets is not None and classes is not None:
        plots.append(coloured("Coloured by true class", data.targets[rows], lambda k: label_text(classes[k])))
    drawn = "every sample" if len(rows) == len(data) else f"{len(rows):,} samples drawn at random"
    caption = f"t-SNE of the model's features for {drawn}. Distances between groups mean little."
    return Section("Map", caption, plots, wide=True)


def _sizes(names: list[str], sizes: np.ndarray, shown: np.ndarray) -> Section:
    columns = np.array_split(shown, -(-len(shown) // _BARS_A_COLUMN))
    axis = Axis("", 0, sizes.max())
    charts = [Bars([Bar(names[k], sizes[k], f"{sizes[k]:,}", colour(k)) for k in ks], axis) for ks in columns]
    caption = "Samples in each cluster" if len(shown) == len(names) else f"The {len(shown)} largest clusters"
    return Section("Cluster sizes", f"{caption}.", charts, wide=len(columns) > 1)


def _examples(answers: Answers, shown: np.ndarray) -> Section:
    data, samples = answers.data, []
    for cluster in shown:
        members = np.flatnonzero(answers.predicted == cluster)
        surest = members[highest(-answers.assessment.uncertainty[members], 3)]
        images = [
            (answers.row_name(row), address) for row in surest for _, address in thumbnails(data, row)[:1]
        ]
        facts = [("Samples", f"{len(members):,}")]
        if data.targets is not None and data.classes is not None:
            counts = np.bincount(data.targets[members] + 1, minlength=2)[1:]
            facts += [
                (f"{counts[k] / counts.sum():.0%}", label_text(data.classes[k]))
                for k in highest(counts, 2)
                if counts[k]
            ]
        if not images:
            facts += [("Example", answers.row_name(row)) for row in surest]
        samples.append(Sample(answers.names[cluster], images, facts))
    caption = "Each cluster's surest samples and, where there are labels, its commonest classes."
    return Section("Examples", caption, [Gallery(samples)], wide=True)
