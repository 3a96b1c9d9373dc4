"""Turns a failure to write, such as a full disk, into a message."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from fusion_engine.basics.errors import FusionError
from fusion_engine.data.s3.address import require_on_disk


@contextmanager
def writing(what: str, folder: Path | str, otherwise: str = "choose another folder") -> Iterator[None]:
    require_on_disk(folder)
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FusionError(
            f'{what} can\'t be written to "{folder}": {cause}. Free some space, or {otherwise}.'
        ) from error
