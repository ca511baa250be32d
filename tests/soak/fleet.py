"""Several hosts in one process. Each has its own clock, saver and leases, and can be frozen."""

import itertools
import re
import threading
import time
from collections import Counter, UserDict
from contextvars import Context, ContextVar
from unittest import mock
from weakref import WeakValueDictionary

from botocore.config import Config
from langgraph.checkpoint.base import id as ids

from langgraph_dynamodb.local import emulator
from langgraph_dynamodb.thread import fence, lease
from tests.support.wire import WRITES, denied
from tests.support.world import new_world

PATIENCE = 60  # real seconds, after which something is taken to hang
current = ContextVar("worker", default=None)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it hangs"
        time.sleep(0.003)


class NodeError(Exception):
    pass


class Host:
    def __init__(self, world, name, skew, options):
        config = emulator.CONFIG.merge(Config(user_agent_extra=name))
        self.name, self.skew, self.options = name, skew, options
        self.saver = world.saver(boto_config=config, **options)
        self.leases = WeakValueDictionary()
        self.behind = 0  # how long its clock has stood still
        self.is_frozen = self.is_dead = False
        self.worker, self.serving, self.changed = None, 0, threading.Condition()

    def sent(self, call):
        return call is not None and f"{self.name} " in f"{call.headers['User-Agent']} "

    def freeze(self):
        """Its nodes stop at their next gate, and its requests are held on their way."""
        with self.changed:
            self.is_frozen = True

    def thaw(self):
        with self.changed:
            self.is_frozen = False
            self.changed.notify_all()

    def wait_while_frozen(self):
        with self.changed:
            self.changed.wait_for(lambda: not self.is_frozen)

    def serve(self, call, forward):
        with self.changed:
            if worker := self.worker:
                worker.note_request(call)
            self.wait_while_frozen()
            self.serving += 1
        try:
            reply = denied(call, forward) if self.is_dead else forward()
            if worker and call.op in WRITES and reply.status_code == 200:
                worker.has_written = True
                worker.has_stored |= any(map(call.touches, ("META", "WRITE", "PAYLOAD")))
            return reply
        finally:
            with self.changed:
                self.serving -= 1


class Worker:
    """Calls `work` in a thread, as on `host`.

    The host freezes at `freezes_at`: the name of a node's gate, or the number of a request, counted
    from the one that took the lease. With `is_slow`, each node waits for `go_on`. With
    `lingers_at`, only the node at that gate does, and meanwhile `right` fails.
    """

    _numbers = itertools.count()

    def __init__(self, host, work, *, freezes_at=None, is_slow=False, lingers_at=None):
        self.host, self.name, self.freezes_at = host, f"w{next(self._numbers)}", freezes_at
        self.gates, self.requests = [], Counter()
        self.has_written = self.has_stored = False  # anything, and more than a lease
        self.result = self.error = None
        self._since_lease, self._may_go_on = itertools.count(), threading.Event()
        self.lingers_at, self.has_left_ended = lingers_at, False
        if not (is_slow or lingers_at):
            self.go_on()
        self.then(work)

    def then(self, work):
        self.host.worker, self.result = self, None
        ids._last_v6_timestamp = None  # or LangGraph would keep ids rising from host to host
        self._thread = threading.Thread(target=Context().run, args=(self._run, work), daemon=True)
        self._thread.start()

    def _run(self, work):
        current.set(self)
        try:
            self.result = work()
        except BaseException as error:
            self.error = error

    def note_request(self, call):
        self.requests[call.op] += 1
        if self.has_written and next(self._since_lease) == self.freezes_at:
            self.host.freeze()

    def pass_gate(self, name):
        self.gates.append(name)
        if name == self.freezes_at:
            self.freezes_at = None
            self.host.freeze()
        if self.lingers_at and name == "right":
            until(lambda: self.lingers_at in self.gates)
            raise NodeError
        if self.lingers_at in (None, name):
            self._may_go_on.wait()
        self.host.wait_while_frozen()

    def go_on(self):
        self._may_go_on.set()

    @property
    def has_ended(self):
        return not self._thread.is_alive()

    def freezes(self):
        """Waits until it is frozen, with none of its requests half served. False if it ended."""
        until(lambda: self.has_ended or (self.host.is_frozen and not self.host.serving))
        self.freezes_at = None
        if self.has_ended:
            self.host.thaw()
        return not self.has_ended

    def join(self):
        self._thread.join(PATIENCE)
        assert self.has_ended, "it hangs"
        return self

    def returned(self):
        if self.join().error:
            raise self.error
        return self.result


class _LeasesOfThisHost(UserDict):
    """A process knows its own leases, and so would stop a run that another host had cancelled."""

    def __init__(self):
        self._of_no_host = WeakValueDictionary()

    @property
    def data(self):
        return worker.host.leases if (worker := current.get()) else self._of_no_host

    def values(self):
        return self.data.values()


class Fleet:
    def __init__(self, stack):
        self.elapsed, self.hosts, real, real_ns = 0, {}, time.time, time.time_ns
        for patch in (
            mock.patch.object(time, "time", lambda: real() + self._offset()),
            mock.patch.object(time, "time_ns", lambda: real_ns() + self._offset() * 10**9),
            mock.patch.object(ids, "_last_v6_timestamp", None),
            mock.patch.object(fence, "held", _LeasesOfThisHost()),
            mock.patch.object(lease, "_LONGEST_PAUSE", 0.02),
        ):
            stack.enter_context(patch)
        self.world = stack.enter_context(new_world())
        self.world.wire.limits.transaction_seconds = 0.0005
        serve = self.world.wire._serve

        def serve_for_its_host(call, *rest):
            named = call and re.search(r"host-\d+", call.headers["User-Agent"])
            if not named:
                return serve(call, *rest)
            return self.hosts[named[0]].serve(call, lambda: serve(call, *rest))

        self.world.wire._serve = serve_for_its_host

    def _offset(self):
        worker = current.get()
        return self.elapsed + (worker.host.skew - worker.host.behind if worker else 0)

    def new_host(self, skew, **options):
        name = f"host-{len(self.hosts)}"
        self.hosts[name] = Host(self.world, name, skew, options)
        return self.hosts[name]

    def pass_time(self, seconds):
        """A frozen host's clock stands still, so that it wakes up sure of its lease."""
        for host in self.hosts.values():
            host.behind += seconds * host.is_frozen
        self.elapsed += seconds

    def release_all(self):
        """After a failed check, so that no thread waits for ever."""
        for host in self.hosts.values():
            host.is_dead = True
            host.thaw()
            if host.worker:
                host.worker.go_on()
