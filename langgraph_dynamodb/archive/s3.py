"""An archive under a prefix of a bucket. Conditional puts keep concurrent backups apart."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ..aws.bucket import Bucket
from ..aws.client import Client
from ..aws.failures import RequestError
from ..aws.transport import Json
from ..errors import StorageError
from ..settings import S3Offload
from .backend import File


class S3Backend:
    def __init__(self, client: Client, place: S3Offload) -> None:
        # It uses the saver's connection, with settings that make errors name the archive's bucket.
        self._bucket = Bucket(replace(client, settings=replace(client.settings, s3=place)), place)
        self._name = place.bucket
        self._root = f"{place.prefix}/" if place.prefix else ""

    async def read(self, path: str, limit: int) -> File | None:
        key = self._root + path
        try:
            reply = await self._request("get_object", Key=key, Range=f"bytes=0-{limit}")
        except RequestError as error:
            if error.code == "NoSuchKey":
                return None
            if error.code != "InvalidRange":  # which is how S3 says that the object is empty
                raise
            reply = await self._request("get_object", Key=key)
        return File(reply["Body"], reply["ETag"])

    async def write(self, path: str, data: bytes) -> bool:
        await self._request("put_object", **self._bucket.upload_request(self._root + path, data))
        return True

    async def swap(self, path: str, data: bytes, version: str | None) -> bool:
        request = self._bucket.upload_request(self._root + path, data)
        if version:
            request["IfMatch"] = version
        else:
            request["IfNoneMatch"] = "*"
        try:
            await self._request("put_object", **request)
        except RequestError as error:
            if error.code not in ("PreconditionFailed", "NoSuchKey"):
                raise
            # If an earlier attempt succeeded but its reply was lost, the conflict is our own write.
            found = await self.read(path, len(data)) if error.in_doubt else None
            return found is not None and found.data == data
        return True

    async def files(self, path: str) -> dict[str, int]:
        return {
            entry["Key"].rpartition("/")[2]: entry["Size"]
            async for page in self._pages(path)
            for entry in page.get("Contents", [])
        }

    async def folders(self, path: str) -> AsyncIterator[str]:
        async for page in self._pages(path):
            for entry in page.get("CommonPrefixes", []):
                yield entry["Prefix"].split("/")[-2]

    async def delete(self, paths: Sequence[str]) -> None:
        await self._bucket.delete([self._root + path for path in paths])

    async def _pages(self, path: str) -> AsyncIterator[Json]:
        with self._explaining_a_missing_bucket():
            async for page in self._bucket.pages(Prefix=f"{self._root}{path}/", Delimiter="/"):
                yield page

    async def _request(self, operation: str, **parameters: Any) -> Json:
        with self._explaining_a_missing_bucket():
            return await self._bucket.request(operation, **parameters)

    @contextmanager
    def _explaining_a_missing_bucket(self) -> Iterator[None]:
        try:
            yield
        except RequestError as error:
            if error.code == "NoSuchBucket":
                raise StorageError(
                    f"The bucket {self._name!r} does not exist: create it, or "
                    "correct the archive's location."
                ) from error.__cause__
            raise
