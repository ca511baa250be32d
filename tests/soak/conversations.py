"""Real graphs on several hosts against a model that is only the list of what was said.

The hosts differ as deployed ones do: in their clocks, their TTL, what their cache holds, whether a
wrapper hides the saver, and whether they prune. Some threads are begun by the last release. Each
turn passes a large document through a subgraph, so that values are shared between rows.
"""

import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from unittest import mock

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from langgraph_dynamodb import (
    ArchiveError,
    RunCancelledError,
    ThreadBusyError,
    ThreadChangedError,
    ThreadOwnerError,
)
from langgraph_dynamodb.admin.api import Admin
from langgraph_dynamodb.aws.client import Backoff
from langgraph_dynamodb.checkpoints.writing import root_head
from tests.soak import chaos, machine
from tests.soak.machine import FAILED, tally
from tests.support import previous_release, wire
from tests.support.graphs import KINDS, chat_state, dialogue, encrypted, thread
from tests.support.hosts import Wrapper, clock_off_by, remembering
from tests.support.world import new_world

THREADS, OWNERS = ["a", "b", "c"], ["ada", "bob"]
# Time passes in steps that no TTL is near a multiple of, so that no host's clock matters to expiry.
STEP, SHORT, LONG = 30_000, 100_000, 310_000


@dataclass
class Host:
    skew: int
    options: dict
    is_wrapped: bool = False
    forgets: bool = False


HOSTS = [
    Host(0, {"ttl_seconds": SHORT, "index_name": "recent"}),
    Host(-60, {"ttl_seconds": LONG, "keep_last": 2}),
    Host(45, {"ttl_seconds": None, "cache_bytes": 0}, forgets=True),
    Host(0, {"ttl_seconds": SHORT, "keep_last": 2}, is_wrapped=True),
]


@dataclass
class Conversation:
    kind: str
    owner: str
    said: list = field(default_factory=list)
    document: bytes = b""
    labels: dict = field(default_factory=dict)
    own_ttl: int | str | None = "default"
    expires: int | None = None
    is_waiting: bool = False


def graph(checkpointer, kind, meanwhile=None):
    state = chat_state(kind, snapshot_frequency=5)

    def edit(state):
        return {"document": state["document"] + b"!"}

    editor = StateGraph(chat_state("plain")).add_node(edit).add_edge(START, "edit").compile()

    def answer(state):
        text = state["messages"][-1].content
        if meanwhile:
            meanwhile()
        if text.endswith("?"):
            interrupt(text)
        document = editor.invoke({"document": state["document"]})["document"]
        return {"messages": [AIMessage(f"re: {text}")], "document": document}

    builder = StateGraph(state).add_node(answer).add_edge(START, "answer")
    return builder.compile(checkpointer=checkpointer)


