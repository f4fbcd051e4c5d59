"""Snakemake's own tests for executor plugins. They run in the environment that has Snakemake.

Their other base class needs an S3 server, and runs the same two workflows.
"""

from snakemake.common import tests
from snakemake_executor_plugin_pilotage import ExecutorSettings


class TestWorkflows(tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "pilotage"

    def get_executor_settings(self):
        return ExecutorSettings(cpus="4")
