"""Shorthands for the server's client."""

import pytest

each_graph = pytest.mark.parametrize("graph", ["plain", "delta", "nested"])


def message(text):
    return {"messages": [{"role": "human", "content": text}]}


def say(client, thread_id, graph, text, **options):
    return contents(client.runs.wait(thread_id, graph, input=message(text), **options))


def contents(values):
    return [one["content"] for one in values.get("messages", [])]


def said(client, thread_id):
    return contents(client.threads.get_state(thread_id)["values"])


def conversation(client, graph, *texts):
    thread_id = client.threads.create()["thread_id"]
    for text in texts:
        say(client, thread_id, graph, text)
    return thread_id
