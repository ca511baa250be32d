"""The bucket: where a thread's objects lie, and how they are written and removed.

Keys are built here from checked parts, never taken from a row, so nothing stored can point a
reader outside its own thread.

Invariant: a table lists only its own folder, and removes from any other only what `owns` allows.
Tables of one name can share a bucket from different regions, so the folder is `<table>/<region>`.
The account follows the region if the table was given as an ARN: nothing else tells it for free.

Releases 0.1 and 0.2 used `<table>` alone. Whose object lies there is known only from the row that
names it, so it is removed with that row and never by a listing.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import StorageError, brief, damaged
from ..format.keys import Thread
from ..format.rows import Remote
from ..format.store.keys import Place
from ..settings import S3Offload
from .client import Backoff, Client
from .failures import RequestError
from .transport import Json

LIFETIME_TAG = "langgraph-dynamodb-days"


class StoredObject(NamedTuple):
    key: str
    generation: int
    size: int
    created: float  # seconds


def _folder_of(table_name: str, region: str) -> str:
    match table_name.split(":", 5):
        case ["arn", _, _, its_region, account, resource]:
            return f"{resource.rpartition('/')[2]}/{its_region}.{account}"
    return f"{table_name}/{region}"


def _parts_of(folder: str) -> tuple[str, str, str]:
    """Its table, region and account. What it does not name is empty."""
    table, _, place = folder.partition("/")
    region, _, account = place.partition(".")
    return table, region, account


@dataclass(frozen=True)
class Bucket:
    client: Client
    options: S3Offload

    @property
    def own_folder(self) -> str:
        return _folder_of(self.client.settings.table_name, self.client.transport.region)

    async def owns(self, folder: str) -> bool:
        """Whether an object in this folder, which a row of this table names, is this table's.

        It is not if the row came from another table, by a point-in-time restore.
        """
        table, region, account = _parts_of(folder)
        own_table, own_region, own_account = _parts_of(self.own_folder)
        if table != own_table or (account and own_account and account != own_account):
            return False
        if region in ("", own_region):
            return True
        # The replicas of a global table are one table, and only DynamoDB knows which they are.
        request = {"TableName": self.client.settings.table_name}
        reply = await self.client.request("dynamodb", "describe_table", request, False, None)
        return any(one["RegionName"] == region for one in reply["Table"].get("Replicas", []))

    def root(self, folder: str | None = None) -> str:
        """The prefix of the objects in a folder. By default it covers all folders of this table's
        name, as IAM policies and lifecycle rules do.

        Each row records its object's folder, because a point-in-time restore renames the table.
        """
        parts = self.options.prefix.strip("/"), folder or self.client.settings.bare_table_name
        return "".join(f"{part}/" for part in parts if part)

    def key(self, owner: Thread | Place, blob: Remote) -> str:
        return f"{self.root(blob.folder)}{owner.digest}/{blob.generation}/{blob.name}"

    async def request(
        self,
        operation: str,
        *,
        settle: bool = False,
        backoff: Backoff | None = None,
        **parameters: Any,
    ) -> Json:
        """Sends any of the SDK's operations to this bucket. `Client.request` has the options."""
        parameters = {"Bucket": self.options.bucket} | parameters
        return await self.client.request("s3", operation, parameters, settle, backoff)

    async def put(self, key: str, data: bytes, days: int | None) -> None:
        """Uploads an object and reads it back, so that no row names one this role cannot read."""
        request = self.upload_request(key, data)
        if days is not None:
            request["Tagging"] = f"{LIFETIME_TAG}={days}"
        self.client.usage.bytes_written += len(data)
        await self.request("put_object", settle=True, **request)
        if await self._get(key) != data:
            raise StorageError(
                f"An object uploaded to bucket {self.options.bucket!r} did not read back the "
                "same, so nothing was saved. Try again, and check what else writes there."
            )

    def upload_request(self, key: str, data: bytes) -> Json:
        """The parameters of `put_object`, with the KMS key if one is set."""
        request: Json = {"Key": key, "Body": data}
        if self.options.kms_key_id:
            request["ServerSideEncryption"] = "aws:kms"
            request["SSEKMSKeyId"] = self.options.kms_key_id
        return request

    async def get(self, key: str) -> bytes:
        if (data := await self._get(key)) is None:
            raise damaged(f"object {brief(key)} is missing from bucket {self.options.bucket!r}")
        return data

    async def objects(self, thread: Thread | None = None) -> AsyncIterator[StoredObject]:
        """The objects in this table's own folder, by their keys, for one thread or for all."""
        async for entry in self.listing(f"{thread.digest}/" if thread else ""):
            match entry["Key"].removeprefix(self.root(self.own_folder)).split("/"):
                case [digest, number, _] if len(digest) == 32 and number.isdecimal():
                    created = entry["LastModified"].timestamp()
                    yield StoredObject(entry["Key"], int(number), entry["Size"], created)

    async def listing(self, start: str) -> AsyncIterator[Json]:
        """S3's entry for each object whose key, within this table's folder, starts like this."""
        async for page in self.pages(Prefix=self.root(self.own_folder) + start):
            for entry in page.get("Contents", []):
                yield entry

    async def pages(self, **request: Any) -> AsyncIterator[Json]:
        """Each reply to `list_objects_v2`, until the listing is complete."""
        while True:
            yield (reply := await self.request("list_objects_v2", **request))
            if not reply.get("IsTruncated"):
                return
            request["ContinuationToken"] = reply["NextContinuationToken"]

    async def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), 1000):
            remaining, backoff = keys[start : start + 1000], self.client.backoff()
            while failed := await self._delete(remaining, backoff):
                remaining, code = [entry["Key"] for entry in failed], failed[0].get("Code")
                if code == "AccessDenied" or not await backoff.pause():
                    raise StorageError(
                        f"s3:DeleteObject failed ({code}) for {len(failed)} objects in bucket "
                        f"{self.options.bucket!r}. Check the IAM policy, and run this again."
                    )

    async def _delete(self, keys: Sequence[str], backoff: Backoff) -> list[Json]:
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        reply = await self.request("delete_objects", backoff=backoff, Delete=batch)
        return list(reply.get("Errors", []))

    async def _get(self, key: str) -> bytes | None:
        try:
            data: bytes = (await self.request("get_object", Key=key))["Body"]
        except RequestError as error:
            if error.code == "NoSuchKey":
                return None
            raise
        self.client.usage.bytes_read += len(data)
        return data
