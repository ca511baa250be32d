"""Payments that wait for approval, on AWS Lambda behind an HTTP API that authenticates its callers.

    POST /payments   {"payment_id", "payee", "dollars"}     starts one
    GET  /inbox                                             lists those that wait
    POST /decisions  {"payment_id", "version", "approved"}  answers one

A double click pays once. The lease turns away a click that comes while the first is at work, and
the thread's version gives away one that comes after the first has finished. `resume_stalled`
runs on a schedule, and finishes the payments whose invocation died or timed out.

`make lambda` builds it, and template.yaml deploys it: see docs/infrastructure.md.
"""

import base64
import json
import logging
import os
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import DynamoDBSaver, InvalidInputError, ThreadBusyError, ThreadChangedError

MOST_STALLS = 3  # a step that has killed this many invocations in a row is left for a person
MILLISECONDS_FOR_ONE = 30_000  # a payment that a timeout cut short would count as stalled again


def transfer(payee, dollars, *, idempotency_key):
    """Call your payment provider here.

    Give it the key: a function that dies after paying, before the step is saved, will pay again.
    """
    print(f"Paid ${dollars} to {payee} for {idempotency_key}.")


class Payment(TypedDict, total=False):
    order: Annotated[dict, lambda first, again: first or again]  # a repeat cannot change it
    status: str


def review(state):
    return {"status": "approved" if interrupt(state["order"]) else "rejected"}


def pay(state, config):
    payee, dollars = state["order"]["payee"], state["order"]["dollars"]
    transfer(payee, dollars, idempotency_key=config["configurable"]["thread_id"])
    return {"status": "paid"}


def next_step(state):
    """A run that starts a payment again finds it decided, and does not ask a second time."""
    return {None: "review", "approved": "pay"}.get(state.get("status"), END)


# Made once, so that warm invocations share connections and caches.
saver = DynamoDBSaver(
    os.environ["CHECKPOINT_TABLE"],
    index_name=os.environ["CHECKPOINT_INDEX"],
    wait_seconds=10,  # well within the function's timeout
)
graph = (
    StateGraph(Payment)
    .add_node(review)
    .add_node(pay)
    .add_conditional_edges(START, next_step)
    .add_conditional_edges("review", next_step)
    .compile(checkpointer=saver)
)


def config_of(payment_id):
    return {"configurable": {"thread_id": payment_id}}


def status_of(state):
    return {"status": state.get("status", "waiting")}


def run_if_unchanged(given, payment_id, version):
    """A run takes the thread's lease by itself. The block is there to check the version."""
    with saver.lease(payment_id, if_version=version):
        return graph.invoke(given, config_of(payment_id), durability="sync")


def start(payment_id, payee, dollars):
    state = graph.get_state(config_of(payment_id)).values
    if not state.get("order"):  # else the request was sent twice
        order = {"payee": payee, "dollars": dollars}
        state = graph.invoke({"order": order}, config_of(payment_id), durability="sync")
    return 202, status_of(state)


def inbox():
    return 200, [
        {"payment_id": thread.thread_id, "version": thread.version, **question.value}
        for thread in saver.list_threads(interrupted=True, limit=100)
        for question in thread.interrupts
    ]


def decide(payment_id, version, approved):
    try:
        state = run_if_unchanged(Command(resume=approved), payment_id, version)
    except ThreadChangedError:
        found = saver.get_thread(payment_id)
        if found is None or found.interrupts:
            return 404, {"error": "No such question is waiting."}
        if found.status == "stopped":
            return 409, {"error": "This payment was cancelled."}
        # It has been answered. If that invocation failed before the end, this one finishes.
        state = run_if_unchanged(None, payment_id, found.version)
    return 200, status_of(state)


ROUTES = {
    "POST /payments": (start, {"payment_id": str, "payee": str, "dollars": int}),
    "GET /inbox": (inbox, {}),
    "POST /decisions": (decide, {"payment_id": str, "version": str, "approved": bool}),
}


def respond(route, body):
    if route not in ROUTES:
        return 404, {"error": "No such route."}
    action, fields = ROUTES[route]
    if not isinstance(body, dict) or {name: type(value) for name, value in body.items()} != fields:
        wanted = ", ".join(f"{name} ({kind.__name__})" for name, kind in fields.items())
        return 400, {"error": f"The body must hold: {wanted or 'nothing'}."}
    return action(**body)


def handler(event, context):
    body = event.get("body") or "{}"
    if event.get("isBase64Encoded"):  # the caller did not say that it is JSON
        body = base64.b64decode(body)
    try:
        status, reply = respond(event["routeKey"], json.loads(body))
    except (json.JSONDecodeError, UnicodeDecodeError, InvalidInputError) as error:
        status, reply = 400, {"error": str(error)}
    except ThreadBusyError:
        status, reply = 409, {"error": "This payment is being worked on. Try again."}
    headers = {"content-type": "application/json"}
    return {"statusCode": status, "headers": headers, "body": json.dumps(reply)}


def resume_stalled(event, context):
    """Fails at its end if a payment needs a person, which sets off the template's alarm."""
    resumed, unfinished = [], []
    for found in saver.list_threads(status="stalled"):
        if context.get_remaining_time_in_millis() < MILLISECONDS_FOR_ONE:
            break  # the next invocation takes the rest
        if found.stalls >= MOST_STALLS:
            unfinished.append(found.thread_id)
            continue
        try:
            with suppress(ThreadBusyError):  # another invocation has taken it
                run_if_unchanged(None, found.thread_id, found.version)
                resumed.append(found.thread_id)
        except Exception:
            logging.exception("Payment %s failed when it was resumed.", found.thread_id)
            unfinished.append(found.thread_id)
    if unfinished:
        raise RuntimeError(f"These payments could not be finished: {', '.join(unfinished)}.")
    return {"resumed": resumed}
