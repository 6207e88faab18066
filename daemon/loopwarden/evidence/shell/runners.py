"""Recognises which tests, linter, build or script a command runs."""

import re
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from loopwarden.evidence.shell import files
from loopwarden.evidence.shell.syntax import Invocation
from loopwarden.evidence.text import clip, hash32, quote, word_set
from loopwarden.model.facts import EVERY_CHECK, INLINE, CheckKind, Selection

Kinds = tuple[CheckKind, ...]

_PROGRAMS: dict[Kinds, str] = {
    ("tests",): "pytest py.test unittest nosetests jest vitest mocha ava jasmine playwright cypress rspec "
    "phpunit pest ctest prove bats gotestsum ginkgo runtests.py",
    ("lint",): "ruff flake8 pylint eslint biome oxlint stylelint rubocop golangci-lint staticcheck swiftlint "
    "shellcheck pre-commit prek",
    ("types",): "mypy pyright basedpyright ty pyrefly tsc tsgo vue-tsc svelte-check phpstan",
    EVERY_CHECK: "tox nox xcodebuild",
}
_CHECKERS = {program: kinds for kinds, listed in _PROGRAMS.items() for program in listed.split()}
# These programs run a check with some verbs, and do something else with others.
_BUILDERS = word_set(
    "cargo go dotnet swift mix deno mvn mvnw gradle gradlew sbt bazel manage.py django-admin setup.py rails "
    "flutter dart zig stack cabal dune lein meson ng next vite forge"
)
_TASK_RUNNERS = word_set(
    "npm pnpm yarn bun make just rake composer task mise mage nx turbo lerna poe invoke hatch pdm pixi moon"
)
_TASK_WORDS: dict[CheckKind, re.Pattern[str]] = {
    "tests": re.compile(
        r"(?<![a-z])(?:t$|(?:unit|py|nex|run|vi)?tests?|specs?|e2e|jest|cov(?:erage)?)(?![a-z])|Test"
    ),
    "lint": re.compile(
        r"(?:lint(?:er|ing)?|(?<![a-z])(?:vet|clippy|ruff|analyze|checkstyle|(?:format|fmt)[-_:]check))(?![a-z])"
    ),
    "types": re.compile(r"(?<![a-z])(?:type[-_: ]?check\w*|check[-_:]types|types|tsc|mypy)(?![a-z])"),
    "build": re.compile(r"(?<![a-z])(?:build|compile|assemble)(?![a-z])"),
}
_UMBRELLA = re.compile(r"(?:^|[:_-])(?:checks?|verify|validate|ci|qa|pre-?(?:commit|push))(?:$|[:_-]all$)")
_CHECK_SCRIPT = re.compile(r"(?:run[-_]?)?(?:tests?|checks?|lint|ci|verify|validate)(?:[-_]\w+\.sh|\.sh)?")
_NO_RUN = word_set(
    "install add remove uninstall init version clean cache autoupdate show-report codegen help"
)
_INTERPRETERS = word_set("python pypy node ruby perl php bash sh bun tsx ts-node")

_FILTERS = word_set(
    "-k -t -g -e -run -R --run --grep --filter --tests --example --testNamePattern --test-name-pattern "
    "-Dtest --name"
)
_PARTIAL = word_set(
    "--deselect --ignore --ignore-glob -m -skip --skip --exclude --exclude-tag --tag "
    "--testPathIgnorePatterns --invert --exclude-group --group --shard -short -DskipTests "
    "-Dmaven.test.skip --onlyChanged --new-from-rev"
)
_ONLY_LISTS = word_set("--collect-only --co --no-run --listTests --list -list --help -h --version")
_UPDATES_SNAPSHOTS = word_set("-u -update --update --updateSnapshot --update-snapshots --snapshot-update")
_FAIL_FAST = word_set("-x -xv -xvs -xq --exitfirst --maxfail --failfast --bail")
_WITH_VALUE = word_set(
    "-p -n -c -o -W -j -r -C --tb --color --config --reporter --timeout --settings --parallel --verbosity "
    "--maxfail --rootdir --durations --format --cov --require -count -timeout -tags --project --features "
    "--enable --enable-only --disable --select"
)
_PACKAGE_OPTIONS = word_set("--filter -F --workspace -w --prefix --cwd --dir -C --directory")
_EVERYTHING = word_set(". ./ ./... run discover check test watch")
_FORMATTING = word_set("format fmt")
_MOST = 4


class _Runner(NamedTuple):
    program: str
    """The program that does the checking. It is empty for a task runner, which does not show that."""
    name: str
    kinds: Kinds
    words: list[str]
    """The arguments that follow the name."""
    package: str = ""


def check_of(call: Invocation) -> Selection | None:
    if not (runner := _runner(call)):
        return None
    targets, filters, limits = _narrowing(runner.words)
    fast = ["-x"] if any(word.partition("=")[0] in _FAIL_FAST for word in runner.words) else []
    return Selection(
        key=clip(quote(" ".join(filter(None, [runner.name, *targets, *filters, *limits, *fast])), 2000), 120),
        program=clip(runner.program, 40),
        kinds=runner.kinds,
        targets=_few(targets),
        filters=_few(filters),
        partial=bool(limits) or len(targets) > _MOST,
        folder=clip(quote(runner.package or call.folder, 400), 200),
    )


