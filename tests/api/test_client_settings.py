"""Which settings hold in a client's method that takes settings of its own."""

from pilotage import Client
from pilotage.inputs.settings import load_settings


def offer_of_a_run(client, **settings):
    with client, client.running(**settings):
        assert client.wait(client.submit("true")).all_done
        (pilot,) = client.pilots()
    return pilot.cpus, pilot.tags


def test_a_method_changes_only_the_settings_that_it_names(tmp_path):
    client = Client(tmp_path, load_settings({"cpus": 3, "tags": ["big"]}))
    assert offer_of_a_run(client, cpus=1) == (1, ["big"])


def test_a_client_without_settings_sees_a_variable_that_was_set_after_it_was_made(tmp_path, monkeypatch):
    client = Client(tmp_path)
    monkeypatch.setenv("PILOTAGE_CONFIG_TAGS", "late")
    assert offer_of_a_run(client, cpus=1) == (1, ["late"])
