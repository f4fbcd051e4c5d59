"""The test bed itself works, so that a failure elsewhere is the product's."""

import subprocess


def test_a_batch_job_reports_its_output_and_exit_code(slurm):
    job = slurm.wait(slurm.sbatch("srun printenv SLURMD_NODENAME; exit 7", "--nodes=4"))
    assert (job.state, job.exit_code) == ("FAILED", 7)
    assert sorted(job.output.split()) == ["n1", "n2", "n3", "n4"]


def test_reset_brings_back_a_drained_node(slurm):
    slurm.run("scontrol", "update", "NodeName=n2", "State=drain", "Reason=test")
    assert slurm.node_states()["n2"] == "drained"
    slurm.reset()
    assert set(slurm.node_states().values()) == {"idle"}


def test_only_the_image_without_a_shell_lacks_one(apptainer):
    def shells(image):
        argv = ["apptainer", "exec", "--containall", image, "find", "/bin", "-name", "sh"]
        return subprocess.check_output(argv, env=apptainer.env, text=True).split()

    assert shells(apptainer.image) == shells(apptainer.sandbox) == ["/bin/sh"]
    assert shells(apptainer.noshell_image) == []
