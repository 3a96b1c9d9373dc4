"""The default encoder of vectors."""

from collections.abc import Iterable
from itertools import pairwise
from typing import ClassVar, cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.components.scaling import Whitener, rooted
from fusion_engine.components.shortcuts import Linear, linear
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.encoders.identity import flat_width

WHITENED_DIRECTIONS = 64


class Mlp(Encoder):
    """A small network on standardised values, with the directions of variation within a class damped."""

    name: ClassVar[str] = "mlp"
    hidden: tuple[PositiveInt, ...] = Field((256,), min_length=1, description="The width of each layer.")
    dropout: float = Field(0.3, ge=0, lt=1, description="The share of features hidden in training.")
    whiten: bool = Field(True, description="Damp the directions in which a class varies.")
    compress: bool = Field(True, description="Take the square root of columns that are never negative.")

    def build(self, view: ViewSpec) -> EncoderModule:
        return MlpModule(flat_width(self, view), self)


class MlpModule(EncoderModule):
    compressed: Tensor

    def __init__(self, inputs: int, options: Mlp) -> None:
        super().__init__()
        self.options = options
        self.width = options.hidden[-1]
        self.register_buffer("compressed", torch.zeros(inputs))
        self.whitener = Whitener(inputs, WHITENED_DIRECTIONS)
        self.layers = nn.ModuleList(Linear(*sizes) for sizes in pairwise((inputs, *options.hidden)))

    def adapt(self, rows: Tensor, targets: Tensor) -> None:
        rows = rows.flatten(1)
        if self.options.compress:
            self.compressed.copy_(rows.amin(0) >= 0)
        if self.options.whiten:
            self.whitener.adapt(rooted(rows, self.compressed), targets)
        else:
            self.whitener.standardiser.adapt(rooted(rows, self.compressed))

    def prepare(self, rows: Tensor) -> Tensor:
        return self.whitener(rooted(rows.flatten(1), self.compressed))

    def features_of(self, rows: Tensor) -> Tensor:
        # Folding costs as much as whitening a row for each unit. A graph pays that only once.
        if self.training or not (torch.compiler.is_exporting() or len(rows) > 2 * self.options.hidden[0]):
            return super().features_of(rows)
        first, others = cast(Linear, self.layers[0]), list(self.layers)[1:]
        centred = rooted(rows.flatten(1), self.compressed) - self.whitener.standardiser.mean
        return self._through(
            others, linear(centred, self.whitener.folded_into(first.weight), first.bias, relu=True)
        )

    def forward(self, rows: Tensor) -> Tensor:
        return self._through(self.layers, rows)

    def _through(self, layers: Iterable[nn.Module], rows: Tensor) -> Tensor:
        for layer in layers:
            rows = layer(rows).relu_()
            if self.training and self.options.dropout:
                rows = rows * self._dropout_mask(rows)
        return rows

    def _dropout_mask(self, rows: Tensor) -> Tensor:
        """Random numbers cost more than the layer on a CPU, so each row's mask is a window on one draw."""
        kept = 1 - self.options.dropout
        count, width = rows.shape
        draw = (torch.rand(count + width, device=rows.device) < kept).to(rows.dtype) / kept
        return draw.as_strided((count, width), (1, 1))
