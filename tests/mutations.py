#!/usr/bin/env python3
"""Shows that the simulation can fail: breaks one rule at a time in a copy of the crate, and expects it to notice.

Usage: tests/mutations.py [--check] [NAME...]

With --check it builds nothing, and only makes sure that every patch still applies.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST = "the_promises_hold_through_faults_and_all_recovers"
TRANSACTIONS_TEST = "output_is_committed_exactly_once_through_faults"
CALLS_TEST = "async_calls_keep_key_order_and_repeat_nothing_through_faults"


@dataclass(frozen=True)
class Mutation:
    promise: str  # The one that the simulation must name.
    file: str
    patches: dict[str, str]
    test: str = TEST


MUTATIONS = {
    # Chunks are taken as they arrive, whatever their numbers.
    "chunk-order": Mutation(
        "order",
        "src/worker/queue/prefetch.rs",
        {
            "earlier.stamp.sequence < chunk.stamp.sequence": "earlier.ownership == chunk.ownership",
            "chunk.stamp == self.next &&": "chunk.stamp.generation == self.next.generation &&",
        },
    ),
    # Chunks fetched before a seek are taken after it.
    "generation-fence": Mutation(
        "order",
        "src/worker/queue/prefetch.rs",
        {
            "if chunk.stamp.generation != self.next.generation": "if false",
            "chunk.stamp == self.next &&": (
                "(chunk.stamp == self.next || chunk.stamp.generation != self.next.generation) &&"
            ),
        },
    ),
    # A record counts as done once it is delivered.
    "commit-after-flush": Mutation(
        "no loss",
        "src/worker/scheduler.rs",
        {
            "queue.move_to(turn.position);": (
                "queue.move_to(turn.position); queue.watermark.flush(turn.position);"
                "self.queues.publish(ownership, now);"
            )
        },
    ),
    # A member keeps its partitions although its session may have run out.
    "lease": Mutation("ownership", "src/group/session.rs", {"sent + self.timeout": "sent + 100 * self.timeout"}),
    # A transaction's offsets name no member, so the group cannot shut an earlier owner out.
    "transaction-fence": Mutation(
        "exactly once",
        "src/produce/outbox/transaction.rs",
        {
            "generation_id: identity.generation,": "generation_id: -1,",
            "member_id: identity.member_id,": "member_id: String::new(),",
        },
        TRANSACTIONS_TEST,
    ),
    # A transaction commits the offset of only one of its input partitions.
    "omitted-partition": Mutation(
        "exactly once",
        "src/worker/queues.rs",
        {"offsets.sort_by_key(|(partition, _)| partition.id());": "offsets.truncate(1);"},
        TRANSACTIONS_TEST,
    ),
    # A new owner takes no notice of what the commit's metadata lists.
    "finished-list": Mutation(
        "repeat", "src/worker/queue/mod.rs", {"if self.open_calls.inherits {": "if false {"}, CALLS_TEST
    ),
    # A record counts as finished by its offset alone, although a truncation may have replaced it.
    "finished-epoch": Mutation(
        "no loss", "src/partition/finished.rs", {" && run.epoch == record.epoch": ""}, CALLS_TEST
    ),
    # A move to another worker forgets the leader epoch, so a truncation goes unnoticed.
    "move-epoch": Mutation(
        "no loss",
        "src/conductor/router/mod.rs",
        {"home.go_on_from(done);": "home.go_on_from(Position::at(done.offset));"},
        CALLS_TEST,
    ),
    # A call for a lost partition runs on until its worker has heard of the loss.
    "cancel-on-loss": Mutation("key order", "src/worker/keyed/call_queue.rs", {" || is_lost()": ""}, CALLS_TEST),
}


def patched(path: Path, patches: dict[str, str]) -> str:
    text = path.read_text()
    for old, new in patches.items():
        if text.count(old) != 1:
            sys.exit(f"{path} must contain {old!r} exactly once")
        text = text.replace(old, new)
    return text


def is_caught(name: str, copy: Path) -> bool:
    mutation = MUTATIONS[name]
    (copy / mutation.file).write_text(patched(ROOT / mutation.file, mutation.patches))
    env = {"CARGO_TARGET_DIR": str(ROOT / "target"), "PINLANE_SEEDS": "0..1500", **os.environ, "RUST_BACKTRACE": "0"}
    run = subprocess.run(["cargo", "test", "--lib", mutation.test], cwd=copy, env=env, capture_output=True, text=True)
    shutil.copyfile(ROOT / mutation.file, copy / mutation.file)
    if "test result:" not in run.stdout:
        sys.exit(f"{name}: the simulation did not run\n{run.stderr}")
    failures = [line for line in run.stdout.splitlines() if line.startswith("PINLANE_SEEDS=")]
    named = [line for line in failures if f"[{mutation.promise}]" in line]
    print(f"{name}: {len(failures)} seeds failed, {len(named)} of them on [{mutation.promise}]")
    for line in named[:1] or ["NOT CAUGHT", *failures]:
        print(f"  {line}", flush=True)
    return bool(named)


def main() -> int:
    names = [argument for argument in sys.argv[1:] if argument != "--check"] or list(MUTATIONS)
    if not set(names) <= set(MUTATIONS):
        sys.exit(f"{__doc__}Names: {', '.join(MUTATIONS)}")
    for name in names:
        patched(ROOT / MUTATIONS[name].file, MUTATIONS[name].patches)
    if "--check" in sys.argv:
        print(f"the patches of all {len(names)} mutations apply")
        return 0
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory) / "pinlane"
        shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"), copy_function=shutil.copyfile)
        # The target folder is shared, and without a version of its own a broken build could pass for the real one.
        manifest = copy / "Cargo.toml"
        head, key, rest = manifest.read_text().partition('\nversion = "')
        manifest.write_text(head + key + rest.replace('"', '+broken"', 1))
        results = [is_caught(name, copy) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
