"""Worker processes that start many runs on one thread at the same moment."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph

from langgraph_dynamodb import DynamoDBSaver
from tests.support.graphs import chat_state, thread
from tests.support.world import session

_to_come = None  # how many runs have yet to be started, in memory that the processes share


def turn(text, earlier_lines):
    """What `two_steps` makes of a message. The number shows which state its node was given."""
    return [text, f"read {earlier_lines + 1}", f"re: {text}"]


def two_steps(saver, kind):
    """The first run stays in its first node until all have been started, so they do overlap."""

    def read(state):
        while _to_come.value:
            time.sleep(0.01)
        return {"messages": [AIMessage(f"read {len(state['messages'])}")]}

    def answer(state):
        return {"messages": [AIMessage(f"re: {state['messages'][-2].content}")]}

    graph = StateGraph(chat_state(kind, snapshot_frequency=7)).add_sequence([read, answer])
    return graph.add_edge(START, "read").compile(checkpointer=saver)


@contextmanager
def crowd(*sizes):
    """Starts a process for each pair of a number of sync runs and a number of async runs.

    Yields a function that has all those runs made, and gives the lines that each one returned.
    """
    spawn = multiprocessing.get_context("spawn")
    to_come = spawn.Value("i")

    def send(world, kind, durability):
        to_come.value = sum(map(sum, sizes))
        case = world.transport, world.url, world.table, kind, durability
        sent = [pool.submit(_work, n, *sizes[n], *case) for n, pool in enumerate(pools)]
        return {text: lines for one in sent for text, lines in one.result().items()}

    with ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, _join, [to_come])) for _ in sizes
        ]
        stack.callback(setattr, to_come, "value", 0)  # or a test that failed would never end
        yield send


def _join(to_come):
    global _to_come
    _to_come = to_come


def _work(number, sync_runs, async_runs, transport, url, table, kind, durability):
    def start(method, text):
        with _to_come.get_lock():
            _to_come.value -= 1
        return method({"messages": [HumanMessage(text)]}, thread(), durability=durability)

    async def start_all():
        loop = asyncio.get_running_loop()
        runs = [loop.run_in_executor(pool, start, app.invoke, one) for one in texts[:sync_runs]]
        return await asyncio.gather(*runs, *(start(app.ainvoke, one) for one in texts[sync_runs:]))

    texts = [f"message {n} of process {number}" for n in range(sync_runs + async_runs)]
    saver = DynamoDBSaver(table, session=session(transport), endpoint_url=url)
    with saver, ThreadPoolExecutor(len(texts)) as pool:
        app = two_steps(saver, kind)
        states = asyncio.run(start_all())
    lines = [[message.content for message in state["messages"]] for state in states]
    return dict(zip(texts, lines, strict=True))
