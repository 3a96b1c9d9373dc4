"""Quicker ways to the same result, for large batches on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# torch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN doesn't.
_ONEDNN_PAYS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEWEST_PRODUCTS = 1 << 21


def is_eager_cpu(values: Tensor) -> bool:
    return values.is_cpu and not torch.compiler.is_compiling()


def surely(condition: Tensor) -> bool:
    """Tell whether it holds throughout. A graph can't look, and a GPU would have to wait, so both get no."""
    return is_eager_cpu(condition) and bool(condition.all())


def softmax(scores: Tensor) -> Tensor:
    """Return the softmax of (..., B, K). torch vectorises a short axis only where it is not the last."""
    is_short = is_eager_cpu(scores) and scores.ndim > 1 and scores.shape[-1] < 16
    return scores.mT.softmax(-2).mT if is_short else scores.softmax(-1)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """Return `rows @ weight.T + bias`, or with `relu` its positive part."""
    if (
        _ONEDNN_PAYS
        and not torch.is_grad_enabled()
        and is_eager_cpu(rows)
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() * len(weight) >= _FEWEST_PRODUCTS
    ):
        dense = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(rows, weight, dense, "relu" if relu else "none", [], "")
    product = functional.linear(rows, weight, bias)
    return product.relu_() if relu else product


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)
