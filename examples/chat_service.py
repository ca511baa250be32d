"""A chat service for many users, with one table as its only database.

    make chat   # serves it on an emulator, with a scripted model

    curl -NH 'X-User: ada' --json '{"text": "remember I like tea"}' 127.0.0.1:8000/threads
    curl -NH 'X-User: ada' --json '{"text": "pay Acme"}' 127.0.0.1:8000/threads
    curl -H 'X-User: ada' 127.0.0.1:8000/threads
    curl -H 'X-User: ada' '127.0.0.1:8000/threads?search=tea'

An answer is streamed as lines of JSON: one for each piece of its text, and then one with the whole
thread, or with an error. A Stop button posts to /threads/<id>/stop, which any server can take, and
closes the stream. Messages that come at once take turns, and a run whose server died is resumed.

For the real thing, give `build_app` a `DynamoDBSaver` with `OPTIONS` and a `DynamoDBStore`, call a
model in `reply`, and have `current_user` check a session instead of believing a header.
"""

import argparse
import asyncio
import json
import logging
import uuid
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated

import uvicorn
from fastapi import Body, Depends, FastAPI, Header, HTTPException, Query, Request
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Command, interrupt

from langgraph_dynamodb import (
    DynamoDBSaver,
    InvalidInputError,
    RunCancelledError,
    StorageError,
    ThreadBusyError,
    ThreadDeletedError,
    ThreadOwnerError,
    ThreadSummary,
)
from langgraph_dynamodb.local import local_saver, local_store

OPTIONS = {"owner_key": "user_id", "index_name": "recent"}
STATUSES = {
    InvalidInputError: 400,
    ThreadOwnerError: 404,
    ThreadDeletedError: 404,
    ThreadBusyError: 409,  # also ThreadChangedError, which derives from it
}
MOST_STALLS = 3  # a step that has killed this many workers in a row is left for a person
RECOVERY_SECONDS = 10

logger = logging.getLogger("chat")


def facts_of(store, user):
    found = []
    while page := store.search(("users", user), order="key", limit=100, offset=len(found)):
        found += page
    return sorted(item.value["text"] for item in found)


async def speak(text):
    """LangGraph streams this model's answer as it would a real one's."""
    return await FakeListChatModel(responses=[text], sleep=0.005).ainvoke("")


async def reply(state: MessagesState, config: RunnableConfig, store: BaseStore):
    """Stands in for a model with two tools: one that remembers, and one that needs approval."""
    user, message = config["configurable"]["user_id"], state["messages"][-1]
    match message.text.partition(" "):
        case "remember", _, fact if fact:
            await store.aput(("users", user), message.id, {"text": fact})
            text = "I will remember that."
        case "pay", _, payee if payee:
            text = f"I paid {payee}." if interrupt(f"Pay {payee}?") else "I did not pay."
        case _:
            facts = await asyncio.to_thread(facts_of, store, user)
            text = f"What I know about you: {'; '.join(facts) or 'nothing'}."
    return {"messages": [await speak(text)]}


def current_user(x_user: Annotated[str, Header(pattern=r"^[\w-]{1,64}$")]):
    return x_user


User = Annotated[str, Depends(current_user)]
Text = Annotated[str, Body(embed=True, min_length=1, max_length=10_000)]
Title = Annotated[str, Body(embed=True, min_length=1, max_length=200)]


@dataclass
class Decision:
    version: str  # of the thread, as it was when its question was shown
    approved: bool


def entry(summary):
    """What a sidebar shows of a thread."""
    return {
        "id": summary.thread_id,
        "title": summary.labels.get("title"),
        "status": summary.status,
        "questions": [one.value for one in summary.interrupts],
        "version": summary.version,
    }


def config_of(thread_id, user):
    return {"configurable": {"thread_id": thread_id, "user_id": user}}


async def resume_stalled(saver, graph):
    """Finishes the runs whose server died. Every server may call it: one gets each thread."""
    async for found in saver.alist_threads(status="stalled"):
        if found.stalls >= MOST_STALLS:
            continue
        try:
            with suppress(ThreadBusyError):
                async with saver.alease(found.thread_id, if_version=found.version):
                    await graph.ainvoke(None, config_of(found.thread_id, found.owner))
        except Exception:
            logger.exception("Thread %s failed when it was resumed.", found.thread_id)


async def keep_resuming(saver, graph, closing):
    while not closing.is_set():
        try:
            await resume_stalled(saver, graph)
        except StorageError:
            logger.exception("The stalled threads could not be listed.")
        with suppress(TimeoutError):
            await asyncio.wait_for(closing.wait(), RECOVERY_SECONDS)


