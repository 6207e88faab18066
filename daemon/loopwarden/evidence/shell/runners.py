"""Which tests, build or script a command runs."""

import re

from loopwarden.evidence.shell import files
from loopwarden.evidence.shell.syntax import Invocation, names
from loopwarden.evidence.text import clip, mark, quote
from loopwarden.model.facts import Selection

_CHECKERS = names(
    "pytest py.test unittest nosetests tox nox mypy pyright ruff flake8 pylint jest vitest mocha ava "
    "jasmine playwright tsc eslint rspec rubocop phpunit pest phpstan ctest prove bats golangci-lint "
    "swiftlint xcodebuild runtests.py"
)
# These are a check with some verbs, and something else with others.
_BUILDERS = names(
    "cargo go dotnet swift mix deno mvn mvnw gradle gradlew sbt bazel manage.py django-admin setup.py rails "
    "flutter dart zig stack cabal dune lein meson ng nx turbo"
)
_TASK_RUNNERS = frozenset(["npm", "pnpm", "yarn", "bun", "make", "just", "rake", "composer", "task"])
_CHECK_VERB = re.compile(
    r"(?:^|:)(?:t$|test|spec|check|build|lint|vet|clippy|verify|compile|typecheck|nextest)"
)
_CHECK_SCRIPT = re.compile(r"(?:run[-_]?)?(?:tests?|checks?|lint|ci|verify|validate)(?:\.sh)?")
_INTERPRETERS = frozenset(["python", "pypy", "node", "ruby", "perl", "php", "bash", "sh"])
_FILTERS = names(
    "-k -t -g -e -run -R --run --grep --filter --tests --example --testNamePattern --test-name-pattern "
    "-Dtest --name"
)
_PARTIAL = names(
    "--deselect --ignore --ignore-glob -m -skip --skip --exclude --exclude-tag --tag "
    "--testPathIgnorePatterns --invert --exclude-group --group --shard -short -DskipTests "
    "-Dmaven.test.skip --collect-only --co --no-run --onlyChanged"
)
_FAIL_FAST = names("-x -xv -xvs -xq --exitfirst --maxfail --failfast --bail")
_WITH_VALUE = names(
    "-p -n -c -o -W -j -r -C --tb --color --config --reporter --timeout --settings --parallel --verbosity "
    "--maxfail --rootdir --durations --format --cov --require -count -timeout"
)
_EVERYTHING = frozenset([".", "./", "./...", "run", "discover", "check", "test", "watch"])
_FORMATTING = names("format fmt")
_MOST = 4


def selection(calls: list[Invocation]) -> Selection | None:
    """Of the programs that do more than read, the last check, or else the last of all."""
    for call in reversed(calls):
        if found := _check(call):
            return found
    if not calls:
        return None
    call = calls[-1]
    shown = " ".join([call.program, *call.arguments])
    if call.stdin or len(shown) > 100 or "\n" in shown:
        return Selection(key=f"{clip(call.program, 40)} #{mark(shown + call.stdin):08x}")
    return Selection(key=clip(quote(shown, 100), 100))


def is_check(call: Invocation) -> bool:
    return _runner(call) is not None


def _runner(call: Invocation) -> tuple[str, str, list[str]] | None:
    """The program, the verb that makes it a check, and the words after them."""
    program, words = call.program, call.arguments
    if _only_formats(call):
        return None
    if program in _INTERPRETERS and words:
        if "--test" in words:
            return program, "--test", words
        program, words = words[0].rpartition("/")[2], words[1:]
    if program in _CHECKERS or (call.words[0] not in ("test", "[") and _CHECK_SCRIPT.fullmatch(program)):
        return program, "", words
    if program in ("make", "ninja") and all(word in ("all", "-s") or word[:2] == "-j" for word in words):
        return program, "", []
    if program in _BUILDERS or program in _TASK_RUNNERS:
        verbs = [word for word in words[:6] if not word.startswith("-") and _CHECK_VERB.search(word)]
        if verbs and not {"install", "add"} & set(words[:1]):
            rest = words[words.index(verbs[-1]) + 1 :]
            return (
                (program, verbs[-1], rest) if program in _BUILDERS else (f"{program} {verbs[-1]}", "", rest)
            )
    return None


def _only_formats(call: Invocation) -> bool:
    """With a plain ``--fix``, a linter still reports what is left."""
    if call.program not in _CHECKERS or not files.formats(call):
        return False
    if call.program in ("tox", "nox"):
        return set(call.operands) - {"run"} <= _FORMATTING
    pairs = zip(call.words, call.arguments, strict=False)
    verb = next((word for before, word in pairs if word[:1] != "-" and before not in _WITH_VALUE), "")
    has_verbs = call.program in ("ruff", "golangci-lint")
    return (has_verbs and verb in _FORMATTING) or call.has("--fix-only", "--fix-layout")


def _check(call: Invocation) -> Selection | None:
    if not (runner := _runner(call)):
        return None
    program, verb, rest = runner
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
            (limits if re.search(r"\bnot\b|!", value) else filters).append(value)
        elif option in _PARTIAL:
            limits.append(word)
            if not given and option in ("--deselect", "--ignore", "-m", "--skip", "-skip", "--exclude"):
                limits.append(next(words, ""))
        elif option in _WITH_VALUE and not given:
            next(words, "")
    fast = ["-x"] if any(word.partition("=")[0] in _FAIL_FAST for word in rest) else []
    key = " ".join(filter(None, [program, verb, *targets, *filters, *limits, *fast]))
    return Selection(
        key=clip(quote(key, 2000), 120),
        program=clip(program, 40),
        check=True,
        targets=_few(targets),
        filters=_few(filters),
        partial=bool(limits),
    )


def _few(words: list[str]) -> tuple[str, ...]:
    return tuple(clip(quote(word, 200), 100) for word in words[:_MOST])
