"""The cases of docs/cache.md for `tests/mutations.py`, in the form of its table."""

_ENTRIES, _KEYS, _TESTS = "cache/entries.py", "format/store/cache_keys.py", "cache/test_cache.py::"

CACHE_MUTATIONS = {
    "a cache entry's expiry": (
        _ENTRIES,
        ("row.expires <= clock.now() * 1000", "False"),
        _TESTS + "test_an_expired_entry_is_a_miss_and_its_rows_go",
    ),
    "taking a newer cache entry for a miss": (
        "aws/table.py",
        ("if not items.is_of_cache(item):", "if True:"),
        _TESTS + "test_an_unreadable_entry_is_a_miss_and_is_replaced",
    ),
    "clearing one namespace of the cache": (
        _KEYS,
        ('"#".join((kind, *self.digests))', "kind"),
        _TESTS + "test_clear_removes_only_what_it_names_and_never_scans",
    ),
    "removing a cache entry's old value": (
        _ENTRIES,
        ('put(row, lacks("remote"))', "put(row)"),
        _TESTS + "test_an_overwrite_removes_the_value_that_it_replaces",
    ),
    "yielding to another writer of a cache entry": (
        _ENTRIES,
        ("put(row, unchanged)", "put(row)"),
        _TESTS + "test_of_two_writers_at_once_one_value_stays",
    ),
    "one lifetime for the cache's objects": (
        _ENTRIES,
        ("min(seconds, LONGEST_IN_BUCKET)", "seconds"),
        _TESTS + "test_a_lifecycle_rule_outlasts_and_removes_the_object_of_any_ttl",
    ),
    "escaping the cache's labels": (
        _KEYS,
        ("{escape(name)}#", "{name}#"),
        _TESTS + "test_any_text_is_a_key_of_its_own",
    ),
    "the cache's own partitions": (
        _KEYS,
        ('CACHE_MARK = "CACHE#"', 'CACHE_MARK = "STORE#"'),
        _TESTS + "test_backups_verify_and_listings_pass_over_the_cache",
    ),
}
