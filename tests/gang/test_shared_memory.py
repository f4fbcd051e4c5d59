import os

from pilotage.gang.mpi.shared_memory import shared_memory


def test_a_folder_goes_with_its_ranks_and_an_abandoned_one_with_the_next_job(tmp_path):
    with shared_memory("running", b"/nonexistent", tmp_path) as variables:
        assert set(variables.values()) == {bytes(tmp_path / "pilotage-mpi-running")}
        for name in ("pilotage-mpi-abandoned", "another-programs"):
            (tmp_path / name).mkdir()
        for folder in tmp_path.iterdir():
            (folder / "segment").touch()
            os.utime(folder, (0, 0))
        with shared_memory("next", b"/nonexistent", tmp_path):
            left = sorted(os.listdir(tmp_path))
    assert left == ["another-programs", "pilotage-mpi-next", "pilotage-mpi-running"]
    assert os.listdir(tmp_path) == ["another-programs"]
