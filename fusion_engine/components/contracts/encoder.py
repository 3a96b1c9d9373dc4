"""What an encoder promises. No check loads pretrained weights."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from fusion_engine.basics.errors import SettingsError
from fusion_engine.basics.kinds import VIEW_KINDS
from fusion_engine.components.contracts.requiring import (
    Check,
    require,
    require_close,
    require_finite,
    require_saved,
    require_shape,
    require_trace,
    require_untouched,
)
from fusion_engine.components.encoder import Encoder, EncoderModule
from fusion_engine.components.fixed_inputs import probe_rows
from fusion_engine.data.crops import centre_crop
from fusion_engine.data.views import ViewSpec

_VIEWS = [
    ViewSpec.parse({"name": name, "kind": name, "shape": kind.sample_shape, "dtype": kind.dtype or "float32"})
    for name, kind in VIEW_KINDS.items()
    if kind.encoder
]
_ROWS, _MANY_ROWS, _MANY_CELLS = 6, 2048, 1 << 20


def _adapted(encoder: Encoder, given: ViewSpec | None) -> Iterator[tuple[ViewSpec, EncoderModule, Tensor]]:
    """Yield each view that the encoder accepts, with a module that has adapted to some rows of it."""
    views, refusals = [given] if given else _VIEWS, []
    for view in views:
        try:
            module = encoder.build(view)
        except SettingsError as refusal:
            refusals.append(refusal)
            require(len(refusals) < len(views), f"it refused every view, so give view=. {refusals[0]}")
            continue
        require(isinstance(module, EncoderModule), f"build gave a {type(module).__name__}, no EncoderModule")
        rows = probe_rows(view, _ROWS)
        rows = centre_crop(rows, 0.875) if view.is_image else rows
        with torch.no_grad():
            module.adapt(rows, torch.arange(_ROWS) % 2)
        yield view, module.eval(), rows


def _features(module: EncoderModule, rows: Tensor) -> Tensor:
    return module(module.prepare(rows.clone()))


def shapes(encoder: Encoder, given: ViewSpec | None) -> None:
    """Rows give float32 features (B, width), each from its own row; an unsuited view raises SettingsError."""
    for view, module, rows in _adapted(encoder, given):
        features = _features(module, rows)
        require_shape(features, (_ROWS, module.width), f"the output for {view.kind} rows")
        require(features.dtype == torch.float32, f"the output is {features.dtype}")
        require_close(_features(module, rows[:1]), features[:1], f"a {view.kind} row alone", 1e-3)


def folds_faithfully(encoder: Encoder, given: ViewSpec | None) -> None:
    """Its own `features_of` gives `module(module.prepare(rows))`, for few rows and for many."""
    for view, module, rows in _adapted(encoder, given):
        if type(module).features_of is EncoderModule.features_of:
            continue
        expected = _features(module, rows)
        many = torch.arange(max(_ROWS, min(_MANY_ROWS, _MANY_CELLS // rows[0].numel()))) % _ROWS
        for picked in (many[:1], many[:_ROWS], many):
            what = f"features_of for {len(picked)} {view.kind} rows"
            require_close(module.features_of(rows[picked]), expected[picked], what, 1e-3)
        require_untouched(module.features_of, rows[many])


def finite_at_extremes(encoder: Encoder, given: ViewSpec | None) -> None:
    """Features are finite for the zeros of a missing reading, and after adapting to constant rows."""
    for view, module, rows in _adapted(encoder, given):
        require_finite(_features(module, torch.zeros_like(rows)), f"the output for {view.kind} zeros")
        with torch.no_grad():
            module.adapt(torch.ones_like(rows), torch.arange(_ROWS) % 2)
        require_finite(_features(module, rows), f"the output after constant {view.kind} rows")


def learns(encoder: Encoder, given: ViewSpec | None) -> None:
    """Finite gradients reach each parameter, outside `prepare`; a frozen module is the same in training."""
    for _, module, rows in _adapted(encoder, given):
        if module.frozen:
            resting = _features(module, rows)
            require_close(_features(module.train(), rows), resting, "the frozen module in training")
        elif trained := {name: p for name, p in module.named_parameters() if p.requires_grad}:
            prepared = module.train().prepare(rows)
            require(not prepared.requires_grad, "`prepare`, which runs only once, uses a parameter")
            module(prepared).square().mean().backward()
            for name, parameter in trained.items():
                require_finite(parameter.grad, f"the gradient of {name}")


def saves(encoder: Encoder, given: ViewSpec | None) -> None:
    """Its state_dict holds all that it learned, in `adapt` too (use buffers), and it pickles."""
    for view, module, rows in _adapted(encoder, given):
        require_saved(module, encoder.build(view), partial(_features, rows=rows))


def leaves_inputs_alone(encoder: Encoder, given: ViewSpec | None) -> None:
    """Its inputs, which training keeps between epochs, stay as they were."""
    for _, module, rows in _adapted(encoder, given):
        require_untouched(module.prepare, rows)
        require_untouched(module, module.prepare(rows).detach())


def exports(encoder: Encoder, given: ViewSpec | None) -> None:
    """It never branches on a tensor's value, so that it can be exported."""
    _, module, rows = next(_adapted(encoder, given))
    require_trace(module.features_of, module, rows[:1])


CHECKS: list[Check] = [
    shapes,
    folds_faithfully,
    finite_at_extremes,
    learns,
    saves,
    leaves_inputs_alone,
    exports,
]
