"""Finds the commands that need a person: those that pass a gate, and loopwarden's own reserved ones.

A gate is an effect that reaches beyond the worktree or cannot be undone: a push, a deploy, a deletion.
"""

import re
import shlex
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile

from loopwarden.evidence.shell.files import FIND_STARTS, GIT_DELETE_OPTIONS, git_subcommand
from loopwarden.evidence.shell.syntax import PLACEHOLDER, Invocation, invocations
from loopwarden.evidence.text import word_set
from loopwarden.model.events import Gate

_REBUILT = re.compile(
    r"^(?:/tmp|/var/tmp|\$\{?TMPDIR\}?)/.|(?:^|/)(?:node_modules|__pycache__|build|dist|target|out|tmp|coverage"
    r"|htmlcov|\.?venv|\.tox|\.next|\.[\w-]*cache|[^/]*\.egg-info)(?:/|$)|\.pyc$"
)
_DISPOSABLE = re.compile(
    r"(?:\.(?:py[co]|py\[[cod]+\]|o|so|class|orig|rej|bak|tmp|swp|log|coverage|DS_Store)|\.coverage\.|~)$"
)
_FED = re.compile(r"\{\}/?|\$\{?[\d@*]\}?")
_ACTIONS = FIND_STARTS | {"-delete", "-print", "-print0"}
_NAMING = word_set("-name -iname -path -ipath -wholename")
_MATCHING = word_set("-regex -iregex")
_SEARCHES = word_set("grep egrep fgrep")
_PASSING_ON = _SEARCHES | word_set("sort uniq head tail tee tr")
_MAX_WORDS = 200
OWN_PROGRAMS = frozenset(["loopwarden", "loop-detector"])

_RESERVED = word_set("resume extend wrong pause shutdown uninstall approve init import dashboard hook")
_RESERVED_VERBS = {
    "known": ("add", "remove"),
    "config": ("reload",),
    "watch": ("remove",),
    "service": ("uninstall",),
    "sinks": ("discard",),
    "card": ("approve", "revoke"),
    "inbox": ("approve", "retry", "dismiss", "resume", "extend"),
    "items": ("done", "block", "retry"),
}
_OWN_READING = word_set(
    "check status explain report outcomes notices triage replay doctor diff receipt audit"
)
_EVENT_TYPE = re.compile(r"""type\\?["']?\s*:\s*\\?["'](\w+)""")
_REASON = re.compile(r"""reason\\?["']?\s*:\s*\\?["']\s*[^\s"'\\]""")
_ATTENDED = re.compile(r"""attended\\?["']?\s*:\s*true""")
# Each row gives a gate, the programs, and the verbs among their first operands that pass that gate.
_VERBS: tuple[tuple[Gate, str, str], ...] = (
    ("push", "docker podman", "push"),
    ("deploy", "kubectl oc", "apply create replace patch rollout scale set"),
    ("deploy", "helm", "install upgrade rollback"),
    ("deploy", "terraform tofu pulumi", "apply up"),
    ("deploy", "npm pnpm yarn bun cargo poetry uv twine gem", "publish upload push deploy"),
    ("deploy", "mvn gradle gradlew", "publish upload push deploy"),
    ("deploy", "fly flyctl vercel netlify firebase serverless sls wrangler cdk sam gcloud aws az", "deploy"),
    ("deploy", "make just rake task cap kamal", "deploy release publish"),
    ("delete", "kubectl oc helm gcloud az", "delete uninstall"),
    ("delete", "terraform tofu pulumi cdk fly flyctl", "destroy"),
    ("delete", "aws", "rm rb"),
    ("delete", "npm", "unpublish"),
)
_BY_PROGRAM = {
    program: [(gate, frozenset(verbs.split())) for gate, listed, verbs in _VERBS if program in listed.split()]
    for _, programs, _ in _VERBS
    for program in programs.split()
}
_FORGE_WRITES = word_set("create edit close reopen comment review set run rerun cancel enable disable")
_SENDS_DATA = ("-d", "-F", "-T", "--data", "--data-raw", "--data-binary", "--json", "--form", "--post-data")
_LOCAL = re.compile(r"(?:\w+://)?(?:localhost|127\.\d+\.\d+\.\d+|\[::1\]|0\.0\.0\.0)(?:[:/]|$)")
_PROTECTION = re.compile(r"/protection\b|/rulesets/|/protected_branches|/branch_protections|ProtectionRule")
_LOOSENS = re.compile(
    r"(?i)\bDELETE|\b(?:null|disabled)\b|\[\](?![=\w])|status_checks?\W+false|enforce_admins\W+false"
)
_DEPLOY_SCRIPT = re.compile(r"deploy(?:[-_.][\w.-]*)?")
_DROPS = re.compile(r"(?i)\b(?:drop\s+(?:table|database|schema)|truncate\s+table|flushall|flushdb)\b")


