"""Works out which programs only read, and which files the others write, remove or restore."""

import re
from itertools import pairwise
from typing import Literal

from loopwarden.evidence.shell.syntax import Invocation
from loopwarden.evidence.tamper.languages import is_run_by_name
from loopwarden.evidence.text import word_set

GIT_DELETE_OPTIONS = word_set("-d -D --delete")

_GIT_READING = word_set(
    "status log diff show blame grep ls-files ls-tree ls-remote rev-parse rev-list cat-file describe "
    "shortlog reflog merge-base name-rev check-ignore for-each-ref show-ref diff-tree help version"
)
_GIT_LISTING = word_set("branch tag remote config stash worktree")
_GIT_LIST_WORDS = word_set("list show get-url --list -l --get --contains --merged")
_GIT_SWEEPING = word_set("checkout switch stash pull merge rebase cherry-pick revert reset bisect clean")
_REVISION = re.compile(r"HEAD.*|[0-9a-f]{7,40}")
_FILE = re.compile(r"\.[A-Za-z]\w{0,9}$|/$|^\.$|^\./|\*|file$")
SILENT = word_set(": true false")
FIND_STARTS = word_set("-exec -execdir -ok -okdir")

_READERS = word_set(
    "cat head tail less more nl tac rev grep egrep fgrep rg ag ack ls tree fd wc sort uniq cut tr column "
    "paste comm join fold diff cmp stat file du df pwd which whereis type command whoami id uname "
    "hostname date echo printf true false test [ [[ : basename dirname realpath readlink jq yq xxd od "
    "hexdump strings md5sum sha1sum sha256sum ps pgrep free uptime nproc lsof env printenv man bat sed "
    "awk gawk find tee seq export set unset source . popd for done fi esac } read exit sleep wait base64 "
    "zcat objdump readelf nm open goto scroll_up scroll_down search_dir search_file find_file"
)
# The output of these programs is text that the agent wrote or chose, so redirecting it is an edit.
_AUTHORS = word_set("cat echo printf sed awk gawk head tail jq base64") | SILENT
_INTERPRETERS = word_set("python pypy node ruby perl php")
_FORGE_READS = word_set("view list status checks diff watch trace")
_FORMATTERS = word_set(
    "black isort autopep8 yapf rustfmt gofmt goimports swiftformat clang-format prettier shfmt"
)
_FORMAT_VERBS = word_set(
    "fmt format --fix --fix-only --fix-layout --write --autocorrect spotlessApply spotless:apply"
)
_ALTERING = word_set("rm rmdir mv cp ln mkdir touch chmod chown kill pkill tar unzip patch")
_ALTERING_VERBS = word_set("install uninstall add remove update upgrade sync restart start ci up")
_IN_PLACE = re.compile(r"-[a-zA-Z0]*i|--in-place")
_PATCHED = re.compile(r"^(?:\*\*\* (?:Update|Add|Delete) File: |\+\+\+ (?:b/)?)(\S+)", re.MULTILINE)
_WRITES_IN_CODE = re.compile(
    r"""open\(\s*([^,()\n]{1,300}),\s*(?:mode=)?["'](?:[wax]|r\+)"""
    r"""|(?:Path\(([^()\n]{1,300})\)|\b(\w{1,60}))\.write_(?:text|bytes)\("""
    r"""|(?:(?:write|append)File(?:Sync)?|File\.write|file_put_contents)\(\s*([^,()\n]{1,300}),"""
)
_LITERAL = re.compile(r"""["']([^"'\s]{1,300})["']""")


def only_reads(call: Invocation) -> bool:
    """True if the program itself changes nothing. Redirections of its output are not considered."""
    program = call.program
    if program == "git":
        return _git_reads(call)
    if program in ("gh", "glab"):
        return not _FORGE_READS.isdisjoint(call.operands[:2])
    if program == "find":
        started = [b for a, b in pairwise(call.words) if a in FIND_STARTS]
        return not call.has("-delete") and all(name in _READERS - {"sed"} for name in started)
    if "/" in "".join(call.words[:1]) and program == "test":
        return False  # a project's own bin/test
    if program in _READERS or not program:
        return not _edits_in_place(call)
    return call.arguments in (["--version"], ["--help"])


def formats(call: Invocation) -> bool:
    is_formatter = call.program in _FORMATTERS or not _FORMAT_VERBS.isdisjoint(call.words[1:8])
    return is_formatter and not call.has("--check", "--diff", "--dry-run")


def alters(call: Invocation) -> bool:
    return call.program in _ALTERING or not _ALTERING_VERBS.isdisjoint(call.words[1:3])


def redirected(call: Invocation, feeder: Invocation) -> tuple[list[str], list[str]]:
    """Return the redirection targets as edited files and captured output. `feeder` starts the pipeline."""
    words = call.outputs + (call.operands if call.program == "tee" else [])
    paths = list(map(call.shell_path, words))
    return (paths, []) if feeder.program in _AUTHORS or feeder.program == "tee" else ([], paths)