async def streamed(events):
    """Waits for the first event, so that a run that is refused gets an HTTP status."""
    first = await anext(events)

    async def lines():
        async with aclosing(events):
            yield json.dumps(first) + "\n"
            try:
                async for event in events:
                    yield json.dumps(event) + "\n"
            except tuple(STATUSES) as error:
                yield json.dumps({"error": str(error)}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def build_app(saver, store):
    builder = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")
    graph = builder.compile(checkpointer=saver, store=store)

    @asynccontextmanager
    async def lifespan(app):
        recovery = asyncio.create_task(keep_resuming(saver, graph, closing := asyncio.Event()))
        yield
        closing.set()  # to cancel the task would leave its run stopped, which nobody resumes
        await recovery

    app = FastAPI(lifespan=lifespan)

    def refuse(request: Request, error: Exception):
        status = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
        return JSONResponse(
            {"detail": "You have no such thread." if status == 404 else str(error)}, status
        )

    for kind in STATUSES:
        app.add_exception_handler(kind, refuse)

    def threads_of(user: User):
        """Every method of this view is confined to the user's threads, so no route checks."""
        return saver.scoped(owner=user)

    Threads = Annotated[DynamoDBSaver, Depends(threads_of)]

    def existing(thread_id: str, threads: Threads):
        if (summary := threads.get_thread(thread_id)) is None:
            raise HTTPException(404, "You have no such thread.")
        return summary

    Thread = Annotated[ThreadSummary, Depends(existing)]

    def settled(found: Thread):
        """A message would drop a waiting question, and a branch would let it be approved twice."""
        if found.interrupts:
            raise HTTPException(409, "Answer this thread's question first.")
        return found

    def conversation(summary):
        state = graph.get_state(config_of(summary.thread_id, summary.owner))
        messages = [{"from": m.type, "text": m.text} for m in state.values.get("messages", [])]
        return entry(summary) | {"messages": messages}

    async def run(given, thread_id, user, if_version=None):
        """A run takes the thread's lease by itself. A block is needed only to check the version."""
        config, threads = config_of(thread_id, user), threads_of(user)
        turn = (
            nullcontext()
            if if_version is None
            else threads.alease(thread_id, if_version=if_version)
        )
        with suppress(RunCancelledError):  # the last event says that the thread is stopped
            async with (
                turn,
                aclosing(graph.astream(given, config, stream_mode="messages")) as answer,
            ):
                async for piece, _ in answer:
                    yield {"id": thread_id, "text": piece.text}
        if (summary := await threads.aget_thread(thread_id)) is None:
            raise ThreadDeletedError("You have no such thread.")
        yield {"thread": await asyncio.to_thread(conversation, summary)}

    @app.get("/threads")
    def sidebar(
        threads: Threads,
        search: str = "",
        archived: bool = False,
        after: str | None = None,
        limit: int = Query(20, ge=1, le=100),
    ):
        labels = {"archived": True if archived else {"$ne": True}}
        labels |= {"title": {"$contains": search}} if search else {}
        page = list(threads.list_threads(labels=labels, after=after, limit=limit))
        after = page[-1].cursor if len(page) == limit else None
        return {"threads": [entry(summary) for summary in page], "after": after}

    @app.post("/threads")
    async def begin(text: Text, user: User, threads: Threads):
        thread_id = str(uuid.uuid4())
        await threads.aupdate_thread(thread_id, labels={"title": text[:40]})
        return await streamed(run({"messages": [HumanMessage(text)]}, thread_id, user))

    @app.get("/threads/{thread_id}")
    def show(found: Thread):
        return conversation(found)

    @app.post("/threads/{thread_id}/messages", dependencies=[Depends(settled)])
    async def send(thread_id: str, text: Text, user: User):
        return await streamed(run({"messages": [HumanMessage(text)]}, thread_id, user))

    @app.post("/threads/{thread_id}/decision")
    async def decide(thread_id: str, decision: Decision, found: Thread, user: User):
        if not found.interrupts:
            raise HTTPException(409, "This thread has no question.")
        answer = Command(resume=decision.approved)
        return await streamed(run(answer, thread_id, user, decision.version))

    @app.post("/threads/{thread_id}/stop", dependencies=[Depends(existing)])
    def stop(thread_id: str, threads: Threads):
        return {"stopped": threads.cancel(thread_id)}

    @app.put("/threads/{thread_id}/title", dependencies=[Depends(existing)])
    def rename(thread_id: str, title: Title, threads: Threads):
        return entry(threads.update_thread(thread_id, labels={"title": title}))

    @app.put("/threads/{thread_id}/archived", dependencies=[Depends(existing)])
    def archive(thread_id: str, archived: Annotated[bool, Body(embed=True)], threads: Threads):
        return entry(threads.update_thread(thread_id, labels={"archived": archived}))

    @app.post("/threads/{thread_id}/branches")
    def branch(source: Annotated[ThreadSummary, Depends(settled)], threads: Threads):
        copy = str(uuid.uuid4())
        with threads.lease(source.thread_id, if_version=source.version):
            threads.copy_thread(source.thread_id, copy)
        title = existing(copy, threads).labels.get("title")  # none, if the source was just deleted
        return conversation(threads.update_thread(copy, labels={"title": f"{title} (branch)"}))

    @app.get("/account")
    def export(user: User, threads: Threads):
        conversations = [conversation(summary) for summary in threads.list_threads()]
        return {"threads": conversations, "facts": facts_of(store, user)}

    @app.delete("/account")
    def erase(user: User, threads: Threads):
        erased = threads.delete_owner(user)  # first, so that runs stop adding facts
        store.delete_namespace(("users", user))
        return {"threads": erased}

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves the chat on an emulator.")
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    with local_saver(**OPTIONS) as saver, local_store() as store:
        uvicorn.run(build_app(saver, store), host="127.0.0.1", port=port)
