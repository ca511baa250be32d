"""The cases of docs/runs.md for `tests/mutations.py`, in the form of its table."""

RUN_MUTATIONS = {
    "waiting for the holder": (
        "runs/taking.py",
        ("elif is_held:", "elif False:"),
        "runs/test_turns.py::test_a_second_message_waits_for_the_first",
    ),
    "refusing at once with raise": (
        "runs/waiting.py",
        ('if run.settings.on_conflict == "raise":', "if False:"),
        "runs/test_turns.py::test_a_refused_run_runs_no_node_and_stores_nothing",
    ),
    "refusing a checkpoint that is not stored": (
        "runs/start.py",
        ('if named and found is None and run.kind != "nested":', "if False:"),
        "runs/test_turns.py::test_a_run_or_an_edit_from_a_checkpoint_that_is_not_stored_is_refused",
    ),
    "the look for a new question": (
        "runs/questions.py",
        ("if new or (", "if ("),
        "runs/test_turns.py::test_a_run_that_waited_does_not_touch_a_question_that_it_never_saw",
    ),
    "taking over one's own stream": (
        "runs/waiting.py",
        ("other.caller.is_same(run.caller)", "False"),
        "runs/test_turns.py::test_whoever_left_a_stream_unfinished_takes_its_lease_over",
    ),
    "keeping back an edit's writes": (
        "runner.py",
        ('self.run if self.run and self.run.kind == "edit" else None', "None"),
        "runs/test_turns.py::test_an_edit_of_a_held_thread_is_refused_and_leaves_nothing",
    ),
    "the number of a hidden run": (
        "runs/start.py",
        ('run.kind in ("edit", "nested") or', 'run.kind in ("edit", "nested", "hidden") or'),
        "runs/test_turns.py::test_a_run_whose_frame_is_hidden_takes_no_lease_and_raises_if_overtaken",
    ),
    "ignoring late writes": (
        "format/rows/write.py",
        (" if row.run == 0 or row.number >= least]", "]"),
        "runs/test_takeover.py::test_a_late_result_enters_no_history",
    ),
    "a later run's row": (
        "checkpoints/writing/put_writes.py",
        ("if stored and 0 < stamp.run < stored.number:", "if False:"),
        "runs/test_takeover.py::test_a_late_result_does_not_answer_a_question_that_was_adopted",
    ),
    "fencing subgraphs": (
        "thread/takeover.py",
        ('{"", *written}', '{""}'),
        "runs/test_takeover.py::test_a_late_subgraph_put_enters_no_memory",
    ),
    "adopting finished tasks": (
        "thread/takeover.py",
        ("if row.number < number:", "if False:"),
        "runs/test_takeover.py::test_the_finished_tasks_of_a_dead_run_do_not_run_again",
    ),
    "the outcome of a dead run": (
        "checkpoints/writing/root_head.py",
        ('"stalled" if is_watched else None', "None"),
        "runs/test_status.py::test_stalls_counts_the_runs_in_a_row_that_stored_no_checkpoint",
    ),
    "a stalled thread's version": (
        "catalog/status.py",
        ("if root.outcome and not waiting:", "if False:"),
        "runs/test_status.py::test_of_the_workers_that_found_a_stalled_thread_one_resumes_it",
    ),
    "noting a breakpoint before its checkpoint": (
        "checkpoints/writing/put.py",
        ("if may_stop or (", "if ("),
        "runs/test_status.py::test_a_run_killed_at_each_request_is_recovered",
    ),
    "naming the cancelled holder": (
        "thread/fence.py",
        ("if root.cancelled == lease.holder:", "if False:"),
        "runs/test_status.py::test_cancel_frees_the_thread_at_once_and_stops_the_run",
    ),
    "letting an idle lease go": (
        "thread/lease.py",
        ("and age >= 2 * third:", "and False:"),
        "runs/test_status.py::test_a_stream_that_nobody_reads_lets_others_in",
    ),
    "taking back an answer": (
        "lifecycle/undo.py",
        ("if _to_undo(row, run_ids)]", "if False]"),
        "lifecycle/test_undo.py::test_an_answer_is_taken_back",
    ),
    "taking back several answers": (
        "checkpoints/writing/put_writes.py",
        ("notes = note, *old.undo", "notes = (note,)"),
        "lifecycle/test_undo.py::test_several_answers_are_taken_back",
    ),
    "taking back a run that was deleted earlier": (
        "lifecycle/undo.py",
        (" or note.run_id == DELETED_RUN", ""),
        "lifecycle/test_undo.py::test_runs_are_taken_back_or_refused_in_any_order",
    ),
    "keeping a subgraph under its question": (
        "lifecycle/undo.py",
        ("if any(_goes(note, run_ids) for note in row.undo[len(notes) :]):", "if False:"),
        "lifecycle/test_undo.py::test_a_subgraph_is_not_moved_back_from_under_a_later_question",
    ),
    "refusing a question that a subgraph did not store": (
        "operation/run.py",
        ("if other in self.asked_in and len(other) > len(namespace):", "if False:"),
        "runs/test_answers.py::test_a_question_that_its_subgraph_could_not_store_is_not_asked",
    ),
    "keeping an answer after a failed write": (
        "runs/end.py",
        ("and has_unstored_work):", "and False):"),
        "runs/test_answers.py::test_after_one_failed_write_each_answer_reaches_the_question_that_is_shown",
    ),
    "hiding an earlier answer": (
        "runs/answers.py",
        ("if write[:2] != (NULL_TASK, RESUME)]", "if write]"),
        "runs/test_answers.py::test_a_run_with_no_answer_does_not_reuse_the_last_one",
    ),
    "closing a question before its subgraph moves on": (
        "runs/answers.py",
        ("run.answers_at = root.address", "pass"),
        "runs/test_answers.py::test_a_question_that_is_shown_after_a_death_is_the_one_that_an_answer_reaches",
    ),
    "taking back an answer that was used": (
        "operation/run.py",
        ("self.by_id.clear()", "pass"),
        "runs/test_answers.py::test_a_death_at_any_request_never_answers_the_next_question",
    ),
}
