"""Lets zarr read an array at an address, with the same retries and errors as every other request."""

import asyncio
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from fusion_engine.data.s3.address import Address


class ListedStore(MemoryStore):
    def __init__(self, folder: Address) -> None:
        super().__init__(read_only=True)
        self.folder = folder

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        if (file := self.folder / key).key not in file.objects:
            return None
        match byte_range:
            case RangeByteRequest(start=start, end=end):
                pass
            case OffsetByteRequest(offset=start):
                end = file.size
            case SuffixByteRequest(suffix=length):
                start, end = max(file.size - length, 0), file.size
            case _:
                start, end = 0, file.size
        content = await asyncio.to_thread(file.read, start, end)
        return (prototype or default_buffer_prototype()).buffer.from_bytes(bytes(content))
