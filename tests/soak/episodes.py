"""Runs that overlap, are cancelled, are dropped, freeze and die, against the model in `turns`.

A seed makes the choices. The order in which a run's parallel tasks and requests go is still the
scheduler's, so a seed that failed may need a few tries to fail again.
"""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

from langgraph_dynamodb import RunCancelledError, StorageError, ThreadBusyError, ThreadChangedError
from langgraph_dynamodb.admin.api import Admin
from langgraph_dynamodb.aws.client import Backoff
from tests.soak import chaos, machine
from tests.soak.fleet import Fleet, NodeError, Worker, until
from tests.soak.turns import GATES, Job, View, begins_with, graph, lines_of, result_of
from tests.soak.worker import recover
from tests.support.graphs import KINDS, thread
from tests.support.wire import WRITES

SKEWS = [0, -4, 4, -2, 3]  # seconds: enough to reorder ids, and too little to take a live lease
PAST_A_LEASE = 45
STATUS_AFTER = {
    "cancelled": "stopped",
    "dropped": "stopped",
    "frozen": "stalled",
    "dead": "stalled",
    "cut off": "error",  # by faults that outlast its retries
    "failed": "error",  # in a node
}
FATES = list(STATUS_AFTER)
LASTING_FAULTS = ["lost replies", "all applied late", "outage"]
PASSING_FAULTS = [name for name in chaos.NAMES if name not in LASTING_FAULTS and "S3" not in name]


@dataclass
class Conversation:
    kind: str  # of its channels, and also its thread's id
    view: View = field(default_factory=View)
    status: str | None = None
    stalls: int = 0


@dataclass
class Loser:
    """A run that has lost its lease, and may not know it yet."""

    worker: Worker
    job: Job
    fate: str
    stream: object = None


