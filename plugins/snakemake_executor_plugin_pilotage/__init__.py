"""Snakemake finds its executor plugins by this package's name."""

from pilotage.integrations.snakemake import ExecutorSettings, common_settings
from pilotage.integrations.snakemake import SnakemakeExecutor as Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
