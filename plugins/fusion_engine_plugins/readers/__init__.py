"""The built-in readers."""

from fusion_engine.components import Component, hookimpl
from fusion_engine_plugins.readers.ade20k import Ade20k
from fusion_engine_plugins.readers.file_table import FileTable
from fusion_engine_plugins.readers.image_folder import ImageFolder
from fusion_engine_plugins.readers.matlab.reader import Mat
from fusion_engine_plugins.readers.npz import Npz
from fusion_engine_plugins.readers.nyu_depth import NyuDepth
from fusion_engine_plugins.readers.scannet.reader import ScanNet
from fusion_engine_plugins.readers.sound_folder import SoundFolder
from fusion_engine_plugins.readers.sun_rgbd import SunRgbd
from fusion_engine_plugins.readers.zarr_group import ZarrGroup


@hookimpl
def fusion_components() -> list[type[Component]]:
    return [Mat, Npz, ZarrGroup, ImageFolder, SoundFolder, FileTable, ScanNet, NyuDepth, SunRgbd, Ade20k]
