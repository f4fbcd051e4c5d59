"""Kubeflow's MPIJob files, under real Apptainer."""

import pytest

from gang_rig import EXAMPLES, FAMILIES, check_allreduce, fleet, image_with_the_hosts_mpi, members_processes

EXAMPLE = (EXAMPLES / "mpijob.yaml").read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_the_launchers_plain_mpirun_starts_ranks_in_the_workers(pilotage, apptainer, built, family):
    flags = image_with_the_hosts_mpi(pilotage.folder / "image", apptainer, built / f"allreduce.{family}")
    for name in ("UCX_NET_DEVICES", "OMPI_MCA_oob_tcp_if_include", "OMPI_MCA_btl_tcp_if_include"):
        flags += ("--env", f"{name}=lo")
    fleet(pilotage, 2, 2, env=apptainer.env)
    pilotage.submit(*flags, pilotage.write("job.yaml", EXAMPLE.replace("[mpirun,", f"[mpirun.{family},")))
    (job,) = pilotage.wait_for(1, "Done", "Failed", timeout=150)
    assert job["state"] == "Done", pilotage("logs", 1, "--stderr").stdout
    ranks = check_allreduce(pilotage("logs", 1).stdout, 4)
    assert check_allreduce(pilotage("logs", 1, "--container", "launcher").stdout, 4) == ranks
    assert [rank["sharing_memory"] for rank in ranks] == ["2"] * 4
    members = job["attempts"][0]["members"]
    assert {member["pilot"] for member in members if member["role"] == "worker"} == {"p0", "p1"}
    assert (job["name"], job["resources"], job["time"]) == ("allreduce", {"cpus": 4}, 600)
    assert members_processes(pilotage) == []


def test_a_daemon_that_cannot_start_fails_the_job(pilotage, apptainer, built):
    image = pilotage.folder / "image"
    flags = image_with_the_hosts_mpi(image, apptainer, built / "allreduce.mpich")
    (image / "opt/mpirun").symlink_to("/usr/bin/mpirun.mpich")  # It looks for its daemon beside itself.
    job = pilotage.write("job.yaml", EXAMPLE.replace("[mpirun,", "[/opt/mpirun,"))
    done = pilotage("run", "-j", 4, *flags, job, env=apptainer.env, exit_code=1)
    assert "hydra_pmi_proxy: not found" in done.stderr


def test_a_launcher_with_a_path_of_its_own_still_finds_pilotage(pilotage, apptainer):
    launcher = "[pilotage, exec, worker, '0', --, sh, -c, 'echo $K_MPI_JOB_ROLE']\n"
    launcher += "              env: [{name: PATH, value: /bin}]"
    text = EXAMPLE.replace('[mpirun, -n, "4", /opt/allreduce]', launcher).replace(
        "replicas: 2", "replicas: 1"
    )
    done = pilotage(
        "run", "-j", 2, "--image", apptainer.sandbox, pilotage.write("job.yaml", text), env=apptainer.env
    )
    assert done.stdout == "worker\n"
