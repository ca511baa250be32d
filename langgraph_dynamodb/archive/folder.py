"""A folder of the archive, with one manifest and the parts that it names.

Each thread has such a folder, and so has the store. They differ only in what their files hold.

Invariant: a manifest is replaced only if it is still the one that was read. A backup reads the
table after the manifest, so of two backups, the one that publishes last has seen the later state,
whatever their clocks say.

A manifest's serial is greater than that of the one that it replaces, and it names only that one's
parts and new parts of its own serial. So a part that the current manifest does not name, and whose
serial is no greater, will never be named again. It can be removed without a clock or a lock.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

from ..errors import CorruptDataError
from .backend import Backend
from .rules.canonical import DOCUMENT_LIMIT
from .rules.parts import serial_in


class PartFile(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...


class Manifest(Protocol):
    @property
    def serial(self) -> int: ...

    @property
    def parts(self) -> Sequence[PartFile]: ...

    def encode(self) -> bytes: ...


M = TypeVar("M", bound=Manifest)


@dataclass(frozen=True)
class Folder(Generic[M]):
    """The fields describe the folder as it was when it was opened."""

    backend: Backend
    path: str
    manifest_name: str
    files: dict[str, int]  # the size of each, by name
    version: str | None  # of the manifest's file, if there is one
    manifest: M | None = None
    damage: CorruptDataError | None = None  # why the manifest could not be read

    @classmethod
    async def _open(
        cls, backend: Backend, path: str, manifest_name: str, decode: Callable[[bytes], M]
    ) -> Self:
        file = await backend.read(f"{path}/{manifest_name}", DOCUMENT_LIMIT)
        found = cls(backend, path, manifest_name, await backend.files(path), file and file.version)
        try:
            return replace(found, manifest=file and await asyncio.to_thread(decode, file.data))
        except CorruptDataError as error:
            return replace(found, damage=error)

    @property
    def next_serial(self) -> int:
        """It is above that of every file, so that publishing removes what a killed backup left."""
        serials = [serial_in(name) or 0 for name in self.files]
        return 1 + max([self.manifest.serial if self.manifest else 0, *serials])

    async def read(self, part: PartFile) -> bytes:
        """Returns no bytes if the part is missing."""
        file = await self.backend.read(f"{self.path}/{part.name}", part.size)
        return file.data if file else b""

    async def write(self, part: PartFile, data: bytes) -> bool:
        """Returns false if another backup published meanwhile, and removed the unfinished file."""
        return await self.backend.write(f"{self.path}/{part.name}", data)

    async def was_replaced(self) -> bool:
        """Whether a backup has replaced the manifest since, and so may have removed its parts."""
        file = await self.backend.read(f"{self.path}/{self.manifest_name}", DOCUMENT_LIMIT)
        return (file and file.version) != self.version

    async def publish(self, manifest: M) -> bool:
        """Replaces the manifest. Returns false if another backup replaced it first."""
        path, data = f"{self.path}/{self.manifest_name}", await asyncio.to_thread(manifest.encode)
        if published := await self.backend.swap(path, data, self.version):
            await replace(self, manifest=manifest).remove_unused()
        return published

    async def remove_unused(self) -> None:
        """Removes the files that neither this manifest nor any later one names."""
        if not (manifest := self.manifest):
            return

        def is_unused(name: str) -> bool:
            if (serial := serial_in(name)) is None:
                return name.startswith(f"{self.manifest_name}.")  # left by an interrupted write
            return serial <= manifest.serial

        unnamed = self.files.keys() - {part.name for part in manifest.parts}
        if unused := sorted(filter(is_unused, unnamed)):
            await self.backend.delete([f"{self.path}/{name}" for name in unused])
