"""Where each thread's folder lies in the archive, and when that folder counts as damaged."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from .backend import Backend
from .folder import Folder
from .rules import parts, thread_manifest
from .rules.canonical import damaged
from .rules.parts import Part
from .rules.thread_manifest import ThreadManifest


async def folder_names(backend: Backend) -> AsyncIterator[str]:
    async for name in backend.folders("threads"):
        if thread_manifest.is_folder(name):
            yield name


class ThreadFolder(Folder[ThreadManifest]):
    @classmethod
    async def open(cls, backend: Backend, name: str) -> ThreadFolder:
        decode = partial(thread_manifest.decode, name)
        found = await cls._open(backend, f"threads/{name}", thread_manifest.NAME, decode)
        if found.version is None and any(map(parts.serial_in, found.files)):
            why = "it was lost, or the thread's first backup did not finish"
            return replace(found, damage=damaged(f"{found.path} has no manifest: {why}"))
        return found

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.manifest.parts if self.manifest else ()

    async def holds(self, part: Part, *, verify: bool) -> bool:
        """Whether the part's file has the right size or, with `verify`, the right content."""
        if verify:
            return await asyncio.to_thread(parts.is_intact, part, await self.read(part))
        return self.files.get(part.name) == part.size
