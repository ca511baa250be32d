"""How the SDK's clients are set up, whether they are boto3's or aioboto3's.

Every request goes the SDK's whole way, so the user's credentials, proxies, event hooks and tracing
all apply. Three steps on that way cost much CPU and give us nothing, and the SDK's own options and
events switch them off: checking parameters, composing a user agent, and parsing rows by its model.
"""

from __future__ import annotations

import json
import zlib
from binascii import a2b_base64
from functools import cache
from typing import Any, Literal

import boto3
import botocore
from botocore.config import Config
from botocore.exceptions import ChecksumError, ResponseStreamingError
from botocore.loaders import create_loader

from ..settings import Settings

Service = Literal["dynamodb", "s3"]
Host = Service | Literal["vectors"]  # each has a client of its own
Json = dict[str, Any]

# A request takes a millisecond of CPU, so at DynamoDB's latency this many use up a whole core.
_DEFAULTS = Config(connect_timeout=3, read_timeout=7, max_pool_connections=16, tcp_keepalive=True)
# botocore would hide whether an earlier attempt went unanswered, so `Client` does the retrying.
_NO_RETRIES = Config(retries={"mode": "standard", "total_max_attempts": 1})
# The replies to these hold nothing but JSON's own types and binary attributes.
_RETURN_ROWS = {"BatchGetItem", "GetItem", "Query", "Scan", "TransactGetItems"}
_loader_for = cache(create_loader)


def new_session() -> Any:
    """For a saver, store or cache that was given none. Each finds its own credentials.

    They share the SDK's descriptions of the services, since loading those is nine tenths of the
    time that it takes to make a client.
    """
    session = boto3.Session()
    core = session._session
    core.register_component("data_loader", _loader_for(core.get_config_variable("data_path")))
    return session


def most_connections(settings: Settings) -> int:
    """For each service."""
    return int(_DEFAULTS.merge(settings.boto_config or Config()).max_pool_connections)


def host_for(settings: Settings, service: Service, operation: str) -> Host:
    """DynamoDB serves `SearchVectors` from another host, but a client has only one override."""
    return "vectors" if operation == "search_vectors" and settings.vector_endpoint_url else service


def client_options(settings: Settings, session: Any, host: Host) -> Json:
    users = settings.boto_config or Config()
    app = users.user_agent_appid or session._session.get_config_variable("user_agent_appid")
    agent = f"Botocore/{botocore.__version__} langgraph-dynamodb" + (f" app/{app}" if app else "")
    lean = Config(user_agent=agent, parameter_validation=host == "s3")
    url = {
        "dynamodb": settings.endpoint_url,
        "vectors": settings.vector_endpoint_url,
        "s3": (settings.s3 or settings).endpoint_url,
    }[host]
    config = _DEFAULTS.merge(lean).merge(users).merge(_NO_RETRIES)
    return {
        "service_name": "s3" if host == "s3" else "dynamodb",
        "region_name": settings.region_name,
        "endpoint_url": url,
        "config": config,
    }


def region(settings: Settings, session: Any, client: Any) -> str:
    """That of the client, or of one that has yet to be made. Without one the SDK sends nothing."""
    if client is not None:
        return str(client.meta.region_name)
    configured = settings.region_name or getattr(settings.boto_config, "region_name", None)
    return str(configured or (session or boto3.Session()).region_name)


def prepared(client: Any) -> Any:
    client.meta.events.register_first("before-parse.dynamodb", _check_crc32)
    client.meta.events.register_last("before-parse.dynamodb", _parse_rows)
    client.meta.events.register_last("before-parse.dynamodb.DescribeTable", _keep_vector_indexes)
    return client


def _check_crc32(response_dict: Json, **_: object) -> None:
    """botocore does this only in the retry mode that it calls legacy."""
    sent = response_dict["headers"].get("x-amz-crc32")
    if sent is not None and sent != (actual := str(zlib.crc32(response_dict["body"]))):
        raise ChecksumError(checksum_type="crc32", expected_checksum=sent, actual_checksum=actual)


def _parse_rows(
    operation_model: Any, response_dict: Json, customized_response_dict: Json, **_: object
) -> None:
    """Gives the result that the SDK's parser would, and leaves that parser an empty body."""
    if operation_model.name in _RETURN_ROWS and response_dict["status_code"] == 200:
        try:
            customized_response_dict.update(json.loads(response_dict["body"], object_hook=_binary))
        except (TypeError, ValueError) as error:  # the SDK would take this for "no such row"
            raise ResponseStreamingError(error="The reply is not DynamoDB's JSON.") from error
        response_dict["body"] = b"{}"


def _keep_vector_indexes(response_dict: Json, customized_response_dict: Json, **_: object) -> None:
    """Puts them beside `Table`. An older SDK drops them, and setup must see one that builds."""
    if response_dict["status_code"] == 200:
        try:
            table = json.loads(response_dict["body"])["Table"]
        except (KeyError, TypeError, ValueError) as error:
            raise ResponseStreamingError(error="The reply is not DynamoDB's JSON.") from error
        customized_response_dict["VectorIndexes"] = table.get("VectorIndexes", [])


def _binary(value: Json) -> Json:
    # An attribute that is itself named "B" or "BS" has a dictionary for its value.
    if type(value.get("B")) is str:
        value["B"] = a2b_base64(value["B"])
    elif type(value.get("BS")) is list:
        value["BS"] = list(map(a2b_base64, value["BS"]))
    return value
