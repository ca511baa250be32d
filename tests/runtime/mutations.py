"""The cases of docs/runtime.md for `tests/mutations.py`, in the form of its table."""

_CLIENT, _LOAD = "aws/test_client.py::", "aws/test_load.py::"
_PROCESSES, _SETUP = "runtime/test_processes.py::", "aws/test_provisioning.py::"
_CONCURRENCY = "runtime/test_concurrency.py::"

RUNTIME_MUTATIONS = {
    "the caller's context in a worker thread": (
        "runtime/workers.py",
        ("copy_context().run, (work, *arguments)", "work, arguments"),
        "runtime/test_telemetry.py::test_a_span_that_the_sdk_begins_is_a_child_of_its_operations",
    ),
    "the loop's own threads": (
        "runtime/loop.py",
        ("if executor is None:", "if False:"),
        _PROCESSES
        + "test_calls_work_in_an_exit_handler_and_in_a_thread_that_outlives_the_main_one",
    ),
    "sync calls from inside a running loop": (
        "runtime/loop.py",
        (
            "        unfinished.acquire()",
            "        asyncio.run(asyncio.to_thread(unfinished.acquire))",
        ),
        _CONCURRENCY + "test_one_saver_serves_successive_loops_and_sync_calls_inside_them",
    ),
    "leaving the caller's loop free": (
        "runner.py",
        (
            "await loop.join(self._run(operation, *args, **kwargs), must",
            "loop.wait(self._run(operation, *args, **kwargs), must",
        ),
        _CONCURRENCY + "test_the_callers_loop_runs_while_any_async_method_waits_or_serializes",
    ),
    "passing a cancellation on": (
        "runtime/loop.py",
        ("self._task.cancel()", "pass"),
        _CONCURRENCY + "test_cancelling_a_put_during_its_upload_stops_it_and_removes_the_upload",
    ),
    "hiding the loop from other greenlets": (
        "runtime/loop.py",
        ("        keep_loop_private()\n", ""),
        _PROCESSES + "test_under_gevent_the_application_can_run_its_own_loop",
    ),
    "disowning a parent's leases": (
        "runs/blocks.py",
        (" and block.caller.is_in_this_process", ""),
        "runtime/test_processes.py::test_a_child_forked_inside_a_lease_leaves_the_block_and_the_parent_keeps_it",
    ),
    "the endpoint of a lease": (
        "thread/fence.py",
        ('len({url.rstrip("/") for url in urls if url}) <= 1 and ', ""),
        "runtime/test_processes.py::test_a_lease_fences_its_own_table_and_not_one_of_that_name_elsewhere",
    ),
    "releasing an abandoned lease": (
        "runner.py",
        ("        await finish_abandoned(self.traffic)\n", ""),
        "runtime/test_processes.py::test_wherever_ctrl_c_falls_no_task_and_no_lease_outlives_close",
    ),
    "a pickled serializer's allowlist": (
        "copying.py",
        ("(serde, allowed_msgpack_modules=allowed)", "(serde)"),
        "test_copying.py::test_a_pickled_saver_rebuilds_no_more_types_than_the_original",
    ),
    "the CRC32 of a reply": (
        "aws/sdk.py",
        ("if sent is not None and ", "if False and "),
        _CLIENT + "test_a_damaged_reply_is_never_taken_for_an_empty_one",
    ),
    "the shared budget of an outage": (
        "aws/client.py",
        (" or is_hopeless", ""),
        _CLIENT + "test_in_an_outage_later_calls_fail_at_their_first_attempt",
    ),
    "failing unsent": (
        "aws/outage.py",
        ("if is_shunned or (is_overdue and not is_cleanup) else", "if False else"),
        _CLIENT + "test_calls_that_queue_for_a_hanging_service_fail_unsent",
    ),
    "the pace of a partition": (
        "aws/pacing.py",
        ("if not self._throttled:", "if True:"),
        _LOAD + "test_bulk_work_keeps_to_the_pace_of_a_partition",
    ),
    "taking turns at a checked row": (
        "aws/table.py",
        ("traffic.turn(checked, named)", "traffic.turn([], [])"),
        _LOAD + "test_parallel_subgraphs_do_not_conflict_on_the_row_that_they_all_check",
    ),
    "a renewal's place ahead of the writes": (
        "thread/fence.py",
        ("lease.checking if lease and only_checks else nullcontext()", "nullcontext()"),
        "aws/test_load.py::test_a_lease_is_renewed_while_its_holders_checks_queue",
    ),
    "the wait for a stalled transaction": (
        "aws/table.py",
        ("await self.get_settled([key])", "pass"),
        _LOAD + "test_a_reader_waits_for_the_rest_of_a_stalled_transaction",
    ),
    "the lifecycle rules that an earlier read showed": (
        "aws/provisioning.py",
        ("seen |= {", "seen = {"),
        _SETUP + "test_a_stale_read_of_the_lifecycle_rules_erases_none",
    ),
}
