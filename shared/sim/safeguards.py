"""Takes each safeguard out of a copy of the source, and shows which invariant of the simulator notices.

The product has no switch for any of this. A safeguard whose removal goes unnoticed fails the run.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = 5000


@dataclass(frozen=True)
class Safeguard:
    name: str
    file: str
    code: str
    without: str


SAFEGUARDS = [
    Safeguard(
        "the fence",
        "engine/src/plan/observe/reports.rs",
        "if !edit.worker.state.is_live() {",
        "if !edit.worker.state.is_live() && (presence != Presence::There || status.is_none()) {",
    ),
    Safeguard(
        "the wait for protection",
        "engine/src/plan/observe/worker_state.rs",
        "worker.agent_is_ready(status) && safe",
        "worker.agent_is_ready(status)",
    ),
    Safeguard(
        "the attempt check",
        "engine/src/plan/observe/reports.rs",
        "find(|report| report.attempt == held.attempt)",
        "find(|report| report.attempt.0[..24] == held.attempt.0[..24])",
    ),
    Safeguard(
        "the cancel tombstone",
        "engine/src/transition/admit.rs",
        "Some(Record::Cancel(cancel)) => Some(cancel),",
        "",
    ),
    Safeguard(
        "the lease",
        "control/src/scaler/lease.rs",
        "lease.holder.is_some() && lease.until > clock.now()",
        "false",
    ),
    Safeguard(
        "paging",
        "control/src/store.rs",
        "Some(next) => query.after = Some(next),",
        "Some(_) => return Ok(items),",
    ),
    Safeguard(
        "the outbox",
        "control/src/notifier.rs",
        '"an event stays in the outbox")).ok()?;',
        '"an event stays in the outbox")).ok();',
    ),
    Safeguard(
        "the agent's session",
        "engine/src/plan/observe/reports.rs",
        "position(|held| report_of(status, held).is_none())",
        "position(|_| false)",
    ),
    Safeguard(
        "a dedicated tenant's hold on its machines",
        "engine/src/plan/place/room.rs",
        "Use::Only(owner) => owner == tenant,",
        "Use::Only(_) => true,",
    ),
    Safeguard(
        "reading the meter before an attempt ends",
        "engine/src/plan/change.rs",
        "self.worker.read_meter(self.metered_until);\n        let held",
        "self.worker.meter.read_at = Some(self.metered_until);\n        let held",
    ),
    Safeguard(
        "the fresh grace period",
        "engine/src/plan/observe/heartbeats.rs",
        "silent >= grace && (is_calm(snapshot) || silent >= CEILING)",
        "silent >= grace",
    ),
    Safeguard(
        "counting withdrawn requests",
        "engine/src/plan/provider/ec2/targets.rs",
        "state.requested.max(counts",
        "state.target.max(counts",
    ),
    Safeguard(
        "the condition on a worker's write",
        "engine/src/transition/mod.rs",
        "Record::Worker(after)).expecting(expect)",
        "Record::Worker(after))",
    ),
    Safeguard(
        "ending a machine by its id",
        "engine/src/plan/provider/ec2/actuate.rs",
        "= by_id.map(",
        "= by_id.take(0).map(",
    ),
    Safeguard(
        "reserving a worker for a large trial",
        "engine/src/plan/place/supply.rs",
        "room.take(needs);\n            room.awaited = true;",
        "room.awaited = true;",
    ),
    Safeguard(
        "holding a task that nobody can start",
        "engine/src/plan/observe/false_starts.rs",
        "if let Some(hold) = failing.hold(now) {",
        "if let Some(hold) = failing.hold(now).filter(|_| false) {",
    ),
    Safeguard(
        "giving up on an agent that keeps restarting",
        "engine/src/plan/observe/reports.rs",
        " || !give_up_on_restarts(edit)",
        "",
    ),
    Safeguard(
        "keeping a trial from an older agent",
        "engine/src/plan/place/queues.rs",
        "self.lacking_features(worker, snapshot).is_none()",
        "true",
    ),
    Safeguard(
        "catching a message's panic",
        "control/src/intake/mod.rs",
        "match contain(self.apply(arrival)).await {",
        "match Ok::<_, String>(self.apply(arrival).await) {",
    ),
]


def mutated(safeguard: Safeguard, root: Path) -> str:
    source = (root / "shared" / safeguard.file).read_text()
    if source.count(safeguard.code) != 1:
        sys.exit(f"{safeguard.file} no longer has exactly one place for {safeguard.name}; update this list")
    return source.replace(safeguard.code, safeguard.without)


def verdict(safeguard: Safeguard, copy: Path) -> str | None:
    """The first seed that fails without the safeguard, and the invariant that it breaks."""
    file = copy / "shared" / safeguard.file
    original = file.read_text()
    file.write_text(mutated(safeguard, copy))
    try:
        build = ["cargo", "build", "--quiet", "--profile", "soak", "-p", "spillway-sim", "--bin", "soak"]
        quick = {"CARGO_TARGET_DIR": "target", "CARGO_PROFILE_SOAK_OPT_LEVEL": "1", "RUSTFLAGS": "-Awarnings"}
        subprocess.run(build, cwd=copy, env=os.environ | quick, check=True)
    finally:
        file.write_text(original)
    soak = subprocess.run([copy / "target/soak/soak", str(SEEDS)], capture_output=True, text=True, check=False)
    found = re.search(r"^seed (\d+) breaks (\w+): (.*)", soak.stdout, re.MULTILINE)
    return found and f"{found[2]} | {found[1]} | {found[3]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the safeguards whose names contain one of these")
    parser.add_argument("--check", action="store_true", help="only check that each can still be found in the source")
    arguments = parser.parse_args()
    for safeguard in SAFEGUARDS:
        mutated(safeguard, ROOT)
    if arguments.check:
        return 0

    copy = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "safeguards"
    for folder in ["functions", "shared", "tests"]:
        shutil.rmtree(copy / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, copy / folder, copy_function=shutil.copy)
    for name in ["Cargo.toml", "Cargo.lock"]:
        shutil.copy(ROOT / name, copy)
    unnoticed = 0
    for safeguard in SAFEGUARDS:
        if not arguments.names or any(name in safeguard.name for name in arguments.names):
            found = verdict(safeguard, copy)
            unnoticed += found is None
            print(f"| {safeguard.name} | {found or f'NOT NOTICED in {SEEDS} seeds'} |", flush=True)
    return 1 if unnoticed else 0


if __name__ == "__main__":
    sys.exit(main())
