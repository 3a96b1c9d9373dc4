"""What a learner promises."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fusion_engine.components.contracts.requiring import (
    Check,
    require,
    require_close,
    require_opinion,
    require_saved,
    require_trace,
    require_untouched,
)
from fusion_engine.components.examples import Examples, Fold
from fusion_engine.components.job import Job
from fusion_engine.components.learner import Learner, LearnerModule
from fusion_engine.data.views import View, ViewSpec

_ROWS, _CLASSES = 90, 3
_SPECS = [ViewSpec(name=f"view {width}", kind="vector", shape=(width,)) for width in (4, 1, 6)]


def _examples(views: int = len(_SPECS), missing: float = 0.0) -> Examples:
    random, targets = np.random.default_rng(0), np.arange(_ROWS) % _CLASSES
    values = [
        (random.normal(size=(_ROWS, *spec.shape)) + 4 * targets[:, None]).astype("f4") for spec in _SPECS
    ]
    made = [View(spec, x, random.random(_ROWS) >= missing) for spec, x in zip(_SPECS, values, strict=True)]
    return Examples(made[:views], targets, Job(torch.device("cpu"), 0))


def _fitted(learner: Learner, examples: Examples) -> tuple[LearnerModule, list[Tensor]]:
    module = learner.build([view.spec for view in examples.views], _CLASSES)
    require(isinstance(module, LearnerModule), f"build gave a {type(module).__name__}, no LearnerModule")
    module.eval().fit(examples)
    return module, examples.sample(_ROWS).vectors


def _voices(module: LearnerModule, *vectors: Tensor) -> Tensor:
    return module(list(vectors)).voices(torch.ones(len(vectors), len(vectors[0]))).weight


def shapes(learner: Learner) -> None:
    """One or more views give opinions (V, B, K) and any joint one (B, K), each from its own row only."""
    for views in (1, len(_SPECS)):
        module, vectors = _fitted(learner, _examples(views))
        opinions = module(vectors)
        require_opinion(opinions.views, (views, _ROWS, _CLASSES), "the views' opinion")
        if opinions.joint is not None:
            require_opinion(opinions.joint(torch.ones(views, _ROWS)), (_ROWS, _CLASSES), "the joint opinion")
        alone = _voices(module, *(x[:1] for x in vectors))
        require_close(alone, _voices(module, *vectors)[:, :1], "a row alone", 1e-3)


def learns(learner: Learner) -> None:
    """It tells apart classes that lie well apart, though a third of the readings are missing."""
    module, _ = _fitted(learner, _examples(missing=1 / 3))
    whole = _examples().sample(_ROWS)
    right = (_voices(module, *whole.vectors).sum(0).argmax(-1) == whole.targets).float().mean()
    require(right > 0.8, f"it got {right:.0%} right")


def heeds_weights(learner: Learner) -> None:
    """A row of weight 0 teaches it next to nothing."""
    examples = _examples()
    lying = np.arange(_ROWS) >= _ROWS // 3
    targets = (examples.targets + lying) % _CLASSES
    module, vectors = _fitted(learner, replace(examples, targets=targets, weights=3.0 * ~lying))
    right = np.mean(_voices(module, *vectors).sum(0).argmax(-1).numpy() == examples.targets)
    require(right > 0.8, f"wrong labels of weight 0 left it {right:.0%} right")


def keeps_views_apart(learner: Learner) -> None:
    """A view has no part in another's opinion nor, without trust, in the joint one."""
    module, vectors = _fitted(learner, _examples())
    trust = torch.ones(len(vectors), _ROWS).index_fill(0, torch.tensor(0), 0)
    changed = module([-vectors[0], *vectors[1:]]).voices(trust).weight
    require_close(changed, module(vectors).voices(trust).weight, "changing an untrusted view")
    require(not module(vectors).voices(0 * trust).weight.any(), "it has evidence where no view has trust")


def finite_at_extremes(learner: Learner) -> None:
    """Opinions are finite for zeros and for far readings, also after a fit on constant rows."""
    examples = _examples()
    for views in (examples.views, [view.converted(np.ones_like) for view in examples.views]):
        module, vectors = _fitted(learner, replace(examples, views=views))
        for gain in (0, 1e4):
            opinion = module([gain * x for x in vectors]).voices(torch.ones(len(vectors), _ROWS))
            require_opinion(opinion, tuple(opinion.weight.shape), f"the opinion for readings times {gain:g}")


def holds_out(learner: Learner) -> None:
    """The modules from `cross_fit` don't learn the labels of their held-out rows."""
    examples, fold = _examples(), Fold(*np.split(np.arange(_ROWS), [_ROWS // 3]))
    # The held-out rows outnumber the rest, and their labels are wrong, so a look at them would show.
    targets = (examples.targets + np.isin(np.arange(_ROWS), fold.held_out)) % _CLASSES
    (module,) = learner.build(_SPECS, _CLASSES).eval().cross_fit(replace(examples, targets=targets), [fold])
    held = examples.take(fold.held_out).sample(_ROWS)
    answers = _voices(module.eval(), *held.vectors).sum(0).argmax(-1).numpy()
    repeated = np.mean(answers == targets[fold.held_out])
    require(
        repeated < 1 / _CLASSES, f"it repeats {repeated:.0%} of wrong labels that it should not have seen"
    )


def saves(learner: Learner) -> None:
    """Its state_dict holds all that it learned (use buffers), and it pickles."""
    module, vectors = _fitted(learner, _examples())
    require_saved(module, learner.build(_SPECS, _CLASSES), lambda own: _voices(own, *vectors))


def leaves_inputs_alone(learner: Learner) -> None:
    """Its inputs, which other learners read too, stay as they were."""
    module, vectors = _fitted(learner, _examples())
    require_untouched(partial(_voices, module), *vectors)


def exports(learner: Learner) -> None:
    """It never branches on a tensor's value, so that it can be exported."""
    module, vectors = _fitted(learner, _examples())
    require_trace(partial(_voices, module), module, *(x[:1] for x in vectors))


CHECKS: list[Check] = [
    shapes,
    learns,
    heeds_weights,
    keeps_views_apart,
    finite_at_extremes,
    holds_out,
    saves,
    leaves_inputs_alone,
    exports,
]
