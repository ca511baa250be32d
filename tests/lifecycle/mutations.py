"""The cases of `tests/mutations.py` for `keep_last`, subgraphs, shared values and branches."""

RETENTION_MUTATIONS = {
    "dropping a branch's next step": (
        "lifecycle/copying/branch.py",
        ("        trimmed[line[-1].address] = []\n", ""),
        "lifecycle/test_branch.py::test_a_question_is_asked_again_and_its_answer_stays_behind",
    ),
    "dropping the writes of another fork": (
        "lifecycle/copying/branch.py",
        ("if len(children[meta.address.id]) > 1:", "if False:"),
        "lifecycle/test_branch.py::test_a_reply_that_was_replaced_stays_behind",
    ),
    "dropping a subgraph's later memory": (
        "lifecycle/copying/branch.py",
        ("return self._places.get(following[0]) if following else None", "return 0"),
        "lifecycle/test_branch.py::test_a_subgraph_remembers_only_what_came_before",
    ),
    "dropping a subgraph's memory of another fork": (
        "lifecycle/copying/branch.py",
        ("if len(children) == 1 or led_to", "if children or led_to"),
        "lifecycle/test_branch.py::test_a_subgraph_forgets_the_turn_that_was_run_again",
    ),
    "leaving a shared value behind": (
        "lifecycle/copying/branch.py",
        (" if row.origin in origins}", "}"),
        "lifecycle/test_branch.py::test_a_shared_value_that_holds_other_content_stays_behind",
    ),
    "ending a branch's transcript": (
        "lifecycle/copying/branch.py",
        ("replace(row, last=last)", "row"),
        "lifecycle/test_branch.py::test_a_transcript_ends_where_the_branch_does",
    ),
    "the prune of keep_last": (
        "lifecycle/prune.py",
        ("if keep and not namespace and", "if False and"),
        "lifecycle/test_keep_last.py::test_the_last_checkpoints_are_always_there_and_their_number_is_bounded",
    ),
    "keeping the last N": (
        "lifecycle/prune.py",
        ("[thread.id], keep, drop_subgraphs=True", "[thread.id], 1, drop_subgraphs=True"),
        "lifecycle/test_keep_last.py::test_the_last_checkpoints_are_always_there_and_their_number_is_bounded",
    ),
    "sparing a paused subgraph": (
        "lifecycle/subgraph_calls.py",
        ("return not expiry.is_intact(meta, clock.now())", "return True"),
        "lifecycle/test_keep_last.py::test_finished_calls_go_and_paused_or_remembering_subgraphs_stay",
    ),
    "sparing a subgraph that remembers": (
        "format/keys.py",
        ('bool(named) and ":" in named[-1]', "bool(named)"),
        "lifecycle/test_keep_last.py::test_finished_calls_go_and_paused_or_remembering_subgraphs_stay",
    ),
    "the check of a shared value": (
        "content/sharing.py",
        (' & lacks("pruned")', ""),
        "content/test_shared_values.py::test_a_write_cannot_come_to_use_a_value_that_is_about_to_be_deleted",
    ),
    "using only values that live as long as the row": (
        "content/sharing.py",
        ("if not expiry.outlives(self._ttl, use.ttl)", "if True"),
        "content/test_shared_values.py::test_what_has_expired_is_gone_and_what_stays_is_whole",
    ),
    "removing a value with its checkpoint": (
        "lifecycle/shared_values.py",
        ("if row.pruned or not if_kept(", "if row.pruned and not if_kept("),
        "content/test_shared_values.py::test_what_was_pruned_is_gone_though_it_shared_a_value_with_what_stays",
    ),
    "storing again the writes that use a removed value": (
        "lifecycle/shared_values.py",
        ("        if _uses_any(row, marked):", "        if False:"),
        "content/test_shared_values.py::test_a_prune_killed_at_any_write_leaves_all_readable_and_is_finished_by_the_next",
    ),
    "waiting for a value that another call is storing": (
        "content/sharing.py",
        ("if not awaited and all(", "if all("),
        "content/test_shared_values.py::test_parallel_tasks_that_return_one_value_store_it_once",
    ),
    "the random text in a shared value": (
        "content/sharing.py",
        ("[*known], new_id())", '[*known], "")'),
        "content/test_shared_values.py::test_a_value_that_a_prune_stores_again_is_not_deleted_with_the_old_one",
    ),
    "a folder for each region": (
        "aws/bucket.py",
        ('return f"{table_name}/{region}"', 'return f"{table_name}/anywhere"'),
        "aws/test_shared_bucket.py::test_a_deletion_leaves_the_other_regions_thread_whole",
    ),
    "renewing a subgraph that is not called": (
        "checkpoints/writing/renewal.py",
        ("    if ttl == root.ttl:", "    if True:"),
        "checkpoints/test_remembering_subgraphs.py::test_a_subgraph_that_is_not_called_remembers_while_its_thread_is_in_use",
    ),
    "showing a subgraph for as long as the root": (
        "thread/heads/reading.py",
        ("if is_of_its_window else head", "if False else head"),
        "checkpoints/test_remembering_subgraphs.py::test_it_remembers_until_the_last_second_of_its_thread",
    ),
    "a stand-in for the walk alone": (
        "checkpoints/parent_walk.py",
        (" or not await is_walk():", ":"),
        "checkpoints/test_parent_walk.py::test_only_the_walk_is_given_a_parent_that_was_pruned",
    ),
    "a command's leaving a plain thread plain": (
        "admin/encryption.py",
        ("    if not is_encrypted(sealed):", "    if False:"),
        "cli/test_cli_keeps_threads.py::test_a_key_in_the_shell_leaves_a_plain_thread_plain",
    ),
}
