import sys

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file

import fusion_engine as fe
from fusion_engine.basics.errors import PluginError, SettingsError
from fusion_engine.data.views import ViewSpec
from fusion_engine.estimators.migration import migrated
from fusion_engine_plugins.encoders.images.pixels import Pixels, paint_depth

SMALL = {
    "resnet": ("timm", {"model": "test_resnet", "pretrained": False, "size": 32}),
    "vit": ("timm", {"model": "test_vit", "pretrained": False, "size": 32}),
    "torchvision": ("torchvision", {"model": "mobilenet_v3_small", "pretrained": False, "size": 32}),
    "unet": ("unet", {"size": 16, "channels": 4, "levels": 2}),
    "mamba": ("mamba", {"size": 16, "patch": 4, "width": 16}),
    "hog": ("hog", {"size": 16, "deskew": True}),
}


def built(key, kind="colour", **options):
    name, small = SMALL[key]
    torch.manual_seed(0)
    shape = (40, 40, 3) if kind == "colour" else (40, 40)
    return fe.create("encoder", name, **small | options).build(ViewSpec(name="eye", kind=kind, shape=shape))


def pixels(kind, rows=2):
    generator = torch.Generator().manual_seed(1)
    if kind == "depth":
        return torch.randint(-500, 4000, (rows, 21, 37), generator=generator).clamp_min(0).float()
    return torch.randint(256, (rows, 21, 37, 3)[: 3 + (kind == "colour")], generator=generator).byte()


def stripes(rows):
    """Noisy stripes, level for class 0 and upright for class 1."""
    generator = torch.Generator().manual_seed(rows)
    targets = torch.arange(rows) % 2
    wave = torch.sin(torch.arange(16.0) * 1.2 + 6 * torch.rand(rows, 1, 1, generator=generator))
    images = torch.where(targets[:, None, None] == 1, wave, wave.mT)
    return (128 + 70 * images + 15 * torch.randn(images.shape, generator=generator)).clamp(0, 255), targets


@pytest.mark.parametrize("kind", ["colour", "grey", "depth"])
@pytest.mark.parametrize("key", SMALL)
def test_frozen_features_depend_only_on_the_image(key, kind):
    encoder = built(key, kind, frozen=True).train()
    together = encoder(pixels(kind))
    assert together.shape == (2, encoder.width)
    assert not together.requires_grad
    torch.testing.assert_close(encoder(pixels(kind)[:1]), together[:1], atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("key", ["resnet", "vit", "unet", "mamba"])
def test_learns_from_scratch(key):
    encoder = built(key, "grey")
    network = torch.nn.Sequential(encoder, torch.nn.Linear(encoder.width, 2))
    optimiser = torch.optim.Adam(network.parameters(), 1e-3 if key == "vit" else 1e-2)
    images, targets = stripes(16)
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(images), targets).backward()
        optimiser.step()
    images, targets = stripes(50)
    assert (network.eval()(images).argmax(1) == targets).float().mean() >= 0.9


@pytest.mark.parametrize(("key", "kind"), [("unet", "depth"), ("mamba", "colour"), ("hog", "grey")])
def test_onnx_gives_the_same_features(key, kind):
    encoder, rows = built(key, kind, **({"layers": 1} if key == "mamba" else {})).eval(), pixels(kind, 1)
    with torch.no_grad():
        graph = torch.onnx.export(encoder, (rows,), input_names=["rows"], verbose=False).model_proto
        (found,) = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"rows": rows.numpy()})
        np.testing.assert_allclose(found, encoder(rows), atol=1e-4)


@pytest.mark.parametrize(
    ("key", "option"),
    [
        *(("unet", option) for option in ({"size": 24}, {"channels": 2}, {"levels": 1})),
        *(("mamba", option) for option in ({"patch": 8}, {"width": 8}, {"layers": 1}, {"states": 2})),
        *(("hog", option) for option in ({"cell": 2}, {"orientations": 4}, {"deskew": False})),
    ],
)
def test_each_option_changes_the_features(key, option):
    assert not torch.equal(built(key, **option)(pixels("colour")), built(key)(pixels("colour")))


def test_colour_is_normalised_as_torchvision_does_it():
    from torchvision.transforms.v2 import functional

    rows, mean, std = pixels("colour"), (0.1, 0.2, 0.3), (0.5, 0.4, 0.3)
    expected = functional.normalize(functional.resize(rows.permute(0, 3, 1, 2) / 255, [16, 16]), mean, std)
    torch.testing.assert_close(Pixels("colour", 16, mean, std)(rows), expected)


