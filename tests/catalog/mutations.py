"""The cases of `tests/mutations.py` for owners, labels, versions, erasure and own TTLs."""

CATALOG_MUTATIONS = {
    "refusing a config with no owner": (
        "catalog/owner_of_call.py",
        (" or settings.is_trusted:", " or True:"),
        "catalog/test_closed_owners.py::test_a_config_that_names_no_owner_is_refused",
    ),
    "confining bare ids": (
        "thread/state.py",
        ("        await each(check, threads)", "        pass"),
        "catalog/test_closed_owners.py::test_no_method_of_another_owners_view_reaches_a_thread",
    ),
    "the owner in the metadata": (
        "thread/state.py",
        ("if claim and (", "if False and ("),
        "catalog/test_closed_owners.py::test_a_thread_with_no_owner_goes_only_to_whom_its_metadata_names",
    ),
    "the look at an erasure before a thread is published": (
        "lifecycle/staging.py",
        ("        await _require_welcome(context, staging, theirs_at)\n", ""),
        "catalog/test_erasure.py::test_a_thread_that_is_on_its_way_during_an_erasure_never_arrives",
    ),
    "an erased owner's older threads": (
        "lifecycle/staging.py",
        ("if owner and theirs_at is not None and", "if False and"),
        "catalog/test_erasure.py::test_nothing_from_before_an_erasure_arrives_however_late",
    ),
    "a copy's last look at its source": (
        "lifecycle/copying/copy.py",
        ("await found.require_not_ended()", "pass"),
        "catalog/test_erasure.py::test_a_thread_that_is_on_its_way_during_an_erasure_never_arrives",
    ),
    "listing past a damaged thread": (
        "catalog/summaries.py",
        (
            "        return await each(partial(_describe_or_warn, context), threads)",
            "        raise",
        ),
        "catalog/test_damage.py::test_listings_show_the_others",
    ),
    "making a thread its owner's as its first run begins": (
        "thread/heads/details.py",
        (
            "    if context.owner is None:\n        return root, None",
            "    if True:\n        return root, None",
        ),
        "catalog/test_erasure.py::test_a_first_run_stores_nothing_whatever_the_process_reads_meanwhile",
    ),
    "a pausing write's look at the generation": (
        "checkpoints/writing/put_writes.py",
        ("if pauses or (run and", "if False and (run and"),
        "operation/test_forgetting.py::test_a_forgotten_run_cannot_write_to_a_deleted_thread",
    ),
    "the check of the owner": (
        "thread/state.py",
        ("        await state.require_owner(context)\n", ""),
        "catalog/test_owners.py::test_another_owner_can_neither_read_nor_write",
    ),
    "refusing to label a deleted thread": (
        "catalog/update.py",
        ("if is_gone and owner is ...", "if False and owner is ..."),
        "catalog/test_labels.py::test_a_rename_that_comes_after_a_deletion_does_not_bring_the_thread_back",
    ),
    "the comparison of if_version": (
        "runs/blocks.py",
        (" or found.summary.version != wanted", ""),
        "catalog/test_approvals.py::test_a_second_click_does_not_approve_a_question_that_nobody_saw",
    ),
    "a version that a renewal leaves alone": (
        "catalog/status.py",
        ("[meta and meta.address.id, questions]", "[meta and meta.put, questions]"),
        "catalog/test_approvals.py::test_the_version_changes_with_a_turn_and_not_with_upkeep",
    ),
    "listing each interrupt once": (
        "catalog/status.py",
        ("id_of(one) or place: one", "place: one"),
        "catalog/test_approvals.py::test_an_interrupt_in_a_task_is_listed_once",
    ),
    "noticing a breakpoint": (
        "checkpoints/writing/put_writes.py",
        ("await _store(context, address, writes.BREAKPOINT, [], pauses=waits)", "pass"),
        "catalog/test_approvals.py::test_a_static_breakpoint_is_in_the_inbox",
    ),
    "leaving the cursor's own thread out of the next page": (
        "catalog/listing.py",
        ("position < self.after", "position <= self.after"),
        "catalog/test_thread_listing.py::test_paging_shows_each_thread_once",
    ),
    "a sidebar's use of the owner's rows": (
        "catalog/candidates.py",
        (
            "_ordered(_members(context, owner), after)",
            '_ordered(_scanned(context, ["RECENT"]), after)',
        ),
        "catalog/test_thread_listing.py::test_a_sidebar_takes_a_few_requests_and_one_for_each_waiting_thread",
    ),
    "telling True from 1 in a filter": (
        "filters.py",
        ("isinstance(value, bool) == isinstance(wanted, bool) and ", ""),
        "test_filters.py::test_items_and_labels_pass_the_same_filters",
    ),
    "refusing an unknown operator": (
        "filters.py",
        ('if part.startswith("$"):', "if False:"),
        "test_filters.py::test_a_filter_that_means_nothing_is_refused_before_anything_is_read",
    ),
    "passing over an owner's idle threads": (
        "format/rows/owners.py",
        ("keys.tracked if self.is_tracked else keys.untracked", "keys.untracked"),
        "catalog/test_listing_costs.py::test_an_inbox_reads_no_idle_thread_and_none_of_another_owner",
    ),
    "an inbox's look at threads of format 2": (
        "catalog/candidates.py",
        ("[keys.untracked, keys.unfinished]", "[keys.unfinished]"),
        "catalog/test_listing_costs.py::test_threads_of_format_2_are_listed_among_new_ones",
    ),
    "an inbox's look at running threads": (
        "catalog/candidates.py",
        ('if scope != "all":', 'if scope == "running":'),
        "catalog/test_listing_costs.py::test_a_question_is_in_the_inbox_though_its_run_never_gave_the_lease_back",
    ),
    "listing a thread as untracked once it has work left and no entry": (
        "format/rows/owners.py",
        (
            "later in (self, replace(self, is_tracked=True))",
            "replace(later, is_tracked=self.is_tracked) == self",
        ),
        "catalog/test_listing_costs.py::test_the_inbox_follows_a_thread_through_all_that_changes_it",
    ),
    "reading labels before the rest": (
        "catalog/screening.py",
        ("is_left_over or self.labels(labels.unseal(codec, row.sealed).labels)", "True"),
        "catalog/test_listing_costs.py::test_a_label_filter_reads_only_the_labels_of_the_threads_that_fail_it",
    ),
    "merging labels": (
        "catalog/update.py",
        ("merged(said.labels, given)", "merged({}, given)"),
        "catalog/test_labels.py::test_updates_at_once_and_beside_a_run_all_land",
    ),
    "renewing the labels with their thread": (
        "thread/heads/details.py",
        ("(new.ttl, new.generation) != (old.ttl, old.generation)", "False"),
        "catalog/test_labels.py::test_they_live_exactly_as_long_as_the_thread",
    ),
    "a thread's own TTL": (
        "thread/state.py",
        ("if root.lifetime is not None:", "if False:"),
        "catalog/test_labels.py::TestItsOwnTtl::test_none_keeps_an_idle_thread_and_holds_in_every_process",
    ),
    "an erasure's check that the owner is still the same": (
        "catalog/erasure.py",
        (", Check(thread.root_key, still)]", "]"),
        "catalog/test_erasure.py::test_a_thread_that_is_handed_over_meanwhile_stays",
    ),
    "removing the MEMBER row last": (
        "catalog/erasure.py",
        (
            "await deletion.finish(context, ending)",
            "await table.delete_many([member.key]); await deletion.finish(context, ending)",
        ),
        "catalog/test_erasure.py::test_an_erasure_killed_at_any_write_is_finished_by_the_next",
    ),
    "stopping a first run that has stored nothing yet": (
        "checkpoints/writing/put_context.py",
        ("        if context.run:\n", "        if False:\n"),
        "catalog/test_erasure.py::test_a_first_run_that_has_stored_nothing_yet_leaves_nothing",
    ),
    "erasing an owner's expired threads from the archive": (
        "archive/erased_owners.py",
        ("    if erasures:", "    if False:"),
        "catalog/test_erasure.py::test_nothing_of_an_owner_is_left_after_the_next_backup",
    ),
}
