"""Snakemake finds its executor plugins by this package's name."""

from pilotage.integrations.snakemake import Executor, ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