class Episodes:
    def __init__(self, stack, dice):
        self.fleet, self.dice, self.tally, self.story = Fleet(stack), dice, Counter(), []
        self.wire, self.auditor = self.fleet.world.wire, self.fleet.world.saver(cache_bytes=0)
        self.hosts = [self.fleet.new_host(skew) for skew in SKEWS]
        self.impatient = self.fleet.new_host(1, on_conflict="raise")
        self.conversations = [Conversation(kind) for kind in KINDS]
        self.texts, self.late, self.hits, self.taken = itertools.count(), [], [], []
        self.deaths = Counter()  # by checkpoint, with those that an open question hides
        self.catalogue = chaos.catalogue(self.late)
        stack.callback(self.fleet.release_all)

    def play(self, episode):
        one = self.dice.choice(self.conversations)
        self.story.append(f"On {one.kind}, which is {one.status}:")
        episode(one)
        self.deliver()
        self.expect_no_change(one)
        self.tally.update(f"fault: {name}" for name, hit in self.hits for _ in hit)
        self.tally["episodes"] += 1
        self.wire.heal()
        for record in (self.hits, self.taken, self.wire.calls, self.wire.history):
            record.clear()

    # Starting runs.

    def free_host(self):
        host = self.dice.choice([host for host in self.hosts if host not in self.taken])
        self.taken.append(host)
        return host

    def disturb(self, host, name):
        fault, where, times = self.catalogue[name]
        skip = self.dice.randrange(12)
        hit = self.wire.inject(fault, lambda c: host.sent(c) and where(c), times=times, skip=skip)
        self.hits.append((name, hit))
        self.story.append(f"  {host.name} meets {name} after {skip}")

    def deliver(self):
        while self.late:
            self.late.pop()()

    def message(self, endings=("", "", "?", "??")):
        text = f"m{next(self.texts)}{self.dice.choice(endings)}"
        return Job(text, durability=self.dice.choice(["sync", "async", "exit"]))

    def next_job(self, one):
        job = self.message()
        if one.view.unfinished and self.dice.random() < 0.75:
            return replace(job, text=None, answers=one.view.question)
        return job

    def start(self, one, job, host=None, **steering):
        if host is None:
            host = self.free_host()
            if self.dice.random() < 0.4:
                self.disturb(host, self.dice.choice(PASSING_FAULTS))
        app = graph(host.saver, one.kind)
        is_async = self.dice.random() < 0.4 or "lingers_at" in steering

        def work():
            call = app.ainvoke if is_async else app.invoke
            result = call(job.input(), thread(one.kind), durability=job.durability)
            if not is_async:
                return result
            with closing(asyncio.new_event_loop()) as loop:  # `asyncio.run` would wait for nodes
                return loop.run_until_complete(result)

        worker = Worker(host, work, **steering)
        self.story.append(f"  {worker.name} on {host.name}: {job}, {is_async=}, {steering}")
        self.tally["runs"] += 1
        return worker

    def some_point(self):
        return self.dice.choice([self.dice.choice(GATES), self.dice.randrange(16)])

    # Checking threads.

    def look(self, one, *, is_steady=True):
        summary = self.auditor.get_thread(one.kind)
        view = View.of(self.auditor, one.kind, one.kind)
        if is_steady and summary and summary.status != "busy":
            asked = [question.value for question in summary.interrupts]
            assert asked == [view.question] * bool(view.question), (summary, view)
        return Conversation(one.kind, view, summary and summary.status, summary and summary.stalls)

    def accept(self, one, now):
        one.view, one.status, one.stalls = now.view, now.status, now.stalls

    def expect_no_change(self, one):
        now = self.look(one)
        assert (now.view, now.status) == (one.view, one.status), (now, one)

    def expect_result(self, before, job, worker, result, *, adopts=False):
        """`adopts` allows for late writes that came while the worker was still taking over."""
        lines, (expected, question) = lines_of(result), before.after(job)
        asked = [one.value for one in result.get("__interrupt__", [])]
        assert ([line[:2] for line in lines], asked) == (expected, [question] * bool(question)), (
            lines, asked, before,
        )  # fmt: skip
        assert begins_with(lines, before.committed), (lines, before)
        if not adopts:
            # A user's line may have been stored as the input, which no view shows.
            added = [x for x in lines if x not in before.lines and x.node != "user"]
            assert all(line.author == worker.name for line in added), (lines, before)
        if not job.text:  # no finished task ran again
            done = {line.node for line in before.lines if line.text == before.unfinished}
            assert not done.intersection(worker.gates), (worker.gates, before)
        assert len(worker.gates) == len(set(worker.gates)), worker.gates
        self.tally["turns that returned"] += 1
        self.tally["questions answered"] += bool(job.answers)

    def expect_stored(self, one, result, authors, *, adopts=False):
        """The thread is as the last run returned it, and its subgraph remembers each new turn."""
        before, now = one.view, self.look(one)
        memory = now.view.memory
        assert now.view.lines == lines_of(result), (now, lines_of(result))
        assert now.status == ("interrupted" if "__interrupt__" in result else "idle"), now
        whole = max(
            (n + 1 for n, x in enumerate(before.memory[:-1]) if x.node == "reflect"), default=0
        )
        assert begins_with(memory, before.memory[:whole]), (memory, before)
        if not adopts:
            added = [x for x in memory if x not in before.memory and x.node != "user"]
            assert all(line.author in authors for line in added), (memory, before)
        begun = [x for x in now.view.lines if x.node == "user" and x.author in authors]
        turns = [(x.text, node, x.author) for x in begun for node in ("user", "note", "reflect")]
        assert memory[len(memory) - len(turns) :] == turns, (memory, before)
        self.accept(one, now)

    def expect_return(self, one, job, worker, **options):
        self.expect_result(one.view, job, worker, worker.returned(), **options)
        self.expect_stored(one, worker.result, [worker.name], **options)

    def expect_refusal(self, worker, kind, *, took_over=False):
        """A takeover writes the rows of finished tasks again, as they are."""
        assert type(worker.join().error) is kind, (worker.error, worker.result)
        assert not worker.gates
        assert took_over or not worker.has_stored
        self.tally["refusals"] += 1

    # Runs that overlap.

    def overlap(self, one):
        """Others come while a run is in a node, which may take longer than a lease lasts."""
        holder = self.start(one, job := self.next_job(one), is_slow=True)
        until(lambda: holder.gates or holder.has_ended)
        if holder.has_ended:  # all of its tasks had finished
            return self.expect_return(one, job, holder)
        for _ in range(self.dice.choice([0, 0, 3])):
            self.fleet.pass_time(11)
            until(partial(self.has_renewed, holder))
        self.expect_refusal(self.start(one, self.message(), self.impatient), ThreadChangedError)
        app, edit = graph(self.impatient.saver, one.kind), (thread(one.kind), {}, "close")
        self.expect_refusal(
            Worker(self.impatient, lambda: app.update_state(*edit)), ThreadBusyError
        )
        jobs = (
            [job] if job.answers else [self.message([""]) for _ in range(self.dice.randint(1, 2))]
        )
        waiters = {self.start(one, other, self.free_host()): other for other in jobs}
        until(lambda: all(w.requests["GetItem"] > 1 or w.has_ended for w in waiters))
        assert not any(w.gates or w.has_written or w.has_ended for w in waiters)
        holder.go_on()
        self.expect_result(one.view, job, holder, result := holder.returned())
        for waiter in sorted(waiters, key=lambda w: len(lines_of(w.join().result or {}))):
            if "__interrupt__" in result:  # a question that the waiter never saw
                self.expect_refusal(waiter, ThreadChangedError)
            elif job.answers:  # a second click, which finds nothing left to do
                assert (lines_of(waiter.returned()), waiter.gates) == (lines_of(result), [])
            else:
                before, result = View(lines_of(result), lines_of(result)), waiter.returned()
                self.expect_result(before, waiters[waiter], waiter, result)
        self.tally["runs that waited"] += len(waiters)
        self.tally["second clicks"] += bool(job.answers)
        return self.expect_stored(one, result, [w.name for w in (holder, *waiters)])

    def crowd(self, one):
        """Four hosts send a message at the same moment, or answer the turn's last question."""
        question = one.view.question
        is_last = question and not question.endswith("??|right")
        jobs = [self.message([""]) for _ in range(4)]
        jobs = [replace(job, text=None, answers=question) for job in jobs] if is_last else jobs
        workers, before = {self.start(one, job): job for job in jobs}, one.view
        for worker in sorted(workers, key=lambda w: (len(lines_of(w.returned())), not w.gates)):
            job = workers[worker] if before is one.view or not is_last else Job()
            self.expect_result(before, job, worker, result := worker.result)
            before = View(lines_of(result), lines_of(result))
        self.tally["second clicks"] += 3 * bool(is_last)
        self.expect_stored(one, result, [worker.name for worker in workers])

    def cut_in(self, one):
        """A run is cancelled as it goes at full speed, and a new message follows at once."""
        job, host = self.next_job(one), self.free_host()
        worker = self.start(one, job, host, freezes_at=self.some_point())
        worker.freezes()
        host.thaw()
        cancel = partial(self.impatient.saver.cancel, one.kind)
        self.tally["runs that were cancelled"] += Worker(self.impatient, cancel).returned()
        view = self.look(one, is_steady=False).view
        assert begins_with(view.committed, one.view.committed), (view, one)
        successor = self.start(one, other := self.message())
        self.expect_result(view, other, successor, successor.returned())
        self.expect_end(Loser(worker.join(), job, "cancelled"), lines_of(successor.result))
        self.expect_stored(one, successor.result, [successor.name], adopts=True)

    def wait_for_a_loser(self, one):
        """A run is waiting already when the holder is cancelled, or its lease lapses."""
        job, fate = self.next_job(one), self.dice.choice(["cancelled", "frozen", "dead"])
        holder = self.start(one, job, self.free_host(), freezes_at=self.some_point())
        if not self.freezes_with_lease(one, holder):
            return self.expect_return(one, job, holder)
        self.accept(one, self.look(one))
        assert one.status in ("busy", None), one
        waiter = self.start(one, other := job if job.answers else self.message(), self.free_host())
        until(lambda: waiter.requests["GetItem"] > 1 or waiter.has_ended)
        self.take_lease_away(one, fate)
        self.deaths[one.view.checkpoint] += fate != "cancelled"
        self.tally.update(["runs that waited", f"runs that were {fate}"])
        is_answered = job.answers and one.view.question != job.answers
        if waiter.join().error and (is_answered or one.view.question):
            # By its own clock, the waiter may have begun before that question was asked.
            self.expect_refusal(waiter, ThreadChangedError, took_over=True)
            view = one.view
            self.accept(one, self.look(one))
            assert one.view == view, (one, view)
        else:
            self.expect_return(one, Job() if is_answered else other, waiter)
        return self.wake(one, [Loser(holder, job, fate)])

    def has_renewed(self, holder):
        (held,) = holder.host.leases.values()
        return held.until / 1000 > time.time() + holder.host.skew + 20

    # Runs that lose their lease, and the run that comes after them.

    def succession(self, one, last_fate):
        losers = []
        for fate in [*self.dice.sample(FATES, self.dice.randrange(2)), last_fate]:
            job = self.message() if fate == "failed" else self.next_job(one)
            self.story.append(f"  the next is {fate}, on a thread that is {one.status}")
            if loser := self.lose(one, job, fate):
                self.tally[f"runs that were {fate}"] += 1
                if not losers and fate in ("dropped", "frozen") and self.dice.random() < 0.25:
                    self.go_on_alone(one, loser)
                else:
                    self.expect_part(one, loser)
                    losers.append(loser)
        point = self.dice.choice([None, self.some_point(), self.some_point()])
        if one.status == "stalled" and self.dice.random() < 0.7:
            self.recover(one, losers, point)
        else:
            worker = self.start(one, job := self.next_job(one), freezes_at=point)
            self.expect_return(
                one, job, worker, adopts=self.wake_during(one, worker, losers, point)
            )
        self.wake(one, losers)

    def lose(self, one, job, fate):
        """None if the run ended before its fate could meet it."""
        if fate == "dropped":
            return self.drop(one, job)
        if fate == "failed":  # `ainvoke` raises, and cannot stop the thread of its other node
            worker = self.start(one, job, self.free_host(), lingers_at=self.dice.choice(GATES[:3]))
            assert type(worker.join().error) is NodeError, worker.error
            worker.host.freeze()
            until(lambda: not worker.host.serving)
            return Loser(worker, job, fate)
        if fate == "cut off":
            self.disturb(host := self.free_host(), self.dice.choice(LASTING_FAULTS))
            worker = self.start(one, job, host).join()
            self.wire.heal()
            host.freeze()
            self.fleet.pass_time(PAST_A_LEASE)
            if isinstance(worker.error, StorageError):
                return Loser(worker, job, fate)
            host.thaw()
            host.behind = 0
            return self.expect_return(one, job, worker)
        worker = self.start(one, job, self.free_host(), freezes_at=self.some_point())
        if not self.freezes_with_lease(one, worker):
            return self.expect_return(one, job, worker)
        self.take_lease_away(one, fate)
        return Loser(worker, job, fate)

    def freezes_with_lease(self, one, worker):
        """A run whose last put has given the lease back has nothing to lose, and is let go on."""
        if worker.freezes() and self.look(one).status != "idle":
            return True
        worker.host.thaw()
        return False

    def take_lease_away(self, one, fate):
        if fate == "cancelled":
            cancel = partial(self.impatient.saver.cancel, one.kind)
            assert Worker(self.impatient, cancel).returned()
        else:
            self.fleet.pass_time(PAST_A_LEASE)

    def drop(self, one, job):
        """Reads the start of a stream. Its host lives on, and must let the thread go by itself."""
        host, count, streams = self.free_host(), self.dice.randint(1, 3), []

        def read_some():
            app, options = graph(host.saver, one.kind), {"durability": job.durability}
            streams.append(
                app.stream(job.input(), thread(one.kind), stream_mode="values", **options)
            )
            return list(itertools.islice(streams[0], count))

        def is_let_go():
            self.fleet.pass_time(2)
            return not any(held.until for held in host.leases.values())

        worker = Worker(host, read_some)
        self.story.append(f"  {worker.name} on {host.name}: {job}, read {count} times")
        self.tally["runs"] += 1
        if len(chunks := worker.returned()) < count:
            worker.result = result_of(chunks)
            return self.expect_return(one, job, worker)
        until(is_let_go)
        host.freeze()
        until(lambda: not host.serving)
        return Loser(worker, job, "dropped", itertools.chain(chunks, streams[0]))

    def expect_part(self, one, loser):
        """The thread has some of the run's work and has lost nothing, and its status says so."""
        before, now, job = one.view, self.look(one), loser.job
        view, whole = now.view, before.after(job)[0]
        assert begins_with(view.committed, before.committed), (view, before)
        assert all(line[:2] in whole or line in before.lines for line in view.lines), (view, before)
        at_work, has_stayed = [STATUS_AFTER[loser.fate]], view.checkpoint == before.checkpoint
        self.deaths[view.checkpoint] += loser.fate in ("frozen", "dead", "cut off")
        stores_only_its_end = job.durability == "exit" and not job.answers
        if view.question or not view.unfinished:
            allowed = ["interrupted" if view.question else view.checkpoint and "idle"]
        elif loser.fate == "cut off":
            allowed = [*at_work, "stalled", one.status]
        elif (view == before and job.text) or (has_stayed and stores_only_its_end):
            allowed = at_work if one.status == "stalled" else [one.status]
        else:
            allowed = at_work
        assert now.status in allowed, (allowed, now, one)
        assert bool(now.stalls) == (now.status == "stalled"), now
        if now.status == "stalled" and loser.fate != "cut off":
            most = 1 + (one.stalls or 0) * has_stayed
            if has_stayed and one.status == "interrupted":  # a status that shows no stalls
                assert now.stalls <= self.deaths[view.checkpoint], (now, one)
            else:
                assert now.stalls in (most, 1 if loser.worker.has_stored else most), (now, one)
        self.accept(one, now)

    def finish(self, loser):
        """Lets the run go on to its end, and returns its worker."""
        worker, host = loser.worker, loser.worker.host
        host.is_dead = loser.fate == "dead"
        host.behind *= self.dice.randrange(2)  # whether it sees at once that time has passed
        host.thaw()
        if worker.lingers_at:
            worker.go_on()
            until(lambda: worker.has_left_ended)
        if loser.stream:
            worker.then(lambda: result_of(loser.stream))
        worker.join()
        host.behind = 0
        if host.is_dead:
            self.hosts[self.hosts.index(host)] = self.fleet.new_host(host.skew)
        return worker

    def go_on_alone(self, one, loser):
        """Nobody took the thread meanwhile, so the run has lost nothing."""
        self.story.append(f"  {loser.worker.name} goes on")
        self.expect_return(one, loser.job, self.finish(loser))
        self.tally["runs that went on after their lease had lapsed"] += 1

    def wake(self, one, losers, *, may_change=False):
        """Each sends what it still has to, which must change nothing that anyone reads."""
        if not losers:
            return
        before = self.look(one)
        while losers:
            loser = losers.pop(self.dice.randrange(len(losers)))
            self.story.append(f"  {loser.worker.name} wakes")
            sent = len(self.wire.calls)
            worker = self.finish(loser)
            self.tally["late writes"] += loser.fate != "dead" and sum(
                call.op in WRITES and worker.host.sent(call) for call in self.wire.calls[sent:]
            )
            self.expect_end(loser, before.view.lines)
        if not any(host.is_frozen for host in self.hosts):
            self.deliver()
        now = self.look(one)
        assert may_change or (now.view, now.status) == (before.view, before.status), (now, before)

    def expect_end(self, loser, stored):
        """It was told that it had lost the thread, unless it had stored everything by then."""
        worker = loser.worker
        if worker.error is None:
            lines, has_asked = lines_of(worker.result), "__interrupt__" in worker.result
            kept = [line for line in lines if line.node == "user" or not has_asked]
            assert [line for line in stored if line in kept] == kept, (lines, stored)
        elif loser.fate in ("cancelled", "dropped", "frozen"):
            if not isinstance(worker.error, ThreadChangedError):
                raise worker.error
            self.tally["runs told of a cancel"] += type(worker.error) is RunCancelledError

    def wake_during(self, one, successor, losers, point):
        """Tells whether they woke at one of its requests, and so maybe before it had taken over."""
        if not successor.freezes():
            return False
        is_early = isinstance(point, int) and not successor.gates
        self.wake(one, losers, may_change=is_early)
        successor.host.thaw()
        return is_early

    def recover(self, one, losers, point):
        """Two workers run the recovery loop at once."""
        job, workers = replace(self.message(), text=None), []
        for host in (self.free_host(), self.free_host()):
            work = partial(recover, host.saver, graph(host.saver, one.kind), job.durability)
            workers.append(Worker(host, work, freezes_at=point if isinstance(point, str) else None))
        self.story.append(f"  {[w.name for w in workers]} recover it: {job}, {point}")
        for worker in workers:
            self.wake_during(one, worker, losers, None)
        ((winner, result),) = [(w, result) for w in workers for result in w.returned()]
        assert not any(worker.gates for worker in workers if worker is not winner)
        self.expect_result(one.view, job, winner, result)
        self.expect_stored(one, result, [winner.name])
        self.tally.update(["runs", "stalled threads recovered"])


def run(episodes, from_seed):
    """Returns a tally of what happened."""
    with ExitStack() as stack:
        play = Episodes(stack, random.Random(from_seed))

        async def pause(backoff):
            """On a busy machine, one transaction could outlast every try that has no pause."""
            under_way = play.wire.limits.transactions()
            while under_way & play.wire.limits.transactions():
                await asyncio.sleep(0.001)
            return await machine._four_more_tries(backoff)

        stack.enter_context(mock.patch.object(Backoff, "pause", pause))
        try:
            kinds = [play.overlap, play.crowd, play.cut_in, play.wait_for_a_loser]
            kinds += [partial(play.succession, last_fate=fate) for fate in FATES]
            for episode in itertools.islice(itertools.cycle(kinds), episodes):
                play.play(episode)
            for one in play.conversations:
                assert Admin(play.auditor).verify_thread(one.kind).faults == []
        except BaseException as error:
            error.add_note("\n".join([f"Seed {from_seed} ended with:", *play.story[-25:]]))
            raise
        return play.tally
