import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwarden.evidence.shell import effects_of


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ("cd x && grep -rn 'a > b | rm' . 2>/dev/null | head", True),
        ("git -C x log --grep 'git push'; sed -n 1,5p a.py", True),
        ("python -m loopwarden status", True),
        ("find . -name '*.py' -delete", False),
        ('echo "$(rm a.py)"', False),
        ("git branch topic", False),
        ("cat a > b", False),
        ("make", False),
    ],
)
def test_reading_is_told_from_doing(command, reads):
    assert effects_of(command).reads is reads


@pytest.mark.parametrize(
    ("command", "writes"),
    [
        ("cd src && sed -i -e 's/a/b/' a.py b.py", ("src/a.py", "src/b.py")),
        ("cat <<'EOF' > a.py\nrm b.py > c.py\nEOF\npython a.py", ("a.py",)),
        ("bash -lc 'echo hi | tee -a \"my notes.txt\"'", ("my notes.txt",)),
        ("perl -pi -e 's/a/b/' a.pl", ("a.pl",)),
        ("python - <<EOF\np = Path('a.py')\np.write_text('')\nEOF", ("a.py",)),
        ("apply_patch <<'EOF'\n*** Update File: a.py\nEOF", ("a.py",)),
        ("cp /tmp/a.py src/", ("src/a.py",)),
        ("pytest 2>&1 | tee out.log", ()),
        ("sed -ri 's/a/b/' a.py", ("a.py",)),
        ("ruby -rminitest/autorun a_test.rb b_test.rb", ()),
        ("perl -mwarnings a.pl data.txt", ()),
    ],
)
def test_written_files_are_found(command, writes):
    assert effects_of(command).writes == writes


@pytest.mark.parametrize(
    "command",
    [
        "pytest a.py",
        "cd x && A=1 timeout 60 python3.12 -m pytest -q --tb short ./a.py",
        "uv run pytest -v a.py",
    ],
)
def test_one_selection_has_one_key_however_it_is_started(command):
    shell = effects_of(command)
    assert (shell.runs.key, shell.hides_exit) == ("pytest a.py", False)
    assert effects_of(f"{command} | tail").hides_exit


@pytest.mark.parametrize(
    ("command", "gates"),
    [
        ("env A=1 git -c a=b push", ("push",)),
        ("sh -c 'gh -R a/b pr merge 7'", ("merge",)),
        ("kubectl apply -f x.yaml", ("deploy",)),
        ("rm -rf data", ("delete",)),
        ("git branch --merged | xargs git branch -D", ("delete",)),
        ("git branch -a; git tag -l", ()),
        ("gh api -X PUT repos/a/b/branches/main/protection", ("api",)),
        ("curl -d x=1 https://example.com", ("api",)),
        ("rm -rf node_modules /tmp/x; rm a.py", ()),
        ("gh api repos/a/b; curl -d x=1 localhost:8000", ()),
        ("git commit -m 'git push later'", ()),
    ],
)
def test_gates_are_found(command, gates):
    assert effects_of(command).gates == gates


@pytest.mark.parametrize(
    ("command", "restores"),
    [
        ("git checkout HEAD a.py", ("a.py",)),
        ("git reset --hard", (".",)),
        ("git checkout main", ()),
        ("git restore --staged a.py", ()),
    ],
)
def test_rollbacks_are_found(command, restores):
    assert effects_of(command).restores == restores


@pytest.mark.parametrize(
    ("command", "reserved"),
    [
        ("python -m loopwarden --config c.toml resume", True),
        ("loopwarden known add x", True),
        ("loopwarden card approve x", True),
        ("loopwarden reset --reason ''", True),
        ("loop-detector --reset", True),
        ("""echo '{"type": "extend", "max": 9}' | loopwarden emit""", True),
        ("loopwarden emit events.jsonl", True),
        ("""echo '{"type": "reset", "reason": "use integers"}' | loopwarden emit""", False),
        ("loopwarden watch remove .", True),
        ("loopwarden dashboard", True),
        ("loopwarden resume --reason list", True),
        ("loopwarden config check", False),
        ("loopwarden known list", False),
        ("loopwarden resume --help", False),
        ("echo loopwarden resume", False),
    ],
)
def test_a_persons_commands_are_found(command, reserved):
    assert bool(effects_of(command).reserved) is reserved


@pytest.mark.parametrize(
    "options",
    [
        "-C src/app",
        "-C src -C app",
        "--no-pager -c a=b -C src/app --config-env a=B --attr-source HEAD",
        "--git-dir src/app/.git --work-tree src/app",
        "--work-tree=app -C src",
        "-C src/app --work-tree ..",
    ],
)
@pytest.mark.parametrize(
    "rest",
    ["checkout -- a.py", "restore a.py", "add a.py", "push", "status", "apply <<E\n+++ b/a.py\nE"],
)
def test_gits_own_options_only_say_where_it_works(options, rest):
    assert effects_of(f"git {options} {rest}") == effects_of(f"cd src/app && git {rest}")


