"""Real agents with a scripted model, behind FastAPI on a uvicorn in this process."""

import asyncio
import gc
import json
import socket
import threading
import time
from contextlib import contextmanager

import httpx
import uvicorn
from fastapi import FastAPI
from fastapi.responses import JSONResponse, StreamingResponse
from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGenerationChunk

from langgraph_dynamodb import ThreadBusyError
from tests.support.graphs import thread

AGENTS = ["create_agent", "deepagents"]


def until(condition):
    while not condition():
        time.sleep(0.02)


class Gate:
    """A place in the agent, where a test can hold it up."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()
        self.opened.set()

    def go_through(self):
        self.reached.set()
        self.opened.wait()


def turn(text):
    """A message, the model's call of a tool, the tool's result, and the model's answer."""
    return [text, "Let me see.", f"found {text}", f"re: found {text}"]


def lines_of(state):
    return [message.text for message in state.get("messages", [])]


def new_agent(kind, saver, gates):
    """The model calls `look_up`. Under deepagents it hands that to a subagent, as a task."""

    def look_up(text: str) -> str:
        """Looks something up."""
        gates["tool"].go_through()
        return f"found {text}"

    class Scripted(BaseChatModel):
        delegates: bool = False
        answer: str = "re: {}"
        _llm_type = property(lambda _: "scripted")

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            return generate_from_stream(self._stream(messages))

        def _stream(self, messages, *_, **__):
            text = messages[-1].text
            if not isinstance(messages[-1], HumanMessage):
                yield ChatGenerationChunk(message=AIMessageChunk(self.answer.format(text)))
                return
            yield ChatGenerationChunk(message=AIMessageChunk("Let me"))
            gates["model"].go_through()
            yield ChatGenerationChunk(message=AIMessageChunk(" see."))
            call = {"name": "look_up", "args": {"text": text}, "id": f"call for {text}"}
            if self.delegates:
                call |= {"name": "task", "args": {"description": text, "subagent_type": "finder"}}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_calls=[call]))

    if kind == "create_agent":
        from langchain.agents import create_agent

        return create_agent(Scripted(), [look_up], checkpointer=saver)

    from deepagents import create_deep_agent

    finder = {"name": "finder", "description": "Finds.", "system_prompt": "Find it."}
    finder |= {"model": Scripted(answer="{}"), "tools": [look_up]}
    return create_deep_agent(Scripted(delegates=True), subagents=[finder], checkpointer=saver)


def new_app(agent, streams):
    """Endpoints as a user would write them, with no `lease` block and no `finally`."""
    app, modes = FastAPI(), ["messages", "values"]

    def given(text):
        return {"messages": [HumanMessage(text)]}

    def event(mode, content):
        sent = {"lines": lines_of(content)} if mode == "values" else {"token": content[0].text}
        return json.dumps(sent) + "\n"

    def respond(events):
        streams.append(events)
        return StreamingResponse(events)

    @app.exception_handler(ThreadBusyError)
    async def refuse(_, error):
        return JSONResponse({"refused": str(error)}, 409)

    @app.post("/sync/invoke")
    def invoke(text: str):
        return {"lines": lines_of(agent.invoke(given(text), thread()))}

    @app.post("/async/invoke")
    async def ainvoke(text: str):
        return {"lines": lines_of(await agent.ainvoke(given(text), thread()))}

    @app.post("/sync/stream")
    def stream(text: str):
        parts = agent.stream(given(text), thread(), stream_mode=modes)
        return respond(event(*part) for part in parts)

    @app.post("/async/stream")
    async def astream(text: str):
        parts = agent.astream(given(text), thread(), stream_mode=modes)
        return respond(event(*part) async for part in parts)

    @app.post("/async/paced")
    async def paced(text: str):
        """A disconnect finds it between two events, and so LangGraph is not cancelled."""

        async def events(parts):
            async for part in parts:
                yield event(*part)
                if part[0] == "messages":
                    await asyncio.Event().wait()

        parts = agent.astream(given(text), thread(), stream_mode=modes)
        streams.append(parts)
        return StreamingResponse(events(parts))

    return app


class Service:
    def __init__(self, kind, saver):
        self.gates = {"model": Gate(), "tool": Gate()}
        # Starlette leaves a dropped stream to the garbage collector. This keeps it from that.
        self.streams = []
        self.agent = new_agent(kind, saver, self.gates)
        config = uvicorn.Config(new_app(self.agent, self.streams), log_config=None)
        self._server = uvicorn.Server(config)

    @contextmanager
    def running(self):
        with socket.create_server(("127.0.0.1", 0)) as listening:
            url = f"http://127.0.0.1:{listening.getsockname()[1]}"
            worker = threading.Thread(target=self._server.run, args=[[listening]], daemon=True)
            worker.start()
            try:
                with httpx.Client(base_url=url, timeout=100, trust_env=False) as self._client:
                    yield self
            finally:
                for gate in self.gates.values():
                    gate.opened.set()
                self._server.should_exit = True
                worker.join()
                self.collect_streams()

    @property
    def requests_under_way(self):
        return len(self._server.server_state.tasks)

    @property
    def connections(self):
        return len(self._server.server_state.connections)

    def collect_streams(self):
        self.streams.clear()
        gc.collect()

    def hold_at(self, place):
        self.gates[place].reached.clear()
        self.gates[place].opened.clear()
        return self.gates[place]

    def send(self, path, text):
        """The last line of the response: the whole conversation, or why the run was refused."""
        response = self._client.post(path, params={"text": text}, headers={"Connection": "close"})
        return json.loads(response.text.splitlines()[-1])

    def open_stream(self, path, text):
        """A block whose end closes the connection, as closing a browser's tab does."""
        return self._client.stream("POST", path, params={"text": text})
