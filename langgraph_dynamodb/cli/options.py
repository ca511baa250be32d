"""The options that commands share, and the saver and the store that they describe."""

import functools
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Concatenate, ParamSpec

import boto3
import typer
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.store.base import IndexConfig

from ..saver import DynamoDBSaver
from ..settings import S3Offload
from ..store.interface import DynamoDBStore
from . import output
from .exits import MISUSED, Failure
from .plain import PlainSerializer, PlainStoreSerializer

P = ParamSpec("P")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and stop.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
Encrypt = Annotated[
    bool, typer.Option("--encrypt", help="Encrypt plain threads too, with LANGGRAPH_AES_KEY.")
]
ThreadId = Annotated[str, typer.Argument(metavar="THREAD", help="The thread's id.")]
ThreadIds = Annotated[
    list[str] | None, typer.Argument(metavar="THREAD", help="Only these threads.")
]
Owner = Annotated[
    str | None, typer.Option("--owner", metavar="ID", help="Only this owner's threads.")
]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="The newest N.")]
Everything = Annotated[bool, typer.Option("--all", help="No limit.")]


def _saver_option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(
        f"--{name}",
        metavar=metavar,
        help=help,
        envvar="LANGGRAPH_DYNAMODB_" + name.upper().replace("-", "_"),
        show_envvar=False,
        rich_help_panel="As your saver has them (or set LANGGRAPH_DYNAMODB_TABLE and so on)",
    )


def _store_option(name: str, metavar: str, help: str) -> Any:
    option = _saver_option(name, metavar, help)
    option.rich_help_panel = "As your store has them"
    return option


ItemTtl = Annotated[float | None, _store_option("item-ttl-minutes", "N", "Its default_ttl.")]
VectorIndex = Annotated[str | None, _store_option("vector-index", "NAME", "Its vector index.")]
Dims = Annotated[int | None, _store_option("dims", "N", "The dimensions of that index.")]


def _aws_option(name: str, metavar: str, help: str, envvar: str | None = None) -> Any:
    return typer.Option(
        f"--{name}",
        metavar=metavar,
        help=help,
        envvar=envvar,
        show_envvar=False,
        rich_help_panel="AWS (the usual variables and files apply)",
    )


@dataclass(frozen=True)
class Connection:
    """Each field is an option of every command that is marked `connected`."""

    table: Annotated[str, _saver_option("table", "NAME", "The table.")]
    index: Annotated[str | None, _saver_option("index", "NAME", "The recency index.")] = None
    key_prefix: Annotated[
        str, _saver_option("key-prefix", "TEXT", "The app's or tenant's prefix.")
    ] = ""
    ttl_seconds: Annotated[
        int | None, _saver_option("ttl-seconds", "N", "How long a checkpoint lives. 0 is for ever.")
    ] = None
    owner_key: Annotated[
        str | None, _saver_option("owner-key", "KEY", "The config's key for the owner.")
    ] = None
    bucket: Annotated[
        str | None, _saver_option("bucket", "NAME", "The bucket for large values.")
    ] = None
    s3_prefix: Annotated[str, _saver_option("s3-prefix", "TEXT", "The folder in it.")] = "langgraph"
    kms_key_id: Annotated[
        str | None, _saver_option("kms-key-id", "KEY", "The KMS key for its objects.")
    ] = None
    profile: Annotated[str | None, _aws_option("profile", "NAME", "A named profile.")] = None
    # The AWS CLI reads this variable, and boto3 does not.
    region: Annotated[str | None, _aws_option("region", "NAME", "The region.", "AWS_REGION")] = None
    endpoint_url: Annotated[
        str | None, _aws_option("endpoint-url", "URL", "DynamoDB's and S3's.")
    ] = None
    s3_endpoint_url: Annotated[
        str | None, _aws_option("s3-endpoint-url", "URL", "S3's, if it differs.")
    ] = None

    @functools.cached_property
    def session(self) -> Any:
        return boto3.Session(profile_name=self.profile, region_name=self.region)

    @property
    def s3_url(self) -> str | None:
        return self.s3_endpoint_url or self.endpoint_url

    def saver(self, serde: SerializerProtocol | None = None) -> DynamoDBSaver:
        """Unless given a `serde`, it has the shell's key, and loads values as plain data."""
        return DynamoDBSaver(
            self.table,
            serde=serde or with_key(PlainSerializer()),
            ttl_seconds=self.ttl_seconds or None,
            index_name=self.index,
            owner_key=self.owner_key,
            **self._shared(),
        ).scoped(trusted=True)

    def store(
        self, ttl_minutes: float | None = None, index: IndexConfig | None = None
    ) -> DynamoDBStore:
        """It loads values as plain data, and can store only what is serialized already."""
        return DynamoDBStore(
            self.table,
            serde=with_key(PlainStoreSerializer()),
            ttl={"default_ttl": ttl_minutes},
            index=index,
            **self._shared(),
        )

    def _shared(self) -> dict[str, Any]:
        s3 = None
        if self.bucket is not None:
            s3 = S3Offload(
                self.bucket,
                prefix=self.s3_prefix,
                endpoint_url=self.s3_url,
                kms_key_id=self.kms_key_id,
            )
        return {
            "session": self.session,
            "region_name": self.region,
            "endpoint_url": self.endpoint_url,
            "s3": s3,
            "key_prefix": self.key_prefix,
        }


def with_key(serde: SerializerProtocol, variable: str = "LANGGRAPH_AES_KEY") -> SerializerProtocol:
    """Adds the cipher, if the environment variable holds a key."""
    if not (key := os.environ.get(variable, "").encode()):
        return serde
    if len(key) not in (16, 24, 32):
        raise Failure(f"{variable} must be 16, 24, or 32 bytes long.", MISUSED)
    try:
        return EncryptedSerializer.from_pycryptodome_aes(serde, key=key)
    except ImportError:
        raise Failure(f"{variable} needs a cipher: pip install pycryptodome") from None


def check_has_key() -> None:
    if not os.environ.get("LANGGRAPH_AES_KEY"):
        raise Failure("--encrypt needs a key. Set LANGGRAPH_AES_KEY.", MISUSED)


def was_typed(command: typer.Context, option: str) -> bool:
    """A variable says how the saver is set up. Only a typed option asks for a change to threads."""
    source = command.get_parameter_source(option)
    return source is not None and source.name == "COMMANDLINE"


def warn_of_encryption(consequence: str = "Only what is stored in the clear is shown.") -> None:
    if os.environ.get("LANGGRAPH_AES_KEY"):
        output.warn(f"{consequence} LANGGRAPH_AES_KEY is not the key that it was written with.")
    else:
        output.warn(f"{consequence} Set LANGGRAPH_AES_KEY.")


def connected(command: Callable[Concatenate[Connection, P], None]) -> Callable[..., None]:
    """Shows Typer the fields of `Connection` in place of the command's first parameter."""
    shared = inspect.signature(Connection).parameters
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in (*own, *shared.values())]

    def wrapper(*none: Any, **given: Any) -> None:
        command(Connection(**{name: given.pop(name) for name in shared}), *none, **given)

    functools.update_wrapper(wrapper, command, ("__name__", "__doc__"))
    wrapper.__annotations__ = {one.name: one.annotation for one in parameters}
    wrapper.__dict__["__signature__"] = inspect.Signature(parameters)
    return wrapper