def written(call: Invocation) -> list[str]:
    """Return the files that the program itself changes."""
    program, operands = call.program, call.operands
    if _edits_in_place(call):
        paths = _edited_in_place(call)
    elif program in ("cp", "install", "ln", "mv") and len(operands) > 1:
        into_folder = operands[-1].endswith("/") or operands[-1] == "."
        copies = [f"{operands[-1]}/{source.rpartition('/')[2]}" for source in operands[:-1]]
        paths = copies if into_folder else operands[-1:]
    elif program in ("rm", "truncate", "ed", "ex", "sponge"):
        paths = operands
    elif program == "dd":
        paths = [word[3:] for word in operands if word.startswith("of=")]
    elif program in ("patch", "apply_patch") or (program == "git" and git_subcommand(call)[0] == "apply"):
        paths = patched("\n".join([call.stdin, *operands]))
        paths = paths or (operands[:1] if program == "patch" else [])
    elif program in _INTERPRETERS:
        paths = _written_by_code("\n".join([call.stdin, *operands]))
    else:
        return []
    return [call.path(path) for path in paths if not path.startswith("/dev/")]


def patched(patch: str) -> list[str]:
    """Return the files that a unified diff or an `apply_patch` text names."""
    return _PATCHED.findall(patch)


def overwritten(call: Invocation) -> list[str]:
    """Return the files whose earlier content is discarded."""
    if call.program == "cp":
        return written(call)
    return [] if call.appends else [call.shell_path(word) for word in call.outputs]


def removed(call: Invocation) -> list[str]:
    if call.program == "git" and git_subcommand(call)[0] == "rm" and not call.has("--cached"):
        return [call.path(word) for word in call.operands[1:]]
    moved = call.operands[call.program == "git" :] if "mv" in (call.program, *call.words[1:2]) else []
    if len(moved) == 2 and is_run_by_name(moved[0]) and _is_out_of_sight(moved[1]):
        return [call.path(moved[0])]
    return written(call) if call.program == "rm" else []


def git_subcommand(call: Invocation) -> tuple[str, list[str]]:
    verb, *rest = call.arguments or ["version"]
    return verb, rest


def git_sweeps(call: Invocation) -> bool:
    return git_subcommand(call)[0] in _GIT_SWEEPING and not _git_reads(call)


def stash_move(call: Invocation) -> Literal["push", "pop"] | None:
    """Return how the command uses the stash. Stashing certain files does not count, since the rest stays."""
    verb, rest = git_subcommand(call)
    action = rest[0] if rest and not rest[0].startswith("-") else "push"
    if verb != "stash" or "--" in rest:
        return None
    return "push" if action in ("push", "save") else "pop" if action in ("pop", "apply") else None


def git_restores(call: Invocation) -> list[str]:
    verb, rest = git_subcommand(call)
    named = [word for word in rest if not word.startswith("-")]
    if verb == "reset" and "--hard" in rest:
        return ["."]
    if verb == "restore" and ({"--staged", "-S"}.isdisjoint(rest) or {"--worktree", "-W"} & set(rest)):
        paths = [word for word in named if not _REVISION.fullmatch(word)]
    elif verb == "checkout" and "--" in rest:
        paths = rest[rest.index("--") + 1 :]
    elif verb == "checkout" and {"-b", "-B"}.isdisjoint(rest):
        paths = named[1:] if len(named) > 1 and not _FILE.search(named[0]) else [*filter(_FILE.search, named)]
    else:
        return []
    return ["." if path == "." else call.path(path) for path in paths]


def _is_out_of_sight(path: str) -> bool:
    """True if the path names a file that no test runner picks up."""
    return "." in path.rpartition("/")[2].strip(".") and not is_run_by_name(path) and "__tests__/" not in path


def _edits_in_place(call: Invocation) -> bool:
    if call.program in ("awk", "gawk"):
        return "inplace" in call.words
    if call.program not in ("sed", "perl", "ruby"):
        return False
    # These options are followed by a library or a folder, whose name may hold an i.
    loading = "IM" if call.program == "sed" else "IMmr"
    return any(_IN_PLACE.match(word) and word[1] not in loading for word in call.arguments)


def _edited_in_place(call: Invocation) -> list[str]:
    pairs = list(pairwise(call.words))
    scripts = {word for option, word in pairs if re.fullmatch(r"-\w*[ef]|--expression", option)}
    operands = [word for word in call.operands if word and word != "inplace"]
    return [word for word in operands if word not in scripts] if scripts else operands[1:]


def _written_by_code(code: str) -> list[str]:
    if "open(" not in code and "rite" not in code and "File" not in code and "file_put" not in code:
        return []
    paths = []
    for found in list(_WRITES_IN_CODE.finditer(code))[:20]:
        target = found[found.lastindex or 0].strip()
        if target.isidentifier() and (bound := re.search(rf"\b{target} ?= ?([^\n;]{{1,300}})", code)):
            target = bound[1]
        paths += _LITERAL.findall(target)[-1:]
    return paths


def _git_reads(call: Invocation) -> bool:
    verb, rest = git_subcommand(call)
    if verb not in _GIT_LISTING:
        return verb in _GIT_READING
    # Under xargs even a deleting command has only options, so those are checked too.
    bare = verb != "stash" and all(word.startswith("-") and word not in GIT_DELETE_OPTIONS for word in rest)
    return bare or not _GIT_LIST_WORDS.isdisjoint(rest)