def test_depth_keeps_shape_at_any_range_and_still_tells_the_range():
    near = pixels("depth").clamp_max(1) * (pixels("depth") / 10 + 300)
    close, far = paint_depth(near), paint_depth(near * 50)
    torch.testing.assert_close(close[:, :2], far[:, :2], atol=1e-4, rtol=0)
    assert (far[:, 2] > close[:, 2] + 0.5)[near > 0].all()
    assert not close.movedim(1, -1)[near == 0].any()
    assert not paint_depth(torch.zeros(1, 8, 8)).any()
    assert paint_depth(torch.full((1, 8, 8), 700.0)).isfinite().all()


def test_deskewing_makes_a_slanted_stroke_like_an_upright_one():
    y, x = torch.meshgrid(torch.arange(16.0) - 7.5, torch.arange(16.0) - 7.5, indexing="ij")
    strokes = torch.stack(
        [255 * torch.exp(-((x - slant * y) ** 2) / 3) * (y.abs() < 6) for slant in (0, 0.5)]
    )
    plain, deskewed = (built("hog", "grey", deskew=deskew)(strokes).prod(0).sum() for deskew in (False, True))
    assert plain < 0.9 < 0.98 < deskewed


@pytest.mark.parametrize("key", ["resnet", "torchvision"])
def test_weights_are_read_from_a_file_only_when_asked(key, tmp_path):
    import timm
    import torchvision

    model = SMALL[key][1]["model"]
    published = (timm.create_model if key == "resnet" else torchvision.models.get_model)(model).state_dict()
    name = next(iter(published))
    published[name] = published[name] + 1
    save_file(published, tmp_path / "weights.safetensors")
    for pretrained in (False, True):
        encoder = built(key, pretrained=pretrained, weights=tmp_path / "weights.safetensors")
        assert not torch.equal(encoder.network.state_dict()[name], published[name])
        encoder.load_pretrained()
        assert torch.equal(encoder.network.state_dict()[name], published[name]) == pretrained


def test_densenets_published_file_has_older_names(tmp_path, monkeypatch):
    from torchvision import models

    monkeypatch.setattr(models, "get_model", lambda *_, **__: models.DenseNet(4, (2, 2), 8))
    now = {name: torch.rand(x.shape) for name, x in models.get_model().state_dict().items() if x.ndim}
    then = {
        ".".join(
            part if "denselayer" not in name or part[:4] not in ("norm", "conv") else f"{part[:4]}.{part[4:]}"
            for part in name.split(".")
        ): x
        for name, x in now.items()
    }
    assert "features.denseblock1.denselayer2.norm.1.weight" in then
    torch.save(then, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    encoder = built("torchvision", model="densenet121", pretrained=True, weights=tmp_path / "old.pth")
    encoder.load_pretrained()
    loaded = {name: x for name, x in encoder.network.state_dict().items() if x.ndim}
    torch.testing.assert_close(loaded, {name: x for name, x in now.items() if "classifier" not in name})


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        ({"model": "resnet50"}, 0.485, 0.229),
        ({"model": "efficientnet_v2_l"}, 0.5, 0.5),
        ({"model": "vgg16", "weights": "a/vgg16_features-amdegroot-88682ab5.pth"}, 0.48235, 1 / 255),
        ({"model": "vgg16", "weights": "mine.pth"}, 0.485, 0.229),
    ],
)
def test_means_and_deviations_are_those_of_the_weights(options, mean, std):
    means, stds = fe.create("encoder", "torchvision", **options).statistics()
    assert (means[0], stds[0]) == pytest.approx((mean, std))


def test_a_model_of_format_1_keeps_the_means_that_it_trained_with():
    views = {
        "eye": {"encoder": {"name": "torchvision", "model": "efficientnet_v2_l"}},
        "net": {"encoder": None},
    }
    now = migrated({"format_version": 1, "task": "classify", "settings": {"views": views}})["settings"]
    options = now["views"]["eye"]["encoder"]
    assert fe.create("encoder", options.pop("name"), **options).statistics()[0][0] == 0.485


def test_weights_that_cannot_be_had_are_explained(monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise OSError("no route to host")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(PluginError, match=r"could not be downloaded: no route.*pretrained: false"):
        built("torchvision", pretrained=True).load_pretrained()
    with pytest.raises(PluginError, match=r"could not be read from .*absent"):
        built("resnet", pretrained=True, weights=tmp_path / "absent.pt").load_pretrained()


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("resnet", {"model": "resnet_50"}, 'Did you mean "resnet50"'),
        ("resnet", {"model": "resnet50.a1_in1"}, 'Did you mean "resnet50.a1_in1k"'),
        ("torchvision", {"model": "densenet12"}, 'Did you mean "densenet121"'),
        ("unet", {"levels": 6}, "can't take images of size 16"),
        ("unet", {"kind": "series"}, 'view "eye" holds a series'),
    ],
)
def test_mistakes_are_named(key, options, message):
    with pytest.raises(SettingsError, match=message):
        built(key, **options)


def test_mamba_names_its_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "mambapy.mamba", None)
    with pytest.raises(PluginError, match="pip install mambapy"):
        built("mamba")
