"""The cases of `tests/mutations.py` for keys, blobs, patches and the other rules of the format."""

FORMAT_MUTATIONS = {
    "escaping the escape character in a key": (
        "format/keys.py",
        (r'r"[\x00-$]"', r'r"[\x00-#]"'),
        "checkpoints/test_get.py::test_no_two_names_share_a_key",
    ),
    "keeping a task's first value": (
        "format/writes.py",
        ("if entry.position < 0 or entry.position not in merged:", "if True:"),
        "checkpoints/writing/test_put_writes.py::test_the_first_value_and_the_last_interrupt_win_as_in_memory",
    ),
    "the limit on a state's size": (
        "format/codec.py",
        ("if size > SIZE_LIMIT:", "if False:"),
        "checkpoints/writing/test_put.py::test_a_state_that_could_not_be_read_back_is_refused",
    ),
    "skipping the bytes that a patch removes": (
        "format/sharing/splices.py",
        ("position = start + removed", "position = start"),
        "content/test_patches.py::test_any_sequence_of_states_and_forks_reads_back_exactly_cold_or_warm",
    ),
    "the limit on a blob's expanded size": (
        "format/codec.py",
        ("if 0 <= zstandard.frame_content_size(compressed) <= SIZE_LIMIT:", "if True:"),
        "format/test_fuzz.py::test_a_compression_bomb_is_refused_before_it_is_expanded[False]",
    ),
    "comparing a repeated append with the transcript": (
        "format/transcripts.py",
        ("raise append.conflict()", "pass"),
        "checkpoints/test_transcripts.py::test_each_rule_has_the_outcome_that_it_has_in_memory",
    ),
    "refusing a newer format": (
        "format/items.py",
        ("and found > newest:", "and False:"),
        "checkpoints/test_get.py::test_a_newer_format_is_refused",
    ),
    "the frozen compression dictionary": (
        "format/codec.py",
        ("ZstdDecompressor(dict_data=_PRIMER)", "ZstdDecompressor()"),
        "format/test_format_1.py::test_paused_conversations_open_and_resume",
    ),
    "hiding a checkpoint at the end of its TTL": (
        "format/expiry.py",
        ("int((now + ttl_seconds) * 1000)", "int((now + ttl_seconds + 1) * 1000)"),
        "checkpoints/test_expiry.py::test_a_checkpoint_is_visible_for_exactly_its_ttl_swept_or_not",
    ),
    "the encryption of a blob": (
        "format/codec.py",
        ("if self.cipher is None:", "if True:"),
        "test_serializers.py::test_a_marker_is_readable_nowhere_if_encrypted",
    ),
}
