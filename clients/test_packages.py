"""The packages as users get them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from local_stack import CLIENTS

EXECUTOR = """
import pathlib, spillway
with spillway.Executor(task="python") as pool:
    print(list(pool.map(lambda n: n * n, [2, 3])), *pathlib.Path(spillway.__file__).parent.glob("py.typed"))
"""
PLUGIN = """
import sys, snakemake.cli
sys.modules["spillway"] = None  # It is installed alone.
import snakemake_executor_plugin_spillway as plugin
print(plugin.__file__)
snakemake.cli.main("--executor spillway --spillway-task python --jobs 1 --scheduler greedy".split())
"""


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture(params=["wheel", "git"])
def install(request, tmp_path, monkeypatch):
    """Installs one of them in `site`, with nothing but a wheel or a repository to go by."""
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-build-isolation", "--no-index"]
    repository = tmp_path / "repository"
    shutil.copytree(CLIENTS, repository / "clients", symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    def install(package):
        if request.param == "wheel":
            run(*pip, "wheel", *offline, repository / "clients" / package, cwd=tmp_path)
            (requirement,) = tmp_path.glob("*-py3-none-any.whl")
        else:
            for words in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m", "a"]):
                run("git", *words, cwd=repository)
            requirement = f"git+file://{repository}#subdirectory=clients/{package}"
        run(*pip, "install", *offline, "--target", "site", requirement, cwd=tmp_path)
        shutil.rmtree(repository)

    return install


def test_the_package_runs_outside_the_checkout(install, tmp_path):
    install("python")
    assert run(sys.executable, "-c", EXECUTOR, cwd=tmp_path) == f"[4, 9] {tmp_path}/site/spillway/py.typed\n"


def test_the_plugin_runs_outside_the_checkout(install, tmp_path):
    install("snakemake")
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/Snakefile").write_text("rule a:\n  output: 'a'\n  shell: 'echo $SPILLWAY_TASK > a'")
    assert run(sys.executable, "-c", PLUGIN, cwd=tmp_path / "lab").startswith(f"{tmp_path}/site/")
    assert Path(tmp_path, "lab/a").read_text() == "python\n"
