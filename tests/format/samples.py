"""The stored samples of each format. They are never regenerated: every release must open them."""

import base64
import gzip
import json
from pathlib import Path

from langgraph_dynamodb.aws.expressions import from_wire

TABLE = "format-1"
WRITTEN_AT = 1_798_200_000  # the clock when they were stored


def load(name):
    return json.loads(gzip.decompress(Path(__file__).with_name(f"{name}.json.gz").read_bytes()))


def decoded_row(row):
    return {name: {"B": base64.b64decode(v["B"])} if "B" in v else v for name, v in row.items()}


def sample_rows():
    return [decoded_row(row) for row in load("format-1")["rows"]]


def sample_items():
    return _lasting(map(from_wire, sample_rows()))


def _lasting(items):
    """Formats 1 and 2 kept a lease in a row of its own. It held no data, and nothing reads it."""
    return [item for item in items if item["SK"] != "CONTROL#lease"]


def sample_objects():
    return {key: base64.b64decode(data) for key, data in load("format-1")["objects"].items()}


def format_2_items():
    return _lasting(from_wire(decoded_row(row)) for row in load("format-2")["rows"])


def fill_table(world, name):
    # MiniStack sweeps by the real clock, by which some rows of the samples have expired.
    off = {"Enabled": False, "AttributeName": "ttl"}
    world.dynamodb.update_time_to_live(TableName=world.table, TimeToLiveSpecification=off)
    samples = load(name)
    for row in samples["rows"]:
        world.put_row(decoded_row(row))
    for key, data in samples["objects"].items():
        world.s3.put_object(Bucket=world.bucket, Key=key, Body=base64.b64decode(data))


def write_archive(folder, name):
    for file, text in load(name)["archive"].items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(text.encode())
    return folder
