"""Single samples, with thumbnails of their images."""

from base64 import b64encode
from collections.abc import Mapping
from io import BytesIO

import numpy as np
from PIL import Image, ImageOps

from fusion_engine.data.dataset import UNLABELLED, Dataset
from fusion_engine.evaluation.report.answers import Answers
from fusion_engine.evaluation.report.charts import Gallery, Sample, Section, percent

SHOWN = 8
_MOST_VIEWS = 8
_SIDE = 128
_FAR, _MIDDLE, _NEAR = "#1b2a6b", "#2aa198", "#fde725"


def highest(values: np.ndarray, count: int = SHOWN) -> np.ndarray:
    """Return the positions of the `count` largest values, the largest first."""
    return np.argsort(-values, kind="stable")[:count]


def thumbnails(data: Dataset, row: int) -> list[tuple[str, str]]:
    """Return each image that this row has, as the view's name and a data address."""
    shown = [(name, view) for name, view in data.views.items() if view.spec.is_image and view.present[row]]
    return [
        (name, _address(view.read(np.array([row]))[0], view.spec.kind)) for name, view in shown[:_MOST_VIEWS]
    ]


def _address(pixels: np.ndarray, kind: str) -> str:
    image = _coloured_depth(pixels) if kind == "depth" else Image.fromarray(pixels)
    image.thumbnail((_SIDE, _SIDE))
    image.save(encoded := BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{b64encode(encoded.getvalue()).decode()}"


def _coloured_depth(depth_mm: np.ndarray) -> Image.Image:
    """Show near as yellow, far as blue and no reading as black, spreading the colours evenly."""
    readings = np.sort(depth_mm[depth_mm > 0])
    rank = np.searchsorted(readings, depth_mm) / max(len(readings), 1)
    coloured = ImageOps.colorize(Image.fromarray((255 * rank).astype(np.uint8)), _NEAR, _FAR, _MIDDLE)
    return Image.fromarray(np.asarray(coloured) * (depth_mm > 0)[..., None])


def _sample(answers: Answers, row: int) -> Sample:
    assessment, names = answers.assessment, answers.names
    truth, predicted = answers.truth[row], answers.predicted[row]
    facts = [("Truth", names[truth])] if truth != UNLABELLED else []
    facts += [
        ("Answer", f"{names[predicted]} ({percent(assessment.probability[row, predicted])})"),
        ("Uncertainty", f"{assessment.uncertainty[row]:.2f}"),
        ("Conflict", f"{assessment.conflict[row]:.2f}"),
    ]
    facts += [("Novelty", f"{assessment.novelty[row]:.2f}")] if answers.has_novelty else []
    for view, target in list(assessment[row].view_targets.items())[:_MOST_VIEWS]:
        status = assessment.status[view][row]
        said = [names[target]] if target >= 0 else []
        facts.append((view, ", ".join(said if status == "ok" else [*said, status])))
    wrong = truth not in (UNLABELLED, predicted)
    return Sample(answers.row_name(row), thumbnails(answers.data, row), facts, wrong)


def hardest_samples(answers: Answers) -> list[Section]:
    """Return the most uncertain samples, the most conflicting and the most novel, where there are any."""
    caption = "Under each answer is what every view said by itself. A red edge marks a wrong answer."
    scores = {"uncertain": answers.assessment.uncertainty, "conflicting": answers.assessment.conflict}
    scores |= {"novel": answers.assessment.novelty} if answers.has_novelty else {}
    return [
        Section(
            f"The most {word} samples",
            caption,
            [Gallery([_sample(answers, r) for r in highest(score)])],
            True,
        )
        for word, score in scores.items()
        if score.any()
    ]


def corrupted_images(corrupted: Mapping[str, Dataset]) -> Section | None:
    """Return one sample under each corruption: the paper's Fig. 2."""
    images = [v.present for data in corrupted.values() for v in data.views.values() if v.spec.is_image]
    if not images:
        return None
    row = int(np.sum(images, axis=0).argmax())
    samples = [Sample(name, thumbnails(each, row)) for name, each in corrupted.items()]
    return Section(
        "What the corruptions look like", "One test sample under each.", [Gallery(samples)], wide=True
    )
