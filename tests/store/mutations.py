"""The store's cases for `tests/mutations.py`, in the form of its table."""

_FAULTS, _EXPIRY = "store/test_store_faults.py::", "store/test_store_expiry.py::"
_SEARCH, _VECTORS = "store/search/test_store_search.py::", "store/search/test_store_vectors.py::"
_ITEMS, _BACKUP = "store/test_store_items.py::", "store/bulk/test_store_backup.py::"
_ERASURE = "store/bulk/test_store_erasure.py::"
_CACHE = "store/search/test_store_embedding_cache.py::"
_CONDITIONAL = "store/test_store_conditional_put.py::"

STORE_MUTATIONS = {
    "waiting for a failed batch's other writes": (
        "store/write.py",
        ("outcomes = await each_to_its_end(", "outcomes = await each("),
        "store/test_store_faults.py::test_a_batch_that_fails_leaves_none_of_its_writes_on_their_way",
    ),
    "the escaping of an item's labels": (
        "format/store/keys.py",
        ('f"{escape(label)}#"', 'f"{label}#"'),
        _ITEMS + "test_no_two_names_share_a_row",
    ),
    "the key prefix of the store's partitions": (
        "format/store/keys.py",
        ("{escape(self.key_prefix)}#{shard}", "#{shard}"),
        _ITEMS + "test_each_key_prefix_is_a_store_of_its_own",
    ),
    "whole labels in a prefix": (
        "format/store/keys.py",
        ('low[:-1] + "$"', 'low[:-1] + "~"'),
        _SEARCH + "test_a_prefix_matches_whole_labels_at_any_depth",
    ),
    "the frozen choice of an item's partition": (
        "format/store/keys.py",
        (".digest()[0] % _SHARDS", ".digest()[1] % _SHARDS"),
        "store/test_store_format_2.py::test_the_rows_and_objects_open_and_can_be_erased",
    ),
    "JSON text for plain values": (
        "format/store/values.py",
        ("text = _as_json(content.value)", "text = None"),
        _ITEMS + "test_values_come_back_as_they_went_in",
    ),
    "the sealing of embeddings": (
        "store/changes.py",
        ('codec.seal("Embeddings"', 'Codec(codec.serde).seal("Embeddings"'),
        _ITEMS + "test_encryption_covers_values_and_embeddings",
    ),
    "keeping created_at": (
        "store/write.py",
        ('unless_set="created"', 'unless_set=""'),
        _ITEMS + "test_an_update_keeps_created_at_and_a_delete_ends_it",
    ),
    "the date in a write's condition": (
        "store/write.py",
        ("return condition & (ABSENT | is_older)", "return condition"),
        _FAULTS + "test_a_write_that_raised_and_lands_late_does_not_undo_a_later_put",
    ),
    "the token of an item's write": (
        "aws/table.py",
        ("ClientRequestToken=token,", ""),
        "store/test_store_faults.py::test_an_attempt_that_lands_after_its_retry_does_not_bring_back_a_deleted_item",
    ),
    "the size of a batch's transactions": (
        "store/write.py",
        ("480 * 1024", "4000 * 1024"),
        "store/test_store_load.py::"
        "test_a_batch_goes_in_transactions_that_a_partition_takes_in_a_second",
    ),
    "removing an item's old vectors": (
        "store/write.py",
        ("old_vectors=vectors", "old_vectors=0"),
        _VECTORS + "test_a_put_or_a_delete_leaves_none_of_the_old_vectors",
    ),
    "removing an item's old value": (
        "store/write.py",
        ("old_blob=blob", "old_blob=None"),
        _ITEMS + "test_a_value_of_5_mb_comes_back_and_leaves_nothing_when_it_is_replaced",
    ),
    "the fence of a sweep": (
        "store/write.py",
        ("[*actions, *_fences(plans)]", "actions"),
        _FAULTS + "test_a_sweep_that_takes_the_upload_of_a_put_in_flight_makes_it_upload_again",
    ),
    "a sweep's second look": (
        "store/cleanup.py",
        ("(SETTLE_SECONDS)\n    await _drop_named(context, subtree, uploads)", "(SETTLE_SECONDS)"),
        _FAULTS + "test_a_sweep_spares_the_upload_of_a_put_that_commits_just_before_its_fence",
    ),
    "erasing what no item names": (
        "store/cleanup.py",
        ("    await delete_unnamed_uploads(context, subtree)\n", ""),
        _FAULTS + "TestErasingANamespace::test_killed_at_any_write_it_can_be_run_again",
    ),
    "reading a replaced value again": (
        "store/read.py",
        ("return await retry_on_change(attempt)", "return await attempt(False)"),
        _FAULTS + "test_a_large_value_that_goes_while_it_is_read_is_read_again",
    ),
    "hiding an expired item": (
        "store/read.py",
        ("expires > now * 1000", "True"),
        _EXPIRY + "test_an_expired_item_is_hidden_at_once_from_every_read",
    ),
    "skipping a refresh that gains little": (
        "store/refresh.py",
        ("<= row.lifetime / 100", "<= 0"),
        _EXPIRY + "test_reads_in_quick_succession_refresh_once",
    ),
    "renewing all of an item's rows": (
        "store/refresh.py",
        ("if expires <= row.ttl * 1000:", "if True:"),
        _EXPIRY + "test_an_item_that_is_read_outlives_many_lifetimes_with_all_its_rows",
    ),
    "the check that an item is still as it was read": (
        "store/write.py",
        ('if stored is None or stored.get("put") != put:', "if False:"),
        _VECTORS + "test_embedding_again_undoes_no_put_or_delete_that_came_meanwhile",
    ),
    "scoring a changed item again": (
        "store/search/similarity.py",
        ("if candidate.puts == (found.row.put,) * found.row.vectors:", "if True:"),
        _VECTORS + "test_an_item_that_changes_during_a_search_has_the_score_of_its_new_value",
    ),
    "leaving live items alone in a restore": (
        "store/bulk/folder.py",
        ('lifetime, "nothing", times', 'lifetime, "anything", times'),
        _BACKUP + "test_a_restore_overwrites_nothing_and_can_take_one_prefix",
    ),
    "the mark of an erased namespace": (
        "store/write.py",
        ("if until is not None and not change.revives:", "if False:"),
        _ERASURE + "test_what_was_erased_stays_erased_until_it_is_revived",
    ),
    "the fence of an erasure": (
        "store/write.py",
        ('["put", "erasure"]', '["put"]'),
        _ERASURE + "test_an_erasure_that_comes_just_before_the_write_keeps_the_items_out",
    ),
    "keeping a damaged item's last copy": (
        "store/bulk/backup.py",
        ("if change.place in self.damaged:", "if False:"),
        _BACKUP + "test_an_item_that_is_damaged_in_the_table_keeps_its_last_copy",
    ),
    "the check that a store's archive is this table's": (
        "store/bulk/backup.py",
        ("if old.table_created != source.table_created else", "if False else"),
        _BACKUP + "test_a_backup_of_a_table_that_was_lost_does_not_empty_the_archive",
    ),
    "the row that a conditional put names": (
        "store/write.py",
        ("row=row, condition=same,", 'row=row, condition=lacks("absent"),'),
        _CONDITIONAL + "test_a_rival_that_comes_just_before_the_commit_wins_and_no_upload_stays",
    ),
    "times that rise while the clock stands still": (
        "store/times.py",
        ("given + 1 if", "given if"),
        _CONDITIONAL + "test_an_item_that_was_deleted_and_put_again_in_one_instant_has_changed",
    ),
    "the put that confirms a cached embedding": (
        "store/search/embeddings.py",
        (
            "by_put[item.place, item.put]",
            "[row for row in known.rows if row.place == item.place]",
        ),
        _CACHE + "test_a_search_sees_what_another_process_has_done_since_the_last",
    ),
    "the bound of the embeddings' cache": (
        "operation/cache.py",
        ("lambda known: known.size", "lambda known: 0"),
        _CACHE + "test_the_cache_holds_no_more_than_cache_bytes",
    ),
    "searching on past a damaged item": (
        "store/read.py",
        ("except UndecodableError:", "except CorruptDataError:"),
        _FAULTS + "TestDamage::test_a_search_names_a_damaged_item_in_a_warning_and_finds_the_rest",
    ),
    "waiting for a vector index that builds": (
        "aws/provisioning.py",
        ("    others += vector_indexes(description)\n", ""),
        "store/test_store_setup.py::test_a_savers_setup_waits_for_a_vector_index_that_builds",
    ),
}
