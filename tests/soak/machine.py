"""Several savers on one table against the model, with faults on any request.

Whatever was acknowledged must read back exactly. A call that failed may have happened or not, and
the model takes whichever of the two it then finds.
"""

import itertools
import random
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint

from langgraph_dynamodb import InvalidInputError, StorageError, ThreadDeletedError
from langgraph_dynamodb.aws.client import Backoff
from langgraph_dynamodb.langgraph_internals.types import (
    TranscriptEntry,
    TranscriptRef,
    TranscriptWrite,
)
from tests.soak import chaos
from tests.soak.model import Checkpoint, Thread, renew, summarize
from tests.support.graphs import encrypted, thread
from tests.support.world import new_world

THREADS = ["a", "b", "c"]
SAVERS = [
    {"ttl_seconds": 1000},
    {"ttl_seconds": 1000, "cache_bytes": 0, "index_name": "recent"},
    {"ttl_seconds": 3000},
    {"ttl_seconds": None},
]
FAILED = object()
tally = Counter()

# Hypothesis picks the rule and the faults. The rest comes from one number, which keeps its
# examples small enough for long runs.
step = {
    "dice": st.integers(0, 2**32).map(random.Random),
    "faults": st.lists(
        st.tuples(st.sampled_from(chaos.NAMES), st.sampled_from([0, 0, 0, 1, 2, 5])), max_size=2
    ),
}


