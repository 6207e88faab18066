from loopwarden import locations
from loopwarden.onboarding import SettingsFile


def test_the_systems_settings_are_never_written_and_hiding_them_is_known(tmp_path, monkeypatch):
    system = tmp_path / "system.toml"
    system.write_text("autostart = false\n")
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", system)
    file = SettingsFile()
    file.set_mode("observe")
    file.save()
    assert (file.path, file.hides) == (locations.user_config(), system)
    assert system.read_text() == "autostart = false\n"
    assert SettingsFile().hides is None
