"""DIRAC's real JobAgent, with the services that it calls replaced. Runs in DIRAC's own environment."""

import os
import sys
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

DATABASE_DRIVERS = (
    "MySQLdb MySQLdb.cursors opensearchpy opensearchpy.exceptions opensearchpy.helpers opensearch_dsl"
)
NO_MATCH = 1510
contacts = []
"""Every attempt of this process to reach the network. Each is refused."""


def _refuse_network(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        contacts.append(f"{event} {arguments}")
        raise OSError("the tests contact nothing")


def ok(value=None):
    return {"OK": True, "Value": value}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting at line {condition.__code__.co_firstlineno}"
        time.sleep(0.01)


class Grid:
    def __init__(self, local_ce, processors=3, proxy="", settings=()):
        sys.addaudithook(_refuse_network)
        sys.modules.update({name: MagicMock() for name in DATABASE_DRIVERS.split()})
        self.waiting, self.requests, self.rescheduled, self.states = deque(), [], [], {}
        self._proxy = proxy
        _configure(local_ce, processors, dict(settings))
        from DIRAC.Resources.Computing import InProcessComputingElement as in_process  # noqa: N813
        from DIRAC.WorkloadManagementSystem.Agent import JobAgent as module  # noqa: N813

        self._replace_services(module)
        module.CG2Manager = in_process.CG2Manager = _WithoutCgroups
        self.agent = module.JobAgent("WorkloadManagement/JobAgent", "WorkloadManagement/JobAgent")
        self.agent._setupProxy = lambda owner, group: ok()
        initialized = self.agent.initialize()
        assert initialized["OK"], initialized
        self.ce = self.agent.computingElement

    def match(self, job_id, script, attributes=""):
        """One cycle of the agent, in which the matcher has this job for it."""
        path = Path(f"payload-{job_id}-{len(self.requests)}.sh").absolute()
        path.write_text(script)
        jdl = f'[JobID = {job_id}; Executable = "{path}"; {attributes}]'
        self.waiting.append({"JobID": job_id, "JDL": jdl, "Owner": "owner", "Group": "group"})
        return self.agent.execute()

    def wait_for_results(self, *job_ids):
        """Until each has a result that the agent has read, or has yet to."""
        wait_until(
            lambda: all(str(i) in self.ce.taskResults or str(i) not in self.agent.jobs for i in job_ids)
        )

    def _replace_services(self, module):
        def client(**calls):
            return lambda: SimpleNamespace(**calls)

        module.MatcherClient = client(requestJob=self._request_job)
        module.JobManagerClient = client(rescheduleJob=lambda job: ok(self.rescheduled.append(int(job))))
        module.JobMonitoringClient = client(getJobsStatus=self._status)
        module.PilotManagerClient = client(setPilotStatus=lambda *_: ok())
        module.JobReport = self._report
        module.writeChainToTemporaryFile = self._write_proxy

    def _request_job(self, description):
        self.requests.append(description)
        if not self.waiting:
            return {"OK": False, "Errno": NO_MATCH, "Message": "No match found"}
        self.states[self.waiting[0]["JobID"]] = "Matched"
        return ok(self.waiting.popleft())

    def _status(self, job):
        """A payload says that it is Running by making a file, as the real wrapper tells the server."""
        return ok({int(job): {"Status": "Running" if Path(f"running-{job}").exists() else "Matched"}})

    def _report(self, job, _source):
        def set_status(status="", **details):
            if status:
                self.states[int(job)] = (
                    f"{status}: {details.get('applicationStatus') or details['minorStatus']}"
                )
            return ok()

        return SimpleNamespace(setJobStatus=set_status, setJobParameter=lambda **_: ok(), commit=ok)

    def _write_proxy(self, _chain):
        Path("chain").write_text(self._proxy)
        return ok("chain")


class _WithoutCgroups:
    def setUp(self):
        return {"OK": False, "Message": "cgroups are left alone"}

    def systemCall(self, *arguments, ceParameters, **options):  # noqa: N802, N803
        from DIRAC.Core.Utilities.Subprocess import systemCall

        return systemCall(*arguments, **options)


def _configure(local_ce, processors, settings):
    from DIRAC.ConfigurationSystem.Client.ConfigurationData import gConfigurationData

    Path("pilot.cfg").touch()
    agent = "/Systems/WorkloadManagement/Agents/JobAgent"
    options = {
        "/AgentJobRequirements/ExtraOptions": "pilot.cfg",
        "/LocalSite/LocalCE": local_ce,
        "/LocalSite/Site": "Test.Site.org",
        "/LocalSite/NumberOfProcessors": processors,
        "/LocalSite/MaxRAM": 4096,
        "/LocalSite/InstancePath": os.getcwd(),
        "/LocalSite/CPUTimeLeft": 100000,
        f"{agent}/PollingTime": 0,
        f"{agent}/SubmissionDelay": 0,
        f"{agent}/JobWrapperTemplate": Path(__file__).with_name("wrapper_template.py"),
    }
    for name, value in (options | settings).items():
        gConfigurationData.setOptionInCFG(name, str(value))
