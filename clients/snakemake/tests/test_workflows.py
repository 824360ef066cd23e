"""The `snakemake` command, as a user runs it."""

import os
import signal
import subprocess
import sys
import textwrap
import uuid
from pathlib import Path

import pytest
from local_stack import wait_for
from snakemake_executor_plugin_spillway._needs import needs_of
from snakemake_interface_common.exceptions import WorkflowError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "my lab").mkdir()
    monkeypatch.chdir(tmp_path / "my lab")


@pytest.fixture
def batch():
    return f"workflow-{uuid.uuid4().hex}"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def start(*args):
    command = [sys.executable, "-m", "snakemake", "--executor", "spillway", "--jobs", "8", "--scheduler", "greedy"]
    return subprocess.Popen([*command, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def snakemake(*args, code=0):
    process = start(*args)
    said = process.communicate()[0]
    assert process.returncode == code, said
    return said


def test_files_of_every_kind_go_there_and_back(client, batch, monkeypatch):
    snakefile = """
        configfile: "config.yaml"
        envvars: "SECRET"
        SAMPLES = sorted(glob_wildcards("data/{sample}.txt").sample)

        rule total:
            input: counts=expand("counts/{sample}", sample=SAMPLES), unit="../unit"
            output: protected("../total.txt"), link="link"
            run:
                words = [open(path).read() for path in [*(f"{it}/n" for it in input.counts), input.unit]]
                print(*words, open("notes.tsv").read(), os.environ["SECRET"], file=open(output[0], "w"), flush=True)
                os.symlink(input.unit, output.link)

        rule count:
            input: "data/{sample}.txt"
            output: temp(directory("counts/{sample}"))
            log: "logs/{sample}.log"
            script: "scripts/count.py"
    """
    script = """
        import os, pathlib
        os.mkdir(snakemake.output[0])
        size = os.path.getsize(snakemake.input[0])
        pathlib.Path(snakemake.output[0], "n").write_text(str(size * snakemake.config["by"]))
        pathlib.Path(snakemake.log[0]).write_text(str(sum(path.exists() for path in pathlib.Path("data").iterdir())))
    """
    data = {"data/a.txt": "x" * 2_000_000, "data/é b.txt": "xyz", "../unit": "bytes", "notes.tsv": "noted"}
    write({"Snakefile": snakefile, "scripts/count.py": script, "config.yaml": "by: 2", "counts/a/stale": "", **data})
    monkeypatch.setenv("SECRET", "it's $ecret")
    options = ["--spillway-task", "python", "--spillway-batch", batch, "--spillway-include", "notes.tsv"]
    snakemake("--forceall", *options)
    assert Path("../total.txt").read_text() == "4000000 6 bytes noted it's $ecret\n"
    assert Path("../total.txt").stat().st_mode & 0o222 == 0 and Path("link").read_text() == "bytes"
    # Each job could read its own sample alone.
    assert [path.read_text() for path in Path("logs").iterdir()] == ["1", "1"] and not list(Path().glob("counts/*"))
    assert "ecret" not in str([client.trial(row["id"]).status() for row in client.results(batch)])
    assert "Nothing to be done" in snakemake(*options)


def test_a_job_after_a_checkpoint_finds_its_inputs():
    snakefile = """
        def parts(wildcards):
            names = glob_wildcards(checkpoints.split.get().output[0] + "/{name}").name
            return expand("upper/{name}", name=sorted(name for name in names if name[0] != "."))

        rule join:
            input: parts
            output: "joined"
            shell: "cat {input} > {output}"

        checkpoint split:
            output: directory("parts")
            shell: "mkdir parts; echo a > parts/1; echo b > parts/2"

        rule upper:
            input: "parts/{name}"
            output: "upper/{name}"
            localrule: True
            shell: "tr a-z A-Z < {input} > {output}"
    """
    write({"workflow/Snakefile": snakefile})
    snakemake()
    assert Path("joined").read_text() == "A\nB\n"


def test_resources_become_needs_and_each_failure_has_its_reason(client, batch, tmp_path):
    snakefile = """
        rule all:
            input: "trained", "broken", "huge", config["far"]

        rule train:
            output: "trained"
            threads: 3
            resources: mem="2GB", gpu=1, gpu_model="A10G", runtime="10m"
            shell: "echo {threads} $CUDA_VISIBLE_DEVICES > {output}"

        rule broken:
            output: "broken"
            log: "broken.log"
            shell: "echo half > {output}; echo no camera > {log}; exit 3"

        rule huge:
            output: "huge"
            resources: gpu=64
            shell: "touch {output}"

        rule elsewhere:
            output: config["far"]
            shell: "false"
    """
    write({"Snakefile": snakefile})
    said = snakemake("--keep-going", "--spillway-batch", batch, "--config", f"far={tmp_path}/elsewhere", code=1)
    assert Path("trained").read_text() == "3 0\n"
    assert Path("broken.log").read_text() == "no camera\n" and not Path("broken").exists()
    trials = {row["input.rules"][0]: client.trial(row["id"]).status() for row in client.results(batch)}
    needs = trials["train"]["needs"]
    assert (needs["cpus"], needs["gpus"], needs["gpu"], trials["train"]["timeout_seconds"]) == (3, 1, "A10G", 600)
    assert needs["memory"] == "1907MiB" and trials["huge"]["code"] == "no_fit" and trials["huge"]["reason"] in said
    assert "/elsewhere cannot be brought back" in said and set(trials) == {"train", "broken", "huge"}


def test_a_resource_that_is_no_number_is_named():
    assert needs_of(2, {"nvidia_gpu": "2", "vram_mb": 16000}) == {"cpus": 2, "gpus": 2, "vram": "16000MB"}
    with pytest.raises(WorkflowError, match="gpu must be a whole number, not 'a100'"):
        needs_of(1, {"gpu": "a100"})


def test_a_task_that_takes_no_command_gets_the_lines_to_add():
    write({"Snakefile": "rule a:\n  output: 'a'\n  shell: 'touch a'"})
    assert "[tasks.twice]\nany_command = true" in snakemake("--spillway-task", "twice", code=1)


def test_ctrl_c_cancels_the_trials(client, batch, tmp_path):
    write({"Snakefile": f"rule a:\n  output: 'a'\n  shell: 'echo $$ > {tmp_path}/pid; sleep 600'"})
    process = start("--spillway-batch", batch)
    pid = wait_for("the job", lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
    process.send_signal(signal.SIGINT)
    assert "Terminating" in process.communicate()[0]
    assert [row["state"] for row in client.results(batch)] == ["cancelled"] and not os.path.exists(f"/proc/{pid}")
