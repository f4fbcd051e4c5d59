import pytest

from pilotage.core.model.settings import Settings
from pilotage.inputs.options.job_options import job_options


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def options():
    return lambda **values: job_options(values, Settings())


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save


@pytest.fixture
def spelt_out():
    """Each job of some work, as its template and the values for its placeholders."""
    from pilotage.core.model.spec import Blanks, index_at

    def jobs(work):
        return [
            (stage.template, Blanks(stage.rows[at] if stage.rows else (), index_at(stage.indices, at), 77, 2))
            for stage in work.stages
            for at in range(len(stage))
        ]

    return jobs


@pytest.fixture
def commands(spelt_out):
    return lambda work: [blanks.command(template.program) for template, blanks in spelt_out(work)]


@pytest.fixture
def variables(spelt_out):
    return lambda work: [
        {name.decode(): blanks.fill(text).decode() for name, text in template.program.env}
        for template, blanks in spelt_out(work)
    ]