def script_of(call: Invocation) -> Selection:
    shown = " ".join([call.program, *call.arguments])
    file = "".join(call.words[:1])
    if call.program in _INTERPRETERS:
        file = INLINE if call.stdin or call.has("-c", "-e", "--eval") else "".join(call.operands[:1])
    if call.stdin or len(shown) > 100 or "\n" in shown:
        shown = f"{clip(call.program, 40)} #{hash32(shown + call.stdin):08x}"
    return Selection(key=clip(quote(shown, 100), 100), script=_few([file.removeprefix("./")])[0])


def only_lists(call: Invocation) -> bool:
    return not _ONLY_LISTS.isdisjoint(call.arguments)


def updates_snapshots(call: Invocation) -> bool:
    return not _UPDATES_SNAPSHOTS.isdisjoint(call.arguments) and call.program not in ("python", "mvn")


def is_check(call: Invocation) -> bool:
    return _runner(call) is not None


@lru_cache(maxsize=512)
def kinds_named(task: str) -> Kinds:
    """Return the kinds of check that the name of a task, a hook or a tool implies."""
    kinds = tuple(kind for kind, words in _TASK_WORDS.items() if words.search(task))
    return kinds or _CHECKERS.get(task) or (EVERY_CHECK if _UMBRELLA.search(task) else ())


def _runner(call: Invocation) -> _Runner | None:
    program, words = call.program, call.arguments
    if _only_formats(call) or only_lists(call) or not _NO_RUN.isdisjoint(words[:1]):
        return None
    if program in _INTERPRETERS and program not in _TASK_RUNNERS and words:
        if "--test" in words:
            return _Runner(program, f"{program} --test", ("tests",), words)
        program, words = words[0].rpartition("/")[2], words[1:]
    if program in ("tox", "nox") and len(words) > 1 and words[-2] in ("-e", "-s"):
        # An environment is a task, such as `lint`, or a version of Python, which runs every test.
        name = " ".join([program, *words[-2:]])
        return _Runner(program, name, kinds_named(words[-1]) or EVERY_CHECK, [])
    if program in _CHECKERS:
        return _Runner(program, program, _CHECKERS[program], words)
    if call.words[:1] not in (["test"], ["["]) and _CHECK_SCRIPT.fullmatch(program):
        return _Runner("", program, kinds_named(program.removesuffix(".sh")), words)
    if program in ("make", "ninja") and all(word in ("all", "-s") or word[:2] == "-j" for word in words):
        return _Runner("", program, ("build",), [])
    return _by_verb(program, words) if program in _BUILDERS or program in _TASK_RUNNERS else None


def _by_verb(program: str, words: list[str]) -> _Runner | None:
    package, verbs, end = "", list[str](), 0
    for at, (before, word) in enumerate(zip(["", *words], words[:8], strict=False)):
        option, _, value = word.partition("=")
        if not verbs and (before in _PACKAGE_OPTIONS or (value and option in _PACKAGE_OPTIONS)):
            package = value or word
        elif word == "--" or (verbs and program not in ("make", "just", "mvn", "gradle", "gradlew", "mvnw")):
            break
        elif word[:1] != "-" and not value and "/" not in word and "." not in word and kinds_named(word):
            verbs, end = [*verbs, word], at + 1
    if not verbs or (program in _BUILDERS and words[0] == "run"):
        return None
    if verbs[0] in _CHECKERS:
        return _Runner(verbs[0], verbs[0], _CHECKERS[verbs[0]], words[end:], package)
    kinds = tuple(dict.fromkeys(kind for verb in verbs for kind in kinds_named(verb)))
    if program in ("cargo", "deno") and verbs == ["check"]:
        kinds = ("types", "build")
    elif program in ("gradle", "gradlew") and "build" in verbs:
        kinds = EVERY_CHECK
        if "-x test" in " ".join(words):
            kinds, verbs, end = ("build",), ["build", "-x", "test"], len(words)
    # To npm, `test` and `run test` are the same command; to bun and mise they are not.
    says_run = "run" in words[:end] and not (program in ("npm", "pnpm", "yarn") and verbs == ["test"])
    name = " ".join([program, *["run"] * says_run, *verbs])
    return _Runner(program if program in _BUILDERS else "", name, kinds, words[end:], package)


def _only_formats(call: Invocation) -> bool:
    """True if a linter only formats. With a plain ``--fix`` it still reports problems, and so is a check."""
    if call.program not in _CHECKERS or not files.formats(call):
        return False
    if call.program in ("tox", "nox"):
        return set(call.operands) - {"run"} <= _FORMATTING
    pairs = pairwise(call.words)
    verb = next((word for before, word in pairs if word[:1] != "-" and before not in _WITH_VALUE), "")
    has_verbs = call.program in ("ruff", "golangci-lint", "biome")
    return (has_verbs and verb in _FORMATTING) or call.has("--fix-only", "--fix-layout")


def _narrowing(rest: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the targets, the filters by name, and the other options that leave tests out."""
    targets: list[str] = []
    filters: list[str] = []
    limits: list[str] = []
    words = iter(rest[:200])
    for word in words:
        option, given, value = word.partition("=")
        if not word.startswith("-"):
            targets += [] if word in _EVERYTHING or given else [word.removeprefix("./")]
        elif option in _FILTERS:
            value = value or next(words, "")
            (limits if re.search(r"\bnot\b|!", value) else filters).extend(filter(None, [value]))
        elif option in _PARTIAL:
            limits.append(word)
            if not given and option in ("--deselect", "--ignore", "-m", "--skip", "-skip", "--exclude"):
                limits.append(next(words, ""))
        elif option in _WITH_VALUE and not given:
            next(words, "")
    return targets, filters, limits


def _few(words: list[str]) -> tuple[str, ...]:
    return tuple(clip(quote(word, 200), 100) for word in words[:_MOST])
