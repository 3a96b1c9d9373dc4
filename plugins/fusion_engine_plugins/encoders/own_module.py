"""The user's own torch module as an encoder."""

import sys
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, InstanceOf, JsonValue
from pydantic.json_schema import SkipJsonSchema
from safetensors.torch import load_file
from torch import Tensor, nn

from fusion_engine.basics.errors import PluginError, SettingsError
from fusion_engine.components import Encoder, EncoderModule
from fusion_engine.components.code import NamesCode
from fusion_engine.components.fixed_inputs import probe_values
from fusion_engine.data.views import ViewSpec
from fusion_engine_plugins.encoders.images.pixels import IMAGENET_MEAN, IMAGENET_STD, Pixels


class OwnModule(Encoder, NamesCode):
    """Your own torch module: an object, or in YAML a factory that returns one.

    It gets float32 vectors (B, D) and series (B, T, C) as they are stored, and images as the built-in
    backbones do, normalised (B, 3, size, size). What it returns is flattened to (B, width).
    """

    name: ClassVar[str] = "module"
    factory: str | None = Field(
        None, description="The class or function that makes it: a name in `file`, or package.module:name."
    )
    file: Path | None = Field(None, description="The Python file that defines the factory.")
    arguments: dict[str, JsonValue] = Field({}, description="Keyword arguments for the factory.")
    weights: Path | None = Field(None, description="Starting weights: safetensors, or a saved state_dict.")
    frozen: bool = Field(False, description="Keep the weights fixed, so that features are computed once.")
    size: int | None = Field(None, ge=1, le=2048, description="The side of an image; by default as stored.")
    module: SkipJsonSchema[InstanceOf[nn.Module] | None] = Field(
        None, exclude=True, description="From Python, the module itself. A copy of it trains."
    )

    def as_settings(self) -> dict[str, Any]:
        """An object can't be written down, but its class may make it again; loading checks that it does."""
        settings = super().as_settings()
        kind = type(self.module)
        if self.module is not None and not self.factory and not kind.__module__.startswith("torch."):
            settings["factory"] = f"{kind.__module__}:{kind.__qualname__}"
        return settings | {key: str(path.absolute()) for key, path in self if isinstance(path, Path)}

    def named_code(self) -> str | None:
        if self.module is not None or not self.factory:
            return None
        return f"{self.factory} in {self.file}" if self.file else self.factory

    def build(self, view: ViewSpec) -> EncoderModule:
        return OwnEncoderModule(self, view)

    def network(self, view: str) -> nn.Module:
        """Return a new network, without the starting weights of `weights`."""
        if self.module is not None:
            return deepcopy(self.module).cpu()
        from_python = f'pass the object, which for a saved model is load(..., modules={{"{view}": module}})'
        if not self.factory:
            raise SettingsError(f'View "{view}" lacks its own module. Name a factory, or {from_python}.')
        try:
            if self.file:
                factory = attrgetter(self.factory)(_imported(self.file.resolve(), self.file.read_bytes()))
            else:
                factory = resolve_name(self.factory)
            network = factory(**self.arguments)
        except Exception as error:  # the user's code may raise anything
            raise PluginError(
                f'The factory {self.named_code()} of view "{view}" failed. {type(error).__name__}: {error}. '
                f"Check the options factory, file and arguments, or {from_python}."
            ) from error
        if not isinstance(network, nn.Module):
            raise PluginError(
                f"{self.named_code()} returned a {type(network).__name__}. Return an nn.Module."
            )
        return network


class OwnEncoderModule(EncoderModule):
    """behaviour: its answer to a fixed input, so that editing the code renews any cached features."""

    behaviour: Tensor

    def __init__(self, options: OwnModule, view: ViewSpec) -> None:
        super().__init__()
        self.frozen, self.weights = options.frozen, options.weights
        self.network = options.network(view.name)
        self.pixels: nn.Module = nn.Identity()
        self.shape = view.shape
        if view.is_image:
            size = options.size or view.shape[0]
            self.pixels, self.shape = Pixels(view.kind, size, IMAGENET_MEAN, IMAGENET_STD), (3, size, size)
        try:
            self.width = self._probe().shape[1]
        except Exception as error:
            raise SettingsError(
                f'The module of view "{view.name}" must take float32 {(2, *self.shape)} for two samples, and '
                f"return one tensor with a row for each. {type(error).__name__}: {error}"
            ) from error
        self.register_buffer("behaviour", torch.zeros(2, self.width))
        if self.frozen:
            self.network.requires_grad_(False)
        self.train()

    def prepare(self, rows: Tensor) -> Tensor:
        return self.pixels(rows.float()).contiguous()

    def forward(self, rows: Tensor) -> Tensor:
        # Training keeps prepared rows between epochs, and the module may work in place.
        return self.network(rows.clone()).reshape(rows.shape[0], self.width)

    def load_pretrained(self) -> None:
        if path := self.weights:
            try:
                safe = path.suffix.lower() == ".safetensors"
                self.network.load_state_dict(
                    load_file(path) if safe else torch.load(path, "cpu", weights_only=True)
                )
            except Exception as error:  # each file format has exceptions of its own
                cause = "it holds pickled objects" if "weights_only" in str(error) else error
                raise PluginError(
                    f"The weights in {path} can't be used: {cause}. "
                    "Save this module's own with torch.save(module.state_dict(), path)."
                ) from error
        self.behaviour.copy_(self._probe())
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Stay out of the engine's channels-last layout, in which a module's `.view` calls would fail."""
        super()._apply(fn, recurse)
        return super()._apply(lambda tensor: tensor.to(memory_format=torch.contiguous_format), recurse)

    @torch.no_grad()
    def _probe(self) -> Tensor:
        rows = 3 * probe_values(2, *self.shape)
        features = self.network.eval()(rows)
        if features.shape[:1] != (2,):
            raise ValueError(f"It returned {tuple(features.shape)}.")
        return features.reshape(2, -1)


@cache
def _imported(path: Path, content: bytes) -> ModuleType:
    """Run a file once for each version of its content, as if imported from its own folder."""
    # Its own name lets a pickled model find it again, but must not hide a library's.
    taken = getattr(sys.modules.get(path.stem), "__spec__", None) or PathFinder.find_spec(path.stem)
    free = taken is None or taken.origin == str(path)
    spec = spec_from_file_location(path.stem if free else f"{path.stem}_{abs(hash(path))}", path)
    if spec is None:
        raise ImportError("The file's name must end in .py")
    sys.modules[spec.name] = module = module_from_spec(spec)
    sys.path.append(str(path.parent))
    try:
        exec(compile(content, path, "exec", dont_inherit=True), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    return module