class Product:
    attempt = machine.Machine.attempt

    def __init__(self, stack, dice):
        self.stack, world = stack, stack.enter_context(new_world())
        self.world, self.dice, self.now, self.model, self.late = world, dice, 0, {}, []
        world.wire.limits.transaction_seconds = 0.0005
        self.catalogue = chaos.catalogue(self.late)
        self.shared = {"s3": 2500, "serde": encrypted()}
        strict = self.shared | {"on_conflict": "raise", "owner_key": "user_id"}
        self.savers = [world.saver(**strict, **host.options).scoped(trusted=True) for host in HOSTS]
        self.auditor = world.saver(**strict, cache_bytes=0).scoped(trusted=True)

    @contextmanager
    def on_a_host(self):
        number = self.dice.randrange(len(HOSTS))
        host = HOSTS[number]
        with clock_off_by(host.skew), remembering(2) if host.forgets else nullcontext():
            yield host, self.savers[number]

    def faults(self):
        count = self.dice.choice([0, 0, 1, 2])
        return [(self.dice.choice(chaos.NAMES), self.dice.randrange(8)) for _ in range(count)]

    def until_done(self, call):
        """For an operation that is to be run again after a failure."""
        if (result := self.attempt(self.faults(), call)) is FAILED:
            self.deliver()
            return call()
        return result

    def deliver(self):
        while self.late:
            self.late.pop()()

    def used(self, one, host):
        seconds = host.options["ttl_seconds"] if one.own_ttl == "default" else one.own_ttl
        one.expires = seconds and self.now + seconds

    def step(self):
        name = self.dice.choice(THREADS)
        if (one := self.model.get(name)) is None or not one.said:
            action = self.begin
        else:
            weights = {self.turn: 8, self.race: 2, self.label: 2, self.hand_over: 1, self.prune: 2}
            weights |= {self.keep: 1, self.rewrite: 1, self.copy: 1, self.erase: 0.5, self.wait: 2}
            weights |= {self.erase_beside: 1}
            (action,) = self.dice.choices([*weights], [*weights.values()])
        tally[f"graphs: {action.__name__}"] += 1
        action(name, one)
        self.audit(name)

    def begin(self, name, one):
        is_unused = one is None and not self.world.holds(f"THREAD##{name}".encode())
        owner = one.owner if one else self.dice.choice(OWNERS)
        one = self.model[name] = Conversation(self.dice.choice(KINDS), owner)
        if is_unused and self.dice.random() < 0.5:
            old = previous_release.saver(self.world, **self.shared)
            one.document = self.say(graph(old, one.kind), name, one, "from before")["document"]
            one.said = dialogue("from before")
        self.turn(name, one, may_fail=False)

    def say(self, app, name, one, text, durability="sync"):
        given = {"messages": [HumanMessage(text)]}
        if not one.document or self.dice.random() < 0.3:
            given["document"] = (
                self.dice.randbytes(self.dice.choice([10, 20_000])) + one.document[-20_000:]
            )
        one.document = given.get("document", one.document)
        return app.invoke(given, thread(name, user_id=one.owner), durability=durability)

    def turn(self, name, one, may_fail=True):
        text = f"{self.dice.random()}" + self.dice.choice(["", "", "?"])
        config, before = thread(name, user_id=one.owner), replace(one)
        durability = self.dice.choice(["sync", "async", "exit"])
        with self.on_a_host() as (host, saver):
            is_wrapped = host.is_wrapped and one.kind != "transcript"
            app = graph(Wrapper(saver) if is_wrapped else saver, one.kind)
            if one.is_waiting:
                version = saver.get_thread(name).version
                with saver.lease(name, if_version=version):
                    app.invoke(Command(resume=True), config, durability=durability)
                one.said, one.document = [*one.said, f"re: {one.said[-1]}"], one.document + b"!"
                one.is_waiting = False
                return self.used(one, host)
            faults = self.faults() if may_fail else []
            result = self.attempt(faults, lambda: self.say(app, name, one, text, durability))
            self.deliver()
            if faults:  # they may have kept the run from giving its lease back
                saver.cancel(name)
            if result is FAILED:  # the input was stored or not, and if it was, the run can go on
                if app.get_state(config).tasks:
                    app.invoke(None, config)
                if text not in self.said_in(name, one):
                    self.model[name] = before
                    return None
        one.is_waiting = text.endswith("?")
        one.said = one.said + dialogue(text)[: 2 - one.is_waiting]
        one.document += b"" if one.is_waiting else b"!"
        return self.used(one, host)

    def race(self, name, one):
        """A whole turn cuts in while another's node runs. The one that returned must be kept."""
        if one.is_waiting:
            return
        durability, document = self.dice.choice(["sync", "exit"]), one.document
        number = self.dice.randrange(len(HOSTS))
        config = thread(name, user_id=one.owner)

        def rival():
            given = {"messages": [HumanMessage("winner")]}
            app = graph(self.savers[number], one.kind)
            with ThreadPoolExecutor(1) as apart:  # or LangGraph would take it for a subgraph
                with pytest.raises(ThreadChangedError):
                    apart.submit(app.invoke, given, config).result()
                assert apart.submit(self.savers[number].cancel, name).result()
                apart.submit(app.invoke, given, config).result()

        others = [saver for saver in self.savers if saver is not self.savers[number]]
        with pytest.raises(RunCancelledError):
            app = graph(self.dice.choice(others), one.kind, rival)
            app.invoke({"messages": [HumanMessage("loser")]}, config, durability=durability)
        one.said = one.said + ["loser"] * (durability == "sync") + dialogue("winner")
        one.document = document + b"!"
        self.used(one, HOSTS[number])

    def label(self, name, one):
        changes = {self.dice.choice("xyz"): self.dice.choice([None, self.dice.random()])}
        with self.on_a_host() as (_, saver):
            self.until_done(lambda: saver.update_thread(name, labels=changes))
        one.labels = {key: value for key, value in (one.labels | changes).items() if value}

    def hand_over(self, name, one):
        one.owner = self.dice.choice(OWNERS)
        with self.on_a_host() as (_, saver):
            self.until_done(lambda: saver.update_thread(name, owner=one.owner))

    def keep(self, name, one):
        one.own_ttl = self.dice.choice([None, LONG, "default"])
        with self.on_a_host() as (host, saver):
            self.until_done(lambda: saver.update_thread(name, ttl_seconds=one.own_ttl))
        self.used(one, host)

    def rewrite(self, name, one):
        with self.on_a_host() as (host, saver):
            self.until_done(lambda: saver.rewrite([name], apply_ttl=True))
        self.used(one, host)

    def prune(self, name, _):
        keep = self.dice.randint(1, 3)
        with self.on_a_host() as (_, saver):
            self.attempt(
                self.faults(), lambda: saver.prune([name], keep_last=keep, drop_subgraphs=True)
            )

    def copy(self, name, one):
        target = self.dice.choice([other for other in THREADS if other != name])
        self.deliver()
        self.auditor.delete_thread(target)
        with self.on_a_host() as (host, saver):
            self.until_done(lambda: saver.copy_thread(name, target))
        self.model[target] = replace(one)
        self.used(self.model[target], host)
        self.audit(target)

    def erase(self, _, one):
        with self.on_a_host() as (_, saver):
            self.until_done(lambda: saver.delete_owner(one.owner))
        self.deliver()
        self.model = {name: other for name, other in self.model.items() if other.owner != one.owner}
        for name in THREADS:
            self.audit(name)

    def erase_beside(self, name, one):
        """The owner is erased at some request of a copy, a restore or a migration."""
        way, home = self.dice.choice(["copy", "restore", "migration"]), self.auditor
        # A thread comes back under its own id, so those two bring it under another key prefix.
        target = home if way == "copy" else home.scoped(key_prefix=f"{self.dice.random()}")
        tally[f"graphs: erasures beside a {way}"] += 1
        with tempfile.TemporaryDirectory() as archive:
            if way == "restore":
                home.backup(archive, thread_ids=[name])
            self.stack.enter_context(clock_off_by(120))  # further than any host's clock is ahead
            bring = {
                "copy": lambda: target.copy_thread(name, "arriving"),
                "restore": lambda: target.restore(archive),
                "migration": lambda: target.migrate_from(home, thread_ids=[name]),
            }[way]
            eraser = self.world.saver(**self.shared, key_prefix=target._settings.key_prefix)
            erase = wire.before(lambda: eraser.delete_owner(one.owner))
            hit = self.world.wire.inject(erase, skip=self.dice.randrange(40))
            with suppress(ThreadBusyError, ArchiveError):
                bring()
            self.world.wire.heal()
            if not hit:
                eraser.delete_owner(one.owner)
            assert list(target.list_threads(owner=one.owner)) == []
            self.until_done(bring)
        assert target.get_thread("arriving" if way == "copy" else name) is None
        if way == "copy":
            self.erase(name, one)

    def wait(self, *_):
        self.deliver()
        self.now += (seconds := STEP * self.dice.randint(1, 3))
        self.stack.enter_context(clock_off_by(seconds))
        if self.dice.random() < 0.5:
            self.world.sweep_rows()
        for name, one in self.model.items():
            if one.expires and one.expires < self.now:
                self.model[name] = Conversation(one.kind, one.owner)

    def said_in(self, name, one):
        values = graph(self.auditor, one.kind).get_state(thread(name)).values
        return [message.content for message in values.get("messages", [])]

    def audit(self, name):
        one, summary = self.model.get(name), self.auditor.get_thread(name)
        if one is None or not one.said:
            assert (summary, self.auditor.get_tuple(thread(name))) == (None, None)
        else:
            reader = self.dice.choice([self.auditor, *self.savers])
            if one.kind == "delta" and self.dice.random() < 0.3:
                reader = Wrapper(reader)
            values = graph(reader, one.kind).get_state(thread(name, user_id=one.owner)).values
            assert [message.content for message in values["messages"]] == one.said
            assert values["document"] == one.document
            status = "interrupted" if one.is_waiting else "idle"
            assert (summary.owner, summary.labels, summary.status) == (
                one.owner,
                one.labels,
                status,
            )
            with pytest.raises(ThreadOwnerError):
                reader.get_tuple(thread(name, user_id="eve"))
        owner = self.dice.choice(OWNERS)
        listed = sorted(found.thread_id for found in self.auditor.list_threads(owner=owner))
        assert listed == sorted(n for n, o in self.model.items() if o.owner == owner and o.said)

    def verify(self):
        for name in THREADS:
            self.audit(name)
            assert Admin(self.auditor).verify_thread(name).faults == []


def run(steps, from_seed):
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(Backoff, "pause", machine._four_more_tries))
        stack.enter_context(mock.patch.object(root_head, "_LEAST_PUTS_BETWEEN_PRUNES", 6))
        product = Product(stack, random.Random(from_seed))
        for _ in range(steps):
            product.step()
        product.deliver()
        product.verify()
