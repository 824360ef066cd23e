"""A stand-in for OpenPBS, which answers as its manual and its source say: `pbs.py DIR COMMAND ARGUMENTS`.

A job starts at once, with PBS's variables and none of the submitter's. `DIR/cap` limits the jobs that are alive.
"""

import contextlib
import getopt
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

SITE = Path(sys.argv[1])
NODE_CPUS = 16


def path_of(job: str) -> Path:
    return SITE / f"{job}.job"


def alive(job: str) -> dict[str, Any] | None:
    """Without a history, PBS forgets a job as it ends."""
    if not path_of(job).exists() or (SITE / f"{job}.ended").exists():
        return None
    return dict(json.loads(path_of(job).read_text()))


def all_alive() -> list[str]:
    return [path.stem for path in SITE.glob("*.job") if alive(path.stem)]


def fail(code: int, words: str) -> int:
    print(f"{sys.argv[2]}: {words}", file=sys.stderr)
    return code


def qsub(arguments: list[str]) -> int:
    pairs, [script] = getopt.getopt(arguments, "hN:q:l:r:S:j:o:")
    options = dict(pairs)
    resources = dict(value.split("=", 1) for flag, value in pairs if flag == "-l")
    chunk = dict(part.split("=") for flag, value in pairs if value.startswith("select=") for part in value.split(":"))
    if options.get("-q", "workq") != "workq":
        return fail(170, "Unknown queue")
    if int(resources["walltime"].split(":")[0]) > 24:
        return fail(188, "Job violates queue and/or server resource limits")
    if (SITE / "cap").exists() and len(all_alive()) >= int((SITE / "cap").read_text()):
        return fail(38, "would exceed queue generic's per-user limit")

    job = f"{len(list(SITE.glob('*.job'))) + 1}.server"
    facts: dict[str, Any] = {"Job_Name": options["-N"], "job_state": "R", "Rerunable": options.get("-r") != "n"}
    cpus = chunk.get("ncpus", "1")
    if "-h" in options:
        facts |= {"job_state": "H"}
    elif int(cpus) > NODE_CPUS:
        comment = f"Can Never Run: Insufficient amount of resource: ncpus (R: {cpus} A: {NODE_CPUS} T: {NODE_CPUS})"
        facts |= {"job_state": "Q", "comment": comment}
    else:
        # PBS spools the output, and delivers it when the job ends.
        run = 'trap : TERM; "$0" "$1" >"$2.spool" 2>&1; mv "$2.spool" "$3"; touch "$2.ended"'
        command = ["sh", "-c", run, options.get("-S", "/bin/sh"), script, str(SITE / job), options["-o"]]
        variables = {"PATH": "/usr/bin:/bin", "HOME": str(SITE), "PBS_JOBID": job, "NCPUS": cpus}
        quiet: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        facts["session_id"] = subprocess.Popen(command, cwd=SITE, env=variables, start_new_session=True, **quiet).pid
    path_of(job).write_text(json.dumps(facts))
    print(job)
    return 0


def qstat(job: str, facts: dict[str, Any]) -> None:
    print(f"Job Id: {job}")
    for name, value in facts.items():
        line = f"    {name} = {value}"
        print("\n\t".join(line[at : at + 78] for at in range(0, len(line), 78)))
    print()


def qdel(job: str, facts: dict[str, Any]) -> None:
    if "session_id" not in facts:
        (SITE / f"{job}.ended").touch()
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(facts["session_id"], signal.SIGTERM)


def main(command: str, arguments: list[str]) -> int:
    if command == "qsub":
        return qsub(arguments)
    if command == "qselect":
        print("\n".join(all_alive()))
        return 0
    code = 0
    for job in getopt.getopt(arguments, "f")[1]:
        if facts := alive(job):
            {"qstat": qstat, "qdel": qdel}[command](job, facts)
        else:
            code = fail(153, f"Unknown Job Id {job}")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[2], sys.argv[3:]))