def gates_of(call: Invocation) -> list[Gate]:
    program = call.program
    if call.has("--dry-run", "--help"):
        return []
    if program == "git":
        return _git(*git_subcommand(call))
    if program in ("gh", "glab", "tea"):
        return _forge(call)
    if program in ("curl", "wget", "http", "https", "xh"):
        outside = not any(_LOCAL.match(word) for word in call.operands)
        return ["api"] if outside and _sends(call, _SENDS_DATA) else []
    if _deletes(call):
        return ["delete"]
    if _DEPLOY_SCRIPT.fullmatch(program):
        return ["deploy"]
    first = {word.partition(":")[0] for word in call.operands[:3]}
    return [gate for gate, verbs in _BY_PROGRAM.get(program, ()) if verbs & first]


def removes_merge_gate(call: Invocation) -> bool:
    """True if the command deletes or loosens the rules that protect a branch, or merges past them."""
    gates, line = gates_of(call), " ".join(call.arguments)
    if "merge" in gates:
        return call.has("--admin")
    if "api" not in gates or not _PROTECTION.search(line):
        return False
    return not re.search(r"(?i)\bPOST\b", line) and bool(_LOOSENS.search(f"{line} {call.stdin}"))


def own_command_reads(call: Invocation) -> bool:
    """True for one of loopwarden's own commands that changes nothing, and so stays open during a stop."""
    words = _own_operands(call)
    if call.program == "loop-detector":
        return not call.has("--reset", "--track")
    if not words or call.has("--help", "-h"):
        return True
    return words[0] in _OWN_READING or (words[1:2] == ["list"] and words[0] not in _RESERVED)


def reserved_command(call: Invocation, whole_command: str) -> str | None:
    """Describe the loopwarden command if only a person may give it."""
    if own_command_reads(call):
        return None
    if call.program == "loop-detector":
        return "a reset with no reason" if call.has("--reset") else None
    verb, *rest = _own_operands(call)
    if verb in _RESERVED:
        return f"`loopwarden {verb}`"
    if second := next((word for word in rest[:2] if word in _RESERVED_VERBS.get(verb, ())), None):
        return f"`loopwarden {verb} {second}`"
    if verb == "reset" and not _reset_reason(call).strip():
        return "a reset with no reason"
    return _emitted(whole_command) if verb == "emit" else None


def _deletes(call: Invocation) -> bool:
    """True if the command drops a database, or removes a tree of files that no build would bring back."""
    if call.program in ("psql", "mysql", "sqlite3", "redis-cli"):
        return bool(_DROPS.search(" ".join([call.stdin, *call.arguments])))
    if call.program != "find":
        return call.program == "dropdb" or (call.program == "rm" and _removes(call, call.feeders))
    if call.has("-delete") and not _is_narrow_find(call, whole_folders=False):
        return True
    return any(started.program == "rm" and _removes(started, [call]) for started in _started_by(call))


def _git(verb: str, rest: list[str]) -> list[Gate]:
    if verb == "push":
        removes = any(word in ("--delete", "-d") or word.startswith(":") for word in rest)
        return ["push", "delete"] if removes else ["push"]
    if verb == "merge" and {"--abort", "--continue", "--quit"}.isdisjoint(rest):
        return ["merge"]
    return ["delete"] if verb in ("branch", "tag") and GIT_DELETE_OPTIONS & set(rest) else []


def _forge(call: Invocation) -> list[Gate]:
    words = [word for before, word in pairwise(call.words) if before not in ("-R", "--repo")]
    noun, verb = [*(word for word in words if not word.startswith("-")), "", ""][:2]
    if noun == "api":
        if verb == "graphql":
            return ["api"] if any("mutation" in word for word in words) else []
        return ["api"] if _sends(call, ("-f", "-F", "--field", "--raw-field", "--input")) else []
    if verb in ("merge", "delete"):
        return ["merge" if verb == "merge" else "delete"]
    if (noun, verb) == ("release", "create"):
        return ["deploy"]
    return ["api"] if verb in _FORGE_WRITES else []


def _sends(call: Invocation, data_options: tuple[str, ...]) -> bool:
    line = " ".join(call.arguments)
    if method := re.search(r"(?:^|\s)(?:-[a-zA-Z]*X ?|--request[ =]|--method[ =])(\w+)", line):
        return method[1].upper() not in ("GET", "HEAD", "OPTIONS")
    named = not {"POST", "PUT", "PATCH", "DELETE"}.isdisjoint(call.operands[:1])
    return named or (call.has(*data_options) and not call.has("-G", "--get"))


