import pytest

from loopctl import Campaign
from loopctl.campaign.file import CampaignFile


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("shots = 300", "shot = 300", "stop: unknown key 'shot'. Did you mean 'shots'"),
        ("shots = 300", "shots = -1", "stop.shots"),
        ("rate_hz = 20", "rate = 20", "adapter.laser: unknown key 'rate'. Did you mean 'rate_hz'"),
        (
            "min = -100, max = 100",
            "min = 100, max = -100",
            "knobs.focus_um: min (100) must be less",
        ),
        ("spot_um(4, focus_um)", "spot_um(4, focus)", "Did you mean 'focus_um'"),
        ('maximize = "e_max_mev"', 'maximize = "emax"', "Did you mean 'e_max_mev'"),
        ("[[goals]]", "[goals]", "Write [[goals]], with double brackets"),
        ("[stop]", "[stop", "not valid TOML"),
        (
            "[adapter.laser]",
            '[adapter]\naddress = "tcp://127.0.0.1:1"\n[adapter.laser]',
            "exactly one",
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cure(cli, tmp_path, old, new, named):
    path = Campaign.init(tmp_path / "scan.toml").file
    path.write_text(path.read_text().replace(old, new))
    answer = cli("run", path)
    assert answer.code == 2
    assert "scan.toml" in answer.err
    assert named in answer.err
    assert not (tmp_path / "scan").exists()


def test_a_file_saved_by_notepad_reads_the_same(tmp_path):
    path = Campaign.init(tmp_path / "scan.toml").file
    clean = CampaignFile.read(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert CampaignFile.read(path) == clean


def test_paths_start_at_the_files_own_folder(tmp_path):
    path = Campaign.init(tmp_path / "plans" / "scan.toml").file
    path.write_text('warm_start = "../monday"\n' + path.read_text())
    assert CampaignFile.read(path).warm_start == str((tmp_path / "monday").resolve())


def test_init_never_overwrites(cli, tmp_path):
    (tmp_path / "scan.toml").write_text("mine")
    assert cli("init", tmp_path / "scan.toml").code == 2
    assert (tmp_path / "scan.toml").read_text() == "mine"
