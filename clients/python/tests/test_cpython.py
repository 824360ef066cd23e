"""CPython's own tests of executors, from an installed Python of this version."""

import importlib
import importlib.util
import sys
import unittest
from pathlib import Path

import cloudpickle
import pytest
import spillway
import test

LOCAL = "it starts a standard executor by name, and reads what the call prints on its own stdout"
BROKEN = "it expects BrokenProcessPool, and here a dead process fails only its own call"
INTERNALS = "it looks into a process pool, or shares a multiprocessing object with the call"
CANNOT_APPLY = {
    "test_interpreter_shutdown": LOCAL,
    "test_submit_after_interpreter_shutdown": LOCAL,
    "test_hang_gh83386": LOCAL,
    "test_cancel_futures": "it expects a call to have started in the instant after its submit",
    "test_traceback": "it expects the process pool's private class as the cause",
    "test_max_workers_too_large": "it is about Windows' limit on processes",
    "test_exit_at_task_unpickle": BROKEN,
    "test_error_at_task_unpickle": BROKEN,
    "test_crash_at_task_unpickle": BROKEN,
    "test_crash_during_func_exec_on_worker": BROKEN,
    "test_crash_during_result_pickle_on_worker": BROKEN,
    "test_error_during_result_unpickle_in_result_handler": BROKEN,
    "test_exit_during_result_unpickle_in_result_handler": BROKEN,
    "test_killed_child": BROKEN,
    "test_shutdown_deadlock": BROKEN,
    "test_ressources_gced_in_workers": INTERNALS,
    "test_saturation": INTERNALS,
    "test_idle_process_reuse_one": INTERNALS,
    "test_idle_process_reuse_multiple": INTERNALS,
    "test_max_tasks_per_child": INTERNALS,
    "test_max_tasks_per_child_defaults_to_spawn_context": INTERNALS,
    "test_max_tasks_early_shutdown": INTERNALS,
    "test_shutdown_deadlock_pickle": INTERNALS,
    # Since Python 3.11.5.
    "test_crash_big_data": BROKEN,
    "test_gh105829_should_not_deadlock_if_wakeup_pipe_full": INTERNALS,
    "test_python_finalization_error": INTERNALS,
}
SUITES = {
    "test_process_pool": "ProcessPoolExecutorTest",
    "test_shutdown": "ExecutorShutdownTest",
    "test_wait": "WaitTests",
    "test_as_completed": "AsCompletedTests",
    "test_deadlock": "ExecutorDeadlockTest",
}

# Many builds of Python leave these tests out, and Debian has them in a package.
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
test.__path__.append(str(Path(f"/usr/lib/python{VERSION}/test")))
if importlib.util.find_spec("test.test_concurrent_futures") is None:
    raise RuntimeError(f"this Python lacks test.test_concurrent_futures; install libpython{VERSION}-testsuite")
cpython = importlib.import_module("test.test_concurrent_futures")
# The workers need not have them.
cloudpickle.register_pickle_by_value(cpython)


def part(name):
    """They were one file until Python 3.11.5."""
    return importlib.import_module(f"{cpython.__name__}.{name}") if hasattr(cpython, "__path__") else cpython


class OnSpillway(part("util").ExecutorMixin, unittest.TestCase):
    @pytest.fixture(autouse=True)
    def connect(self, client):
        def make(max_workers=None, mp_context=None):
            return spillway.Executor(client=client, max_workers=max_workers)

        self.executor_type = make

    def get_context(self):
        return None


def adapted(suite):
    skipped = {name: unittest.skip(why)(lambda _: None) for name, why in CANNOT_APPLY.items() if hasattr(suite, name)}
    return type(f"Test{suite.__name__}", (suite, OnSpillway), skipped)


globals().update({f"Test{name}": adapted(getattr(part(module), name)) for module, name in SUITES.items()})