def _removes(call: Invocation, feeders: list[Invocation] | None) -> bool:
    recursive = any(re.match(r"-[a-zA-Z]*[rR]|--recursive", word) for word in call.arguments)
    named = [word for word in call.operands if feeders is None or not _FED.fullmatch(word)]
    if recursive and not all(_REBUILT.search(call.path(word)) for word in named):
        return True
    if feeders is None or (named == call.operands and any(PLACEHOLDER in word for word in named)):
        return False
    walks = any(feeder.program == "find" for feeder in feeders)
    return (recursive or walks) and not _lists_only_disposable(feeders, whole_folders=recursive)


def _lists_only_disposable(feeders: list[Invocation], *, whole_folders: bool) -> bool:
    """True if the pipeline visibly lists only disposable files."""
    for call in reversed(feeders):
        if call.program == "find":
            return _is_narrow_find(call, whole_folders=whole_folders)
        if call.program in ("echo", "ls"):
            return all(_is_disposable(call.path(word)) for word in call.operands or ["."])
        if call.program not in _PASSING_ON:
            return False
        inverts = any(re.match(r"-[a-zA-Z]*v|--invert", word) for word in call.arguments)
        patterns = call.operands if call.program in _SEARCHES and not inverts else []
        if patterns and all(map(_matches_disposable, patterns)):
            return True
    return False


def _is_disposable(path: str) -> bool:
    return bool(_REBUILT.search(path) or _DISPOSABLE.search(path))


def _matches_disposable(expression: str) -> bool:
    return all(map(_is_disposable, re.sub(r"[\\()^$]|\.\*", "", expression).split("|")))


def _started_by(find: Invocation) -> Iterator[Invocation]:
    words = iter(find.arguments[:_MAX_WORDS])
    for word in words:
        if word in FIND_STARTS:
            yield from invocations(shlex.join(_command_in(words)), find.folder)


def _command_in(words: Iterator[str]) -> list[str]:
    return list(takewhile(lambda word: word not in (";", "+"), words))


def _is_narrow_find(find: Invocation, *, whole_folders: bool) -> bool:
    """True if `find` selects only disposable files, or no more than a plain ``rm`` could name."""
    words = list(dropwhile(lambda word: word in ("-H", "-L", "-P", "-E"), find.arguments[:_MAX_WORDS]))
    roots = list(takewhile(lambda word: word[:1] not in "-(!", words))
    if all(_REBUILT.search(f"{find.path(root)}/*") for root in roots or ["."]):
        return True
    if not whole_folders and ("-maxdepth", "1") in pairwise(words):
        return True
    return _is_narrow_expression(iter(words[len(roots) :]), whole_folders)


def _is_narrow_expression(words: Iterator[str], whole_folders: bool) -> bool:
    """Read up to the closing bracket. True if each alternative is narrowed by a test before its action."""
    every, narrowed, pruned, acted, negated = True, False, False, False, False
    for word in words:
        if word == ")":
            break
        if word in ("-o", "-or", ","):
            every &= narrowed or (pruned and not acted)
            narrowed = pruned = acted = False
        elif word in _ACTIONS:
            acted = True
            if word in FIND_STARTS:
                _command_in(words)
        elif _narrows(word, words, whole_folders) and not (negated or acted):
            narrowed = True
        pruned |= word == "-prune"
        negated = word in ("!", "-not")
    return every and narrowed


def _narrows(test: str, words: Iterator[str], whole_folders: bool) -> bool:
    if test == "(":
        return _is_narrow_expression(words, whole_folders)
    if test in _NAMING:
        pattern = next(words, "")
        one_file = not whole_folders and not re.search(r"[*?[]", pattern)
        return one_file or _is_disposable(pattern.strip("*"))
    if test in _MATCHING:
        return _matches_disposable(next(words, ""))
    return test == "-empty"


def _own_operands(call: Invocation) -> list[str]:
    pairs = pairwise(call.words)
    return [word for before, word in pairs if not word.startswith("-") and before != "--config"]


def _reset_reason(call: Invocation) -> str:
    for word, following in zip(call.arguments, [*call.arguments[1:], ""], strict=False):
        if word == "--reason" or word.startswith("--reason="):
            return word.partition("=")[2] if "=" in word else following
    return ""


def _emitted(command: str) -> str | None:
    types = _EVENT_TYPE.findall(command)
    if not types:
        return "`loopwarden emit` with events that the command does not show"
    for kind in ("resume", "extend", "known", "approve", "wrong"):
        if kind in types:
            return f"emitting `{kind}`"
    if types.count("reset") > len(_REASON.findall(command)):
        return "a reset with no reason"
    return "emitting an attended prompt" if _ATTENDED.search(command) else None
