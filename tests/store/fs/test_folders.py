import pytest

from storemend.store.fs import system


@pytest.mark.parametrize(
    ("name", "variables", "data", "config"),
    [
        ("linux", {}, ".local/share", ".config"),
        ("linux", {"XDG_DATA_HOME": "d", "XDG_CONFIG_HOME": "c"}, "d", "c"),
        ("macos", {}, "Library/Application Support", "Library/Application Support"),
        ("macos", {"XDG_DATA_HOME": "d"}, "d", "Library/Application Support"),
        ("windows", {"XDG_DATA_HOME": "d"}, "AppData/Local", "AppData/Roaming"),
        ("windows", {"LOCALAPPDATA": "l", "APPDATA": "r"}, "l", "r"),
    ],
)
def test_the_folders_of_each_system(home, monkeypatch, name, variables, data, config):
    monkeypatch.setattr(system, "NAME", name)
    for variable, folder in variables.items():
        monkeypatch.setenv(variable, str(home / folder))
    assert system.data_folder() == home / data / "storemend"
    assert system.config_folder() == home / config


@pytest.mark.parametrize("value", ["", "relative"])
def test_a_variable_that_is_no_full_path_is_ignored(home, monkeypatch, value):
    monkeypatch.setenv("XDG_STATE_HOME", value)
    assert system.standard_folder("XDG_STATE_HOME") == home / ".local/state"
