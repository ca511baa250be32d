"""Shows that the tests can fail: breaks each guarantee in a copy, and expects its test to notice.

Run it with `python -m tests.mutations`. `test_mutations.py` keeps its table in step with the code.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cache.mutations import CACHE_MUTATIONS
from tests.catalog.mutations import CATALOG_MUTATIONS
from tests.format.mutations import FORMAT_MUTATIONS
from tests.lifecycle.mutations import RETENTION_MUTATIONS
from tests.runs.mutations import RUN_MUTATIONS
from tests.runtime.mutations import RUNTIME_MUTATIONS
from tests.store.mutations import STORE_MUTATIONS

ROOT = Path(__file__).parent.parent

# What is dropped: in which file, by which edit, and which test must then fail.
MUTATIONS = {
    "the request token": (
        "aws/table.py",
        ("ClientRequestToken=token,", ""),
        "checkpoints/writing/test_put.py::test_a_put_is_retried_under_one_token",
    ),
    "consistent reads": (
        "aws/table.py",
        ('{"ConsistentRead": True, "ScanIndexForward"', '{"ScanIndexForward"'),
        "checkpoints/test_get.py::test_every_read_of_a_thread_is_strongly_consistent",
    ),
    "a repeated rollback's use of the index": (
        "lifecycle/rollback.py",
        ("missing, digests = runs - earlier.keys(), ", "missing, digests = set(runs), "),
        "lifecycle/test_prune.py::test_a_recent_run_is_deleted_without_a_scan_however_often_that_is_asked",
    ),
    "saving the local emulator's deletions": (
        "local/durable.py",
        ("self._forget(*place)", "pass"),
        "cli/test_cli_local.py::test_all_that_was_acknowledged_is_there_after_a_kill",
    ),
    "a backup's check of the key prefix": (
        "archive/backup.py",
        ('await check_key_prefix(context, "thread")', "pass"),
        "cli/test_cli_mistakes.py::test_a_key_prefix_that_has_nothing_is_refused_if_others_have_something",
    ),
    "the archive's note of a TTL": (
        "archive/thread_backup.py",
        ("owner=owner, expires=expires", "owner=owner"),
        "cli/test_cli_keeps_threads.py::test_a_restore_neither_ends_nor_starts_expiry_unasked",
    ),
    "keeping the objects of other key prefixes": (
        "admin/leaks.py",
        ("rowless.discard(Thread.of_partition(partition).digest)", "pass"),
        "cli/test_cli_verify.py::test_objects_whose_thread_has_expired_are_leaks_once_they_outlive_the_ttl",
    ),
    "a repair's sparing of a parent": (
        "admin/repair.py",
        ("meta.address.id not in parents and ", ""),
        "cli/test_cli_recovery.py::test_a_repair_leaves_other_damage_as_it_is",
    ),
    "keeping a thread that went on in the old saver": (
        "migration/leftovers.py",
        (
            "return control.origin != await origin_of(source, thread_id, checkpoints)",
            "return False",
        ),
        "migration/test_leftovers.py::test_a_thread_that_went_on_in_the_old_saver_is_named_and_kept",
    ),
    "keeping an item that changed in the old store": (
        "store/bulk/removal.py",
        ("if is_replaced or is_same_value(", "if True or is_same_value("),
        "store/bulk/test_store_migration.py::test_an_item_that_changed_in_the_source_is_named_and_only_the_rest_are_removed",
    ),
    "keeping a deleted thread from falling back": (
        "thread/generations.py",
        ("None if control.permanent else ", ""),
        "migration/test_migration.py::test_a_thread_that_is_gone_here_never_falls_back",
    ),
    "one transaction for a checkpoint's rows": (
        "thread/commit.py",
        (
            "await context.table.transact(actions)",
            "[await context.table.transact([one]) for one in actions]",
        ),
        "checkpoints/writing/test_put.py::test_meta_and_payload_land_in_one_transaction",
    ),
    "the values that new_versions leaves out": (
        "checkpoints/writing/put.py",
        (
            "checkpoint, merged)",
            'checkpoint | ({} if new_versions else {"channel_values": {}}), merged)',
        ),
        "checkpoints/writing/test_put.py::test_every_value_is_stored_whatever_new_versions_says",
    ),
    "keeping the parent of a checkpoint that is put back": (
        "checkpoints/writing/put.py",
        ("if parent_id == address.id:", "if False:"),
        "checkpoints/writing/test_put.py::test_a_checkpoint_put_back_under_its_own_config_keeps_its_history",
    ),
    "the parent check": (
        "checkpoints/writing/put.py",
        ("found.checks(fenced)", "[]"),
        "thread/test_heads.py::test_a_fork_does_not_patch_a_parent_that_is_pruned_under_it",
    ),
    "the read-back of a transaction": (
        "thread/commit.py",
        ("if stored and _is_as_sent(stored, row):", "if False:"),
        "checkpoints/writing/test_put.py::TestWhatBecomesOfUploads::test_a_put_that_landed_unanswered_succeeds",
    ),
    "keeping uploads in doubt": (
        "thread/commit.py",
        ("may_be_named = failure.in_doubt", "may_be_named = False"),
        "checkpoints/writing/test_put.py::TestWhatBecomesOfUploads::test_a_put_that_lands_after_it_failed_reads_whole",
    ),
    "the read-back of an upload": (
        "aws/bucket.py",
        ("if await self._get(key) != data:", "if False:"),
        "checkpoints/writing/test_put.py::test_an_upload_that_reads_back_wrong_is_never_named",
    ),
    "the row's checksum": (
        "format/items.py",
        ('item.get("sum") == checksum(item)', "True"),
        "checkpoints/test_get.py::test_a_change_to_any_attribute_raises",
    ),
    "the confirmation of a read": (
        "checkpoints/confirmation.py",
        ("    if not is_still_stored(meta, await", "    if False and is_still_stored(meta, await"),
        "checkpoints/test_get.py::test_a_read_that_races_a_removal_is_whole_or_none",
    ),
    "the confirmation that the greatest id is the head": (
        "checkpoints/confirmation.py",
        ("if not (found.head.names(greatest) and is_vouched_for):", "if False:"),
        "thread/test_heads.py::test_a_turn_from_a_host_with_a_slow_clock_is_the_latest",
    ),
    "the count of a parent's writes": (
        "checkpoints/history.py",
        ("< child.parent_writers", "< 0"),
        "checkpoints/test_history.py::test_a_hole_raises_instead_of_shortening_the_conversation",
    ),
    "the rebase before expiry": (
        "checkpoints/writing/put.py",
        ("if parent and expiry.outlives(meta.ttl, parent.ttl):", "if False:"),
        "checkpoints/test_expiry.py::test_a_busy_thread_outlives_many_ttls_and_an_idle_one_goes_entirely",
    ),
    "the renewal of a paused checkpoint": (
        "checkpoints/writing/put_writes.py",
        ("if halts and not address.namespace:", "if False:"),
        "checkpoints/test_expiry.py::test_a_question_at_the_end_of_a_slow_step_waits_a_whole_ttl",
    ),
    "the renewal of a checkpoint that is resumed": (
        "runs/start.py",
        ("await renew(replace(context, lease=run.lease), address)", "pass"),
        "checkpoints/test_expiry.py::test_a_retry_at_the_last_moment_finds_its_subgraph_where_it_stopped",
    ),
    "the rebase before a prune": (
        "lifecycle/relink.py",
        ("if _needs_relinking(meta, parent, values):", "if False:"),
        "lifecycle/test_prune.py::test_what_is_kept_is_unchanged_and_a_paused_run_resumes",
    ),
    "the fence of a deletion": (
        "checkpoints/writing/put_context.py",
        ("await require_alive(context, state, bound)", "pass"),
        "lifecycle/test_deletion.py::test_a_run_in_flight_cannot_bring_the_thread_back",
    ),
    "the fence of a lease": (
        "thread/fence.py",
        ("or is_ours(context, state.root)\n", "or True\n"),
        "thread/test_lease.py::test_a_holder_whose_lease_lapsed_and_was_taken_cannot_write",
    ),
    "the condition on HEAD": (
        "thread/heads/changes.py",
        ("Put(row, written_by(old.put))", "Put(row)"),
        "checkpoints/writing/test_conflicts.py::test_every_turn_that_returned_is_in_the_thread",
    ),
    "the recorded head": (
        "thread/heads/format_1.py",
        ("if head.greatest_id and (", "if False and ("),
        "thread/test_heads.py::test_a_turn_from_a_host_with_a_slow_clock_is_the_latest",
    ),
    "pruning by the recorded order": (
        "lifecycle/prune.py",
        ("if len(ids) == count or", "if True or"),
        "thread/test_heads.py::test_a_prune_keeps_the_last_checkpoints_whatever_their_ids",
    ),
    "waiting for a failed removal's other marks": (
        "lifecycle/removal.py",
        ("await each_to_its_end(mark_one", "await each(mark_one"),
        "lifecycle/test_prune.py::test_a_prune_that_fails_leaves_no_mark_on_its_way",
    ),
    "linking past a deleted run": (
        "lifecycle/rollback.py",
        ("if meta and earlier is not None:", "if False:"),
        "thread/test_heads.py::test_a_rollback_finds_its_way_past_a_run_that_was_deleted_before",
    ),
    "HEAD's own expiry": (
        "thread/heads/changes.py",
        ("expiry.later(head.ttl, meta.ttl) if head.greatest_id else meta.ttl", "meta.ttl"),
        "thread/test_heads.py::test_a_thread_whose_head_expired_reads_as_empty",
    ),
    "the error for a lost head": (
        "thread/heads/reading.py",
        ('raise damaged(f"the latest {head.address} is missing")', "return None"),
        "thread/test_heads.py::test_a_lost_newest_row_raises",
    ),
    "finding the run in its config": (
        "runner.py",
        ("carried(config) if run.is_on(", "carried(config) if False and run.is_on("),
        "catalog/test_erasure.py::test_a_first_run_stores_nothing_whatever_the_process_reads_meanwhile",
    ),
    "the stand-in for a hidden parent": (
        "checkpoints/arguments.py",
        ("    if meta.needs:", "    if False:"),
        "checkpoints/test_parent_walk.py::test_a_delta_channel_is_whole_after_a_prune",
    ),
    "rewriting the head first": (
        "lifecycle/rewrite.py",
        ("await self._for_each(self._rewrite_head, names)", "pass"),
        "lifecycle/test_rewrite.py::test_a_rewrite_killed_at_each_write_loses_nothing",
    ),
    "hiding a half-made copy": (
        "lifecycle/staging.py",
        ("is_staging=True", "is_staging=False"),
        "lifecycle/test_copy.py::test_a_copy_killed_at_any_request_shows_nothing_and_can_be_run_again",
    ),
}
MUTATIONS |= (
    CATALOG_MUTATIONS | RETENTION_MUTATIONS | STORE_MUTATIONS | RUN_MUTATIONS | RUNTIME_MUTATIONS
)
MUTATIONS |= FORMAT_MUTATIONS
MUTATIONS |= CACHE_MUTATIONS


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True).strip()


def is_caught(source, edit, test):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("langgraph_dynamodb", "tests", "infra"):
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        path = Path(folder, "langgraph_dynamodb", source)
        assert path.read_text().count(edit[0]) == 1, f"{source} no longer has {edit[0]!r} once"
        path.write_text(path.read_text().replace(*edit))
        command = [sys.executable, "-m", "pytest", "-qx", "-k", "not aioboto3", f"tests/{test}"]
        environment = os.environ | {"PYTHONPATH": folder}  # for processes that the test starts
        environment["GIT_DIR"] = git("rev-parse", "--absolute-git-dir")  # for the last release
        result = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
        return result.returncode == 1 and b"1 failed" in result.stdout


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.mutations", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("names", nargs="*", default=[], help="the cases to run; all by default")
    choice.add_argument("--sample", type=int, metavar="N", help="N cases, by the commit's hash")
    options = parser.parse_args()
    if unknown := set(options.names) - MUTATIONS.keys():
        parser.error(f"there is no case {min(unknown)!r}. Choose from: {', '.join(MUTATIONS)}")
    names = options.names or list(MUTATIONS)
    if options.sample is not None:
        if not 1 <= options.sample <= len(names):
            parser.error(f"--sample must be from 1 to {len(names)}")
        names = random.Random(git("rev-parse", "HEAD")).sample(names, options.sample)

    missed = 0
    for name in names:
        caught = is_caught(*MUTATIONS[name])
        missed += not caught
        print(f"{'caught' if caught else 'MISSED'}  without {name}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
