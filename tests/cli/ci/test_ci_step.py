"""`triage` as a step of a CI job: several inputs, its formats, and its exit code."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.forge_story import DISK_FULL, failing

ROOT = Path(__file__).parents[3]
SAMPLES = ROOT / "tests/evidence/parsers/samples"
PASSED = "3 passed in 0.05s\n"
REPORT = '<?xml version="1.0"?><testsuite><testcase name="a"/></testsuite>'
HOSTILE = (
    "```\n~~~\n</details> @octocat @acme/team\n/close\n::add-mask::x\n  ::stop-commands::x\r::error::x\n"
    "a ##[add-mask]x ###[group] ##vso[task.complete] 100%0A::warning::x\u2028::notice::x"
)


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_WORKSPACE", raising=False)

    def write(name, content=""):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def test_files_folders_and_globs_get_one_answer_and_each_file_counts_once(cli, write):
    write("reports/deep/a.xml", REPORT)
    write("reports/b.xml.gz", gzip.compress(REPORT.encode()))
    write("reports/coverage.xml", "<coverage>error: nothing</coverage>")
    write("reports/notes.txt", "Made by the build.")
    write("reports/index.html", failing("page"))
    write("logs/x/one [1].log", PASSED)
    inputs = ("reports", "logs/**/*.log", "logs/x/one [1].log", "./reports/deep/a.xml")
    answer = json.loads(cli("triage", "--json", *inputs).out)
    assert (answer["result"], answer["passed"]) == ("pass", 5)
    write("logs/two.log", failing("total"))
    write("reports/three.log", failing("tax"))
    one, other = (json.loads(cli("triage", "--json", *each).out) for each in (inputs, inputs[::-1]))
    assert (one["result"], len(one["failures"]), one["fingerprint"]) == ("fail", 2, other["fingerprint"])


@pytest.mark.parametrize("name", ["tests (3.12)", "test.log.1", "run.stderr", "results.junit"])
def test_a_folder_is_red_with_a_failure_under_any_usual_name(cli, write, name):
    write("r/a.xml", REPORT)
    write("r/empty.stderr", "")
    os.mkfifo("r/pipe")
    assert json.loads(cli("triage", "--json", "r").out)["result"] == "pass"
    write(f"r/{name}", failing("total"))
    assert json.loads(cli("triage", "--json", "r").out)["result"] == "fail"


@pytest.mark.parametrize("given", ["r", "r/*"])
@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("b.xml", "", 4),
        ("b.xml", REPORT[:-12], 4),
        ("b.xml", REPORT[:26], 4),
        ("b.xml", '<test-run><test-case name="Total" result="Failed"/></test-run>', 4),
        ("b.trx", '<TestRun><UnitTestResult testName="Total" outcome="Failed"/></TestRun>', 4),
        ("b.json", '{"name": "total", "status": "broken"}', 4),
        ("b.log", "Collecting pytest\n", 4),
        ("b.txt", "=== test session starts ===\ntest_a.py ..", 4),
        ("b.xml.gz", gzip.compress(REPORT.encode(), mtime=0)[:-12], 65),
        ("b.xml", '<!DOCTYPE t [<!ENTITY a "a">]><testsuite/>', 65),
    ],
)
def test_one_bad_input_rules_out_a_pass_and_is_named(cli, write, given, name, content, code):
    write("r/a.xml", REPORT)
    write(f"r/{name}", content)
    result = cli("triage", "--fail-on", "code", given)
    assert (result.code, result.out.split()[0]) == (code, "UNKNOWN")
    assert f"r/{name}" in result.out + result.err


@pytest.mark.parametrize("absent", ["absent.xml", "*.sarif", "empty"])
def test_an_input_that_is_not_there_is_an_error(cli, write, absent):
    write("empty/picture.png")
    result = cli("triage", "--json", write("a.xml", REPORT), absent)
    assert (result.code, json.loads(result.out)["result"]) == (65, "unknown")
    assert absent in result.err
    alone = cli("triage", "--format", "markdown", absent)
    assert (alone.code, absent in alone.out) == (65, True)


def test_a_failing_exit_code_outranks_reports_that_pass(cli, write):
    assert cli("triage", "--exit-code", 1, write("a.xml", REPORT), write("b.log", PASSED)).out[:4] == "FAIL"


@pytest.mark.parametrize(
    ("outputs", "on_code", "on_any"),
    [
        ([PASSED], 0, 0),
        ([failing("total")], 4, 4),
        ([DISK_FULL], 0, 4),
        ([DISK_FULL, PASSED], 0, 4),
        ([DISK_FULL, failing("total")], 4, 4),
        ([DISK_FULL, ""], 4, 4),
        (["no tests ran in 0.01s"], 4, 4),
    ],
)
def test_fail_on(cli, write, outputs, on_code, on_any):
    files = [write(f"{number}.log", output) for number, output in enumerate(outputs)]
    options = ([], ["--fail-on", "code"], ["--fail-on", "any"])
    assert [cli("triage", *each, *files).code for each in options] == [0, on_code, on_any]


def test_json_and_another_format_exclude_each_other(cli, write):
    assert cli("triage", "--json", "--format", "github", write("a.xml", REPORT)).code == 64


@pytest.mark.parametrize("style", ["text", "json", "markdown", "github"])
@pytest.mark.parametrize("kind", ["report", "log"])
def test_log_text_forms_no_command_and_stays_in_its_block(cli, write, style, kind):
    quoted = HOSTILE.replace("<", "&lt;").replace("\n", "&#10;")
    report = f'<testsuite><testcase name="{quoted}"><failure message="{quoted}"/></testcase></testsuite>'
    inputs = (
        write("a", report if kind == "report" else f"{HOSTILE}\nerror: @octocat broke ##[it]"),
        write("::x ##[a] @b"),
    )
    out = cli("triage", "--format", style, "--exit-code", 1, *inputs).out
    assert "octocat" in out
    assert not re.search(r"##\w*\[", out)
    commands = [line for line in out.splitlines() if line.lstrip().startswith("::")]
    assert all(line.startswith("::error title=") for line in commands) if style == "github" else not commands
    if style == "markdown":
        outside = re.sub(r"(?ms)^```text\n.*?^```$", "", out)
        assert not re.search("octocat|add-mask|```", outside)
        assert not re.search(r"@\w|\n/close", out)
    if style == "json":
        assert "##[add-mask]" in json.loads(out)["excerpt"]


@pytest.mark.parametrize(
    ("sample", "file", "line"),
    [
        ("pytest", "tests/test_cart.py", 14),
        ("junit-xml", "api/test_cart.py", 4),
        ("sarif", "shop/price.py", 1),
        ("eslint", "src/cart.mjs", 1),
        ("tsc", "src/cart.ts", 1),
        ("jest", "test/cart.test.js", 6),
        ("go-test", "cart/cart_test.go", 8),
        ("cargo-test", "src/lib.rs", 8),
        ("maven", "src/test/java/shop/CartTest.java", 7),
        ("unittest", "test_ledger.py", r"\d+"),
        ("phpunit", "CartTest.php", r"\d+"),
    ],
)
def test_an_annotation_names_the_file_in_the_checkout_and_the_line(cli, write, sample, file, line):
    write(file)
    write("tax/cart_test.go")
    out = cli("triage", "--format", "github", next((SAMPLES / sample).glob("a.*"))).out
    assert re.match(f"::error file={file},line={line},title=", out), out


@pytest.mark.parametrize("options", ["--tb=long", "--tb=short", "--tb=native", "--junitxml=out --tb=short"])
def test_each_failure_of_a_real_run_gets_its_own_line(cli, write, tmp_path, monkeypatch, options):
    write(
        "api/test_it.py", "import json\ndef test_a():\n    json.loads('')\ndef test_b():\n    assert 1 == 2\n"
    )
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.chdir("api")
    log = subprocess.run([sys.executable, "-m", "pytest", *options.split()], capture_output=True).stdout
    if not Path("out").exists():
        write("api/out", log)
    found = re.findall(
        r"file=(.*),line=(\d+),title=.*(test_[ab])::", cli("triage", "--format=github", "out").out
    )
    assert found == [("api/test_it.py", "3", "test_a"), ("api/test_it.py", "5", "test_b")]


def test_a_failure_does_not_take_the_line_of_an_unrelated_warning(cli, write):
    write("tests/test_cart.py")
    log = write("log", f"{failing('total')}\n{write('setup.py')}:3: DeprecationWarning: old")
    assert cli("triage", "--format", "github", log).out.startswith("::error file=tests/test_cart.py,title=")


def test_diagnostics_that_share_an_id_get_a_line_each_and_lines_are_not_in_the_answer(cli, write):
    logs = [write(f"{n}.log", f"a.py:{n}: error: 5% off  [misc]\na.py:9: error: Bad  [misc]") for n in (1, 2)]
    assert cli("triage", "--format", "github", logs[0]).out.splitlines()[:2] == [
        "::error file=a.py,line=1,title=a.py%3Amisc::5%25 off",
        "::error file=a.py,line=9,title=a.py%3Amisc::Bad",
    ]
    one, other = (json.loads(cli("triage", "--json", log).out) for log in logs)
    assert one["fingerprint"] == other["fingerprint"]
    assert "located" not in one


@pytest.fixture
def workflow():
    return re.search(r"(?s)### GitHub Actions\s+```yaml\n(.*?)```", (ROOT / "docs/triage-ci.md").read_text())[
        1
    ]


def test_actionlint_accepts_the_recipe(workflow):
    search = os.pathsep.join([str(ROOT / ".tools/actionlint/bin"), os.environ["PATH"]])
    if not (program := shutil.which("actionlint", path=search)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("run .ci/install-actionlint")

    def faults(text):
        return subprocess.run([program, "-"], input=text, capture_output=True, text=True).returncode

    assert (faults(workflow), faults(workflow.replace("cancelled()", "canceled()"))) == (0, 1)


def test_the_recipe_annotates_and_fills_the_summary(workflow, write, tmp_path):
    write("test_cart.py", "def test_total():\n    assert 41 == 42\n")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "GITHUB_STEP_SUMMARY": "summary", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    steps = re.search(r"run: (pytest .*)", workflow)[1], textwrap.dedent(workflow.partition("run: |\n")[2])
    _, done = (
        subprocess.run(["bash", "-ec", step], env=env, capture_output=True, text=True) for step in steps
    )
    assert (done.returncode, done.stdout.partition(",title")[0]) == (4, "::error file=test_cart.py,line=2")
    assert (tmp_path / "summary").read_text().startswith("### FAIL: junit, 1 failed\n")
