"""A job whose payload runs in one container, with the job's folder and variables."""

from pilotage.ce.attempt import Attempt
from pilotage.ce.drivers import shell
from pilotage.ce.drivers.container.images import with_images
from pilotage.ce.drivers.container.launch import GPU_FLAGS, ContainerPlan, ContainerRun, job_variables
from pilotage.core.payload.binds import Bind

# Bound over the image's own, these would replace the software that the image was chosen for.
_SYSTEM_FOLDERS = frozenset(b"/ /bin /dev /etc /lib /lib64 /opt /proc /sbin /sys /usr /usr/bin /var".split())


def launch_container(attempt: Attempt, image: bytes) -> None:
    with_images(attempt, [image], lambda paths: _start(attempt, paths[image]))


def _start(attempt: Attempt, image: bytes) -> None:
    def started() -> None:
        attempt.enter = run.entering_words()
        if attempt.job.command:
            attempt.payloads.append(run.pid)
        attempt.mark_started()

    run = ContainerRun(attempt, _plan(attempt, image), started, attempt.conclude)
    run.start()


def _plan(attempt: Attempt, image: bytes) -> ContainerPlan:
    job, scratch = attempt.job, attempt.scratch
    needs_bash = isinstance(job.command, bytes) or job.setup is not None or not job.command
    argv: tuple[bytes, ...]
    if not job.command:
        # An idle member proves that its image starts, then waits on a pipe that nobody writes to.
        argv = (b"bash", b"-c", b"read -r <> <(:)")
    elif isinstance(job.command, bytes) or needs_bash:
        argv = tuple(shell.bash_words(shell.script_of(job), job.pipefail, scratch))
    else:
        argv = job.command
    folders = [job.cwd] * (job.cwd not in _SYSTEM_FOLDERS) + [scratch.path]
    # A long script is passed as a file too.
    if needs_bash or job.files or job.script or job.ready or attempt.pipelines:
        folders.append(scratch.private_folder())
    # The runtime carries variables as JSON, which mangles all but UTF-8.
    fragile = {name: value for name, value in attempt.env.items() if not _is_utf8(value) and name != b"PATH"}
    return ContainerPlan(
        image,
        argv,
        job.cwd,
        inherited={name: value for name, value in attempt.env.items() if name not in attempt.own_env},
        env=fragile | job_variables(attempt),
        binds=tuple(Bind(folder, folder) for folder in folders),
        flags=(*GPU_FLAGS[attempt.job.gpu_kind], *(b"--bind=" + bind for bind in attempt.job.binds)),
        program_name=argv[0],
        may_use_host_bash=needs_bash,
    )


def _is_utf8(value: bytes) -> bool:
    return value.decode(errors="replace").encode() == value