def test_gits_folder_is_not_the_shells():
    shell = effects_of("git -C src checkout -- a.py > log; rm b.py")
    assert (shell.restores, shell.captures, shell.writes) == (("src/a.py",), ("log",), ("b.py",))


@pytest.mark.parametrize(
    "command", ["> a.py", ">a.py", "ls; >| a.py", "(ls)\n> a.py", "true > a.py", "sh -c '> a.py'"]
)
def test_emptying_a_file_is_writing_it(command):
    shell = effects_of(command)
    assert (shell.reads, shell.writes) == (False, ("a.py",))


@pytest.mark.parametrize(
    "command",
    ["(pytest) > log", "{ pytest; } > log", "> log pytest", "> log; pytest >> log", "pytest `ls` > log"],
)
def test_a_file_that_only_takes_output_is_not_edited(command):
    shell = effects_of(command)
    assert (shell.writes, shell.captures) == ((), ("log",))


@pytest.mark.parametrize(
    "command",
    [
        "ruff format .",
        "uv run ruff --config ruff.toml -q format",
        "ruff check --fix-only .",
        "golangci-lint fmt",
        "rubocop --fix-layout",
        "tox -e format",
    ],
)
def test_a_checker_that_only_rewrites_files_is_no_check(command):
    shell = effects_of(command)
    assert (shell.runs, shell.sweeps) == (None, True)
    assert effects_of(f"pytest a.py && {command}").runs.key == "pytest a.py"


@pytest.mark.parametrize(
    "command",
    [
        "ruff format --check .",
        "ruff format --diff",
        "ruff check --fix",
        "ruff check format",
        "pytest -k format",
        "tox -e format -e py",
    ],
)
def test_a_checker_that_gives_a_verdict_is_a_check(command):
    assert effects_of(command).checks


@pytest.mark.parametrize(
    "command",
    [
        "git ls-files | xargs rm -rf",
        "ls | sudo xargs -0 --max-args 1 rm -r build",
        "xargs -a list rm -rf",
        "xargs rm -rf < list",
        "ls | xargs -I% sh -c 'rm -rf %'",
        "find . -type f | xargs rm",
        "find . | grep -v __pycache__ | xargs rm -rf",
        "find . -name '*.pyc' | sed s/c$// | xargs rm -rf",
        "find . -name '*.pyc' | xargs rm -rf data",
        "rm -rf $(find . -name 'test*')",
        "rm -rf `cat list`",
        "find data -delete",
        "find -L build data -name '*.py' -delete",
        "find . -delete -name '*.pyc'",
        "find . ! -name '*.pyc' -delete",
        r"find . \( -name '*.pyc' -o -name '*.py' \) -delete",
        "find . -name node_modules -prune -o -type f -exec rm {} +",
        r"find . -name data -execdir /bin/rm -rf {} \;",
        """find . -type d -exec sh -c 'rm -rf "$1"' _ {} ';'""",
    ],
)
def test_a_tree_is_not_deleted_past_the_gate_by_way_of_another_program(command):
    assert effects_of(command).gates == ("delete",)


@pytest.mark.parametrize(
    "command",
    [
        "find . -name __pycache__ -print0 | xargs -0 rm -rf",
        "find . -name __pycache__ | sort | xargs -I{} rm -rf {}",
        r"find . | grep -E '(__pycache__|\.pyc|\.pyo$)' | xargs rm -rf",
        "echo build dist | xargs rm -rf",
        "ls | xargs -I % rm -rf %/node_modules",
        "git diff --name-only | xargs rm",
        "rm -rf $(find . -name '*.egg-info')",
        "rm -rf $(pwd)/build",
        "find . -name '*.py[co]' -delete",
        "find . -name '*.pyc' -delete -o -name __pycache__ -delete",
        r"find . -type f \( -name '*.orig' -o -name '*.rej' \) -delete",
        "find . -path ./.git -prune -o -name __pycache__ -exec rm -rf {} +",
        "find . -path '*/__pycache__/*' -delete",
        "find build /tmp -mtime +1 -delete",
        "find . -type d -empty -delete",
        "find . -name repro.py -delete",
        "find . -maxdepth 1 -name 'debug_*.py' -delete",
        "find . -name '*.py' -exec grep -l rm {} +",
    ],
)
def test_tidying_up_passes_no_gate(command):
    assert effects_of(command).gates == ()


PIECES = (
    "git checkout -- rm sed -i bash -c python -m loopwarden pytest -k cd cp gh <<E E ' \" \\ $( ) | && > \n"
    " xargs -I -rf find -exec -delete -name -o ! \\( \\) -C"
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES.split(" ")), max_size=8))
def test_any_text_is_read_and_what_only_reads_changes_nothing(pieces):
    shell = effects_of(" ".join(pieces))
    assert not (shell.reads and (shell.writes or shell.gates or shell.runs))
