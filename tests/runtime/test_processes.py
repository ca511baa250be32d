"""What real programs do to a library: exit handlers, gevent, forks, Ctrl-C and cancellation."""

import asyncio
import gc
import os
import sys
import threading
import warnings

import pytest
from langchain_core.messages import HumanMessage
from langgraph_checkpoint_aws import DeferredCheckpointSaver

from langgraph_dynamodb import ThreadBusyError, ThreadChangedError, ThreadDeletedError
from langgraph_dynamodb.runtime import loop
from tests.support.graphs import chat, dialogue, put, said, say, thread, values
from tests.support.programs import finishes_quietly, program
from tests.support.world import ELSEWHERE, new_world


def stored(world):
    threads = {found.thread_id for found in world.saver().list_threads()}
    return threads, {item.key for item in world.store().search(())}


def test_calls_work_in_an_exit_handler_and_in_a_thread_that_outlives_the_main_one(world, saver):
    body = """
        def save(name):
            with saver.lease(name):
                put(name)
            store.put(("notes",), name, dict())
        def outlive():
            threading.main_thread().join()
            save("outlived")
        atexit.register(lambda: (save("at exit"), saver.close(), store.close()))
        threading.Thread(target=outlive).start()
    """
    finishes_quietly(program(world, body))
    assert stored(world) == ({"outlived", "at exit"},) * 2


@pytest.mark.one_transport
def test_a_new_process_loads_no_code_for_maintenance_until_it_is_used(world, saver):
    body = """
        def loaded():
            parts = "admin", "archive.backup", "cache", "migration.migrate", "store.bulk.backup"
            return [part for part in parts if f"langgraph_dynamodb.{part}" in sys.modules]
        saver.get_tuple(put("a"))
        store.put(("notes",), "a", dict())
        assert loaded() == [], loaded()
        saver.setup()
        from langgraph_dynamodb import *
        assert loaded() == ["admin", "cache"] and DynamoDBCache, loaded()
    """
    finishes_quietly(program(world, body))


@pytest.mark.one_transport
def test_a_saver_and_a_store_with_no_session_load_the_sdks_models_once(world, saver):
    body = """
        opened = []
        sys.addaudithook(lambda event, given: event == "open" and opened.append(str(given[0])))
        where = dict(table_name=saver.table_name, endpoint_url=options["endpoint_url"])
        DynamoDBSaver(**where).get_tuple(dict(configurable=dict(thread_id="t")))
        DynamoDBStore(**where).get(("notes",), "a")
        assert sum("dynamodb" in name and "service-2.json" in name for name in opened) == 1, opened
    """
    finishes_quietly(program(world, body))


def test_under_gevent_the_application_can_run_its_own_loop(world, saver):
    body = """
        import gevent
        gevent.joinall([gevent.spawn(put, name) for name in "abc"], raise_error=True)
        store.put(("notes",), "sync", dict())
        assert asyncio._get_running_loop() is None
        async def main(name):
            own = asyncio.get_running_loop()
            await store.aput(("notes",), "async", dict())
            assert [found async for found in saver.alist(None)] and put(name)
            assert asyncio.get_running_loop() is own
        asyncio.run(main("d"))
        asyncio.run(main("e"))
    """
    finishes_quietly(program(world, body, first="from gevent import monkey; monkey.patch_all()"))
    assert stored(world) == ({*"abcde"}, {"sync", "async"})


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_inside_a_lease_leaves_the_block_and_the_parent_keeps_it(world, saver):
    body = """
        from langgraph_dynamodb import ThreadBusyError
        with saver.lease("t"):
            if (child := os.fork()) == 0:
                put("t")
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
            try:
                with DynamoDBSaver(saver.table_name, **options).lease("t"):
                    print("The child released the lease.")
            except ThreadBusyError:
                pass
    """
    finishes_quietly(program(world, body))
    assert saver.get_thread("t").status == "idle"


@pytest.mark.skipif(ELSEWHERE, reason="needs two emulators")
def test_a_lease_fences_its_own_table_and_not_one_of_that_name_elsewhere(world, saver, clock):
    with new_world(world.transport) as elsewhere, saver.lease("t"):
        namesake = elsewhere.saver(world.table)
        assert values(namesake, put(namesake, thread(), {"n": 1})) == {"n": 1}
        world.delete_row(*world.rows("HEAD"))
        with pytest.raises(ThreadBusyError):
            put(world.saver(), thread())


class CtrlC:
    """Raises `KeyboardInterrupt` in this thread, at the `count`th place where Python could."""

    def __init__(self, count):
        self.left = count

    def __enter__(self):
        sys.setprofile(self.on_event)
        return self

    def on_event(self, frame, event, _):
        # Python looks for signals when a function begins, and after a call of a built-in one.
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            self.left -= 1
            if self.left < 0:
                raise KeyboardInterrupt  # which also ends the profiling

    def __exit__(self, kind, *_):
        sys.setprofile(None)
        return kind is KeyboardInterrupt


@pytest.mark.one_transport
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_wherever_ctrl_c_falls_no_task_and_no_lease_outlives_close(world, saver):
    async def background_tasks():
        return asyncio.all_tasks() - {asyncio.current_task()}

    before = loop.wait(background_tasks())
    for count in range(1000):
        with CtrlC(count) as interruption, saver.lease("t"):
            pass
        saver.close()
        assert loop.wait(background_tasks()) <= before, count
        assert world.rows("HEAD") == [], count
        if interruption.left >= 0:
            break
    assert 50 < count < 999


@pytest.mark.one_transport
async def test_a_call_that_is_cancelled_at_any_moment_warns_of_nothing(world, saver):
    store = world.store()
    say(chat(saver), "a")

    async def cancel_soon(call, seconds):
        task = asyncio.ensure_future(call)
        await asyncio.sleep(0)
        threading.Event().wait(seconds)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        for seconds in [0, 0, 0.0001, 0.0003, 0.001, 0.003] * 5:
            await cancel_soon(saver.aget_tuple(thread()), seconds)
            await cancel_soon(anext(world.saver().alist(thread())), seconds)
            await cancel_soon(store.asearch(("notes",)), seconds)
        await saver.aclose()
        gc.collect()
    assert [str(one.message) for one in caught if one.category is RuntimeWarning] == []


@pytest.mark.one_transport
@pytest.mark.parametrize("deleter", ["same saver", "another"])
def test_behind_a_deferring_saver_a_deleted_threads_id_can_be_used_again(world, saver, deleter):
    """That saver stores only a run's last checkpoint, whose parent is thus never in the table."""
    deferred = DeferredCheckpointSaver(saver)

    def turn(text):
        with deferred.flush_on_exit():
            chat(deferred).invoke({"messages": [HumanMessage(text)]}, thread())

    def delete():
        (saver if deleter == "same saver" else world.saver()).delete_thread("t")

    turn("old")
    delete()
    turn("a")
    turn("b")
    assert said(chat(world.saver())) == dialogue("a", "b")

    with deferred.flush_on_exit():  # the second turn reads from the buffer, and not from the table
        say(chat(deferred), "c")
        say(chat(deferred), "d")
    say(chat(deferred), "overtaken")
    say(chat(saver), "e")
    with pytest.raises(ThreadChangedError):
        deferred.flush()
    assert said(chat(world.saver())) == dialogue(*"abcde")

    deferred = DeferredCheckpointSaver(saver)
    say(chat(deferred), "begun before the deletion")
    delete()
    with pytest.raises(ThreadDeletedError):
        deferred.flush()
    assert said(chat(world.saver())) == []