async def _four_more_tries(backoff):
    backoff.tries = getattr(backoff, "tries", 0) + 1
    return backoff.tries <= 4


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack, self.now = ExitStack(), 1_800_000_000
        self.stack.enter_context(mock.patch.object(time, "time", lambda: self.now))
        self.stack.enter_context(mock.patch.object(Backoff, "pause", _four_more_tries))
        self.world = self.stack.enter_context(new_world())
        self.world.wire.limits.transaction_seconds = 0.0005
        options = {"s3": 2500, "serde": encrypted()}
        self.savers = [self.world.saver(**options, **more) for more in SAVERS]
        self.auditor = self.world.saver(**options, cache_bytes=0)
        self.model = {name: Thread() for name in THREADS}
        self.late, self.deleted, self.ids = [], [], itertools.count()
        self.copied_from = {}
        self.catalogue = chaos.catalogue(self.late)

    def teardown(self):
        with self.stack:
            self.deliver()
            for name in THREADS:
                self.audit(name, deep=True)

    def attempt(self, faults, call):
        """The call's result, or FAILED. Only a fault may make it fail."""
        wire, held = self.world.wire, len(self.late)
        hits = []
        for name, skip in faults:
            fault, where, times = self.catalogue[name]
            hits.append((name, wire.inject(fault, where, times=times, skip=skip)))
        tally["operations"] += 1
        tally["operations with faults armed"] += bool(faults)
        try:
            return call()
        except StorageError:
            if not any(hit for _, hit in hits):
                raise
            tally["failed operations"] += 1
            # What a failed call sent lands now or never, so that the model can look at the outcome.
            for forward in self.late[held:][::2]:
                forward()
            del self.late[held:]
            return FAILED
        finally:
            wire.heal()
            wire.history.clear()
            wire.take()
            tally.update({f"fault: {name}": len(hit) for name, hit in hits})

    def visible(self, name):
        return self.model[name].visible(self.now)

    def new_id(self, dice):
        """Ids come from clocks, and some hosts' are slow or fast."""
        number = next(self.ids)
        return f"{1000 + number + dice.choice([0, 0, 0, -40, 25]):05}.{number}"

    def config(self, name, one):
        return thread(name, checkpoint_ns=one.namespace, checkpoint_id=one.id)

    def listed(self, name):
        return [summarize(found) for found in self.auditor.list(thread(name))]

    def audit(self, name, *, deep=False):
        assert self.listed(name) == [one.summary() for one in self.visible(name)]
        for one in self.visible(name)[: None if deep else 1]:
            self.check_channels(self.auditor, name, one)

    def check_channels(self, saver, name, one):
        config, ref = self.config(name, one), TranscriptRef(one.transcript_id, len(one.entries))
        assert saver.get_transcript(config=config, ref=ref).entries == one.entries
        if "log" not in one.values:
            found = saver.get_delta_channel_history(config=config, channels=["log"])
            assert found["log"] == one.history

    def settle(self, name, result, wanted, is_deliberate=False):
        """Makes `wanted` the model's if the call was acknowledged, or is found to have landed."""
        if result is FAILED:
            found = self.auditor.get_tuple(self.config(name, wanted))
            if found is None or summarize(found) != wanted.summary():
                return
        self.model[name].store(wanted, self.now, is_deliberate)

    def pick(self, dice):
        """A saver, a thread, and mostly its latest checkpoint, which the saver has read."""
        number, name = dice.randrange(len(SAVERS)), dice.choice(THREADS[: dice.randint(1, 3)])
        choices = self.visible(name)
        one = dice.choice(choices[: dice.choice([1, 1, 100])]) if choices else None
        config = self.config(name, one) if one else thread(name)
        found = self.attempt([], lambda: self.savers[number].get_tuple(config))
        assert (found and summarize(found)) == (one and one.summary())
        return self.savers[number], SAVERS[number]["ttl_seconds"], name, one

    def store(self, saver, name, one, chat, source="loop"):
        checkpoint, versions = empty_checkpoint(), dict.fromkeys([*one.values, "log", "chat"], 1)
        checkpoint.update(
            id=one.id, channel_values=one.values | {"chat": chat}, channel_versions=versions
        )
        metadata = {"run_id": one.run, "source": source}
        metadata["counters_since_delta_snapshot"] = {"log": (1, 1)}
        config = thread(name, checkpoint_ns=one.namespace, checkpoint_id=one.parent)
        return saver.put(config, checkpoint, metadata, versions)

    @rule(**step)
    def put(self, dice, faults):
        saver, ttl, name, parent = self.pick(dice)
        number, source = self.new_id(dice), dice.choice(["loop", "loop", "fork"])
        if parent is None or dice.random() < 0.1:
            namespace, values = dice.choice(["", "", "sub:1"]), {"big": dice.randbytes(5000)}
            parent = Checkpoint(namespace, None, None, values, "", {"writes": []}, number, [])
        added = [
            TranscriptEntry(len(parent.entries) + n, f"{number}.{n}", dice.randbytes(40))
            for n in range(1, dice.randint(1, 3))
        ]
        values = {"big": parent.values["big"] + dice.randbytes(dice.choice([0, 30, 3000]))}
        one = Checkpoint(
            namespace=parent.namespace,
            id=number,
            parent=parent.id,
            values=values | ({"log": [number]} if dice.random() < 0.15 else {}),
            run=f"run {dice.randrange(4)}",
            history=parent.childs_history,
            transcript_id=parent.transcript_id,
            entries=parent.entries + added,
            visible_until=ttl and self.now + ttl,
        )
        if dice.random() < 0.3:  # its writes come first
            pairs = [("log", dice.randbytes(20))]
            saver.put_writes(self.config(name, one), pairs, "early")
            one = one.with_writes("early", pairs)

        def append_or_fork():
            base = len(parent.entries)
            chat = TranscriptWrite(one.transcript_id, base, len(one.entries), added)
            try:
                return self.store(saver, name, one, chat, source)
            except TranscriptConflictError:
                fork = {"parent_transcript_id": one.transcript_id, "fork_seq": base}
                one.transcript_id = number
                chat = chat._replace(transcript_id=number, **fork)
                return self.store(saver, name, one, chat, source)

        parent.has_child = True
        self.settle(name, self.attempt(faults, append_or_fork), one, source == "fork")

    put_again = rule(**step)(lambda self, dice, faults: self.put(dice, faults))
    put_once_more = rule(**step)(lambda self, dice, faults: self.put(dice, faults))

    @rule(**step)
    def replace_a_checkpoint(self, dice, faults):
        saver, ttl, name, old = self.pick(dice)
        if old and old.parent in [None, *(one.id for one in self.visible(name))]:
            values = old.values | {"big": dice.randbytes(5000)}
            one = replace(old, values=values, visible_until=ttl and self.now + ttl)
            ref = TranscriptRef(one.transcript_id, len(one.entries))
            self.settle(name, self.attempt(faults, lambda: self.store(saver, name, one, ref)), one)

    @rule(**step)
    def put_writes(self, dice, faults):
        saver, ttl, name, one = self.pick(dice)
        if one:
            channels = ["other", "__interrupt__", *([] if one.has_child else ["log"] * 3)]
            pairs = [(dice.choice(channels), dice.randbytes(dice.choice([9, 3000]))) for _ in "12"]
            task, config = dice.choice("xyz"), self.config(name, one)
            result = self.attempt(faults, lambda: saver.put_writes(config, pairs, task))
            if "__interrupt__" in dict(pairs):
                renew(one, self.visible(name), ttl, self.now)
                if result is FAILED:  # no read tells whether it was renewed
                    result = saver.put_writes(config, pairs, task)
            self.settle(name, result, one.with_writes(task, pairs))

    @rule(**step)
    def read(self, dice, faults):
        saver, _, name, one = self.pick(dice)
        expected = [one.summary() for one in self.visible(name)]

        latest = self.attempt(faults, lambda: saver.get_tuple(thread(name)))
        if latest is not FAILED:
            assert (latest and summarize(latest)) == next((s for s in expected if not s[0]), None)
        listed = self.attempt(faults, lambda: list(map(summarize, saver.list(thread(name)))))
        assert listed is FAILED or listed == expected
        if one:
            self.attempt(faults, lambda: self.check_channels(saver, name, one))

    @rule(**step)
    def list_across_threads(self, dice, faults):
        run = f"run {dice.randrange(4)}"
        ones = [(name, one) for name in THREADS for one in self.visible(name) if one.run == run]
        listing = dice.choice(self.savers).list(None, filter={"run_id": run})
        found = self.attempt(faults, lambda: list(listing))
        if found is not FAILED:
            named = [(one.config["configurable"]["thread_id"], summarize(one)) for one in found]
            assert len(named) == len(ones)
            assert all((name, one.summary()) in named for name, one in ones)

    def remove(self, faults, call, doomed, *, is_rollback):
        """Only a rollback that succeeded takes all of the doomed. Tells whether it succeeded."""
        failed = self.attempt(faults, call) is FAILED
        for name in {name for name, _ in doomed}:
            model, ids = self.model[name], {i for n, i in doomed if n == name}
            if failed or not is_rollback:
                ids = {i for i in ids if not self.is_stored(name, model.checkpoints[i])}
            for namespace in [space for space, head in model.heads.items() if head in ids]:
                expected = model.head_after_removing(namespace, ids, self.now)
                found = self.auditor.get_tuple(thread(name, checkpoint_ns=namespace))
                model.heads[namespace] = found and found.checkpoint["id"]
                assert expected is None or expected.id == model.heads[namespace]
            if is_rollback and not failed:
                model.roll_back(ids)
            for checkpoint_id in ids:
                del model.checkpoints[checkpoint_id]
            self.audit(name)
        return not failed

    def is_stored(self, name, one):
        return self.auditor.get_tuple(self.config(name, one)) is not None

    def unexpired(self, name):
        """Also those that are left out of listings because their namespace's head has expired."""
        return [one for one in self.model[name].checkpoints.values() if one.is_visible(self.now)]

    @rule(**step)
    def prune(self, dice, faults):
        name, keep, saver = dice.choice(THREADS), dice.randint(1, 4), dice.choice(self.savers)
        model = self.model[name]
        kept = {one for space in model.heads for one in model.most_recent(space, keep, self.now)}
        doomed = [(name, one.id) for one in self.unexpired(name) if one.id not in kept]
        before = Counter(one.namespace for one in self.visible(name))
        prune = partial(saver.prune, [name], keep_last=keep)
        if self.remove(faults, prune, doomed, is_rollback=False):
            after = Counter(one.namespace for one in self.unexpired(name))
            assert after == {space: min(count, keep) for space, count in before.items()}

    @rule(**step)
    def delete_a_run(self, dice, faults):
        # Through the index, only runs of the last minutes are looked for in every thread.
        run, saver = f"run {dice.randrange(8)}", dice.choice([self.savers[0], *self.savers[2:]])
        doomed = [(n, one.id) for n in THREADS for one in self.unexpired(n) if one.run == run]
        self.remove(faults, lambda: saver.delete_for_runs([run]), doomed, is_rollback=True)

    @rule(**step)
    def copy(self, dice, faults):
        saver, ttl, source, _ = self.pick(dice)
        target, originals = dice.choice([n for n in THREADS if n != source]), self.visible(source)
        if not originals or self.visible(target):
            return
        self.deliver()  # a late write to the target's former self would show, as attempted
        if self.attempt(faults, lambda: saver.copy_thread(source, target)) is FAILED:
            assert self.listed(target) in ([], [one.summary() for one in originals])
            self.deliver()
            if dice.random() < 0.3:
                self.auditor.delete_thread(target)
            saver.copy_thread(source, target)
        copies = {o.id: replace(o, visible_until=ttl and self.now + ttl) for o in originals}
        self.model[target] = Thread(copies, dict(self.model[source].heads))
        self.deleted = [entry for entry in self.deleted if entry[1] != target]
        self.audit(target)
        self.copied_from[target] = source
        # If the source is itself a copy of the target, this may repeat that copy, and do nothing.
        repeats = self.copied_from.get(source) == target
        with suppress(InvalidInputError) if repeats else pytest.raises(InvalidInputError):
            saver.copy_thread(target, source)
        self.audit(source)

    @rule(**step)
    def delete(self, dice, faults):
        bystander, _, name, one = self.pick(dice)
        if dice.random() < 0.5:
            return
        saver = dice.choice(self.savers)
        if self.attempt(faults, lambda: saver.delete_thread(name)) is FAILED:
            assert self.listed(name) in ([], [one.summary() for one in self.visible(name)])
            saver.delete_thread(name)
        self.model[name] = Thread()
        self.deleted += [(bystander, name, one)] if one else []
        self.audit(name)

    @rule(**step)
    def continue_a_deleted_run(self, dice, faults):
        if self.deleted:
            saver, name, parent = self.deleted.pop()
            one = replace(parent, id=self.new_id(dice), parent=parent.id)
            ref = TranscriptRef(one.transcript_id, len(one.entries))

            def refused():
                with pytest.raises(ThreadDeletedError):
                    self.store(saver, name, one, ref)

            self.attempt(faults, refused)
            self.audit(name)

    @rule(seconds=st.sampled_from([1, 150, 400, 900]), sweep=st.booleans())
    def pass_time(self, seconds, sweep):
        self.now += seconds
        if sweep:
            self.world.sweep_rows()

    @rule()
    def deliver(self):
        while self.late:
            self.late.pop()()


def run(examples, steps, from_seed):
    options = settings(
        max_examples=examples,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(from_seed)(lambda: Machine()), settings=options)
