import pytest

from loopwarden.errors import BadSettings
from loopwarden.model.limits import Limits
from loopwarden.workspace.repository_rules import read_rules

FILE = """\
[rules]
stop_edits = 12
off = ["context"]

[[paths]]
match = ["docs/", "*.snap", "!docs/conf.py"]
off = ["edits"]

[[paths]]
match = ["*.md"]
stop_edits = 30
"""


@pytest.fixture
def read(tmp_path):
    def written(content):
        file = tmp_path / ".loopwarden.toml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rules(file)

    return written


@pytest.mark.parametrize(
    ("path", "stop_edits", "off"),
    [
        (None, 12, {"time", "context"}),
        ("docs/conf.py", 12, {"time", "context"}),
        ("web/cart.snap", 12, {"time", "context", "edits"}),
        ("docs/guide.md", 30, {"time", "context", "edits"}),
    ],
)
def test_the_file_and_then_each_matching_section_go_over_the_settings(read, path, stop_edits, off):
    limits = read(FILE).over(Limits(warn_edits=2, stop_edits=3, off=("time",)))(path)
    assert (limits.warn_edits, limits.stop_edits, set(limits.off)) == (2, stop_edits, off)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(read, encoding):
    assert read(FILE.replace("\n", "\r\n").encode(encoding)).as_written() == read(FILE).as_written()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("[rules]\nstop_edit = 3", "rules.stop_edit: unknown key; the nearest is `stop_edits`"),
        ("[rule]\nstop_edits = 3", "the nearest is `rules`"),
        ("stop_edits = 3", r"belongs under a line that says \[rules\]"),
        ('[rules]\noff = ["tampering"]', "did you mean `tamper`"),
        ('[rules]\noff = "edits"', "rules.off: it should be a list"),
        ('[rules]\noff = ["gate"]', "cannot be turned off"),
        ('[[paths]]\nmatch = ["a"]\nof = ["edits"]', r"paths\[1\].of: unknown key; the nearest is `off`"),
        ('[[paths]]\noff = ["edits"]', "match: it is required"),
        ('[[paths]]\nmatch = ["*a*a*a*a*a*b"]', "at most 4 wildcards"),
        ('[[watch]]\npath = "."\ncheck = "make"', "watch: unknown key"),
        ("[rules.forge]\nreruns = 1", "belongs in the daemon's settings"),
        ("[rules]\nstop_edits = 0", "greater than 0"),
        ("[rules]\nlapse_hours = inf", "finite"),
        ("[rules\n", "not valid TOML.*line 1"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 70_000, "larger than 64 KB", id="large"),
    ],
)
def test_a_fault_is_named(read, content, said):
    with pytest.raises(BadSettings, match=f"loopwarden.toml: .*{said}"):
        read(content)
