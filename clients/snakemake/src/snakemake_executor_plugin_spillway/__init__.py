"""`snakemake --executor spillway`. Snakemake finds a plugin by these three names."""

from ._executor import Executor
from ._settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
