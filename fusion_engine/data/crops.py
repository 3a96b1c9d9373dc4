"""The paper's preparation of images: a random crop in training, the centre crop otherwise."""

import torch
from torch import Tensor


def centre_crop(images: Tensor, share: float) -> Tensor:
    """Return the middle `share` of each side of images (B, H, W, ...)."""
    height, width = (max(1, round(side * share)) for side in images.shape[1:3])
    top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
    return images[:, top : top + height, left : left + width]


def crop_at(images: Tensor, share: float, places: Tensor) -> Tensor:
    """Crop each image at its place (B, 2), from 0 up to 1. Views that share places stay aligned."""
    lines = []
    for axis, side in enumerate(images.shape[1:3]):
        kept = max(1, round(side * share))
        first = (places[:, axis] * (side - kept + 1)).long().clamp_max(side - kept)
        lines.append(first.unsqueeze(1) + torch.arange(kept, device=images.device))
    samples = torch.arange(len(images), device=images.device)
    return images[samples[:, None, None], lines[0][:, :, None], lines[1][:, None, :]]
