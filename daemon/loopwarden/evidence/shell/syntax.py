"""Splits a command line into the programs that it starts, seeing through wrappers."""

import posixpath
import re
from itertools import pairwise, takewhile

from msgspec import Struct

from loopwarden.evidence.text import word_set

PLACEHOLDER = "{}"

_MAX_LENGTH = 100_000
_MAX_FOLDER = 500
_MAX_DEPTH = 4
_MAX_FEEDERS = 10
_HEREDOC = re.compile(r"""(?<!<)<<-?[ ]?\\?(["']?)([A-Za-z_][\w.-]{0,60})\1""")
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>[\d&]?>>?[|&]?(?!\()|<<<|<(?![(<]))
      | (?P<operator>&&|\|\||\|&?|[;&\n()`]|[$<>]\()
      | (?P<word>(?:[^\s'"\\;&|<>()`$]++|\$(?!\()|'[^']*+'|"(?:[^"\\]++|\\.)*+"|\\.)++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*+)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", re.DOTALL)
_ESCAPED = re.compile(r'\\(["\\])')
_SUBSTITUTION = re.compile(r"(?<!\\)\$\(([^()]{1,2000})\)")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")
_VERSIONED = re.compile(r"(python|pip|pypy|pytest|ruby|php|gcc|g\+\+|clang|clang\+\+)-?[\d.]*")
_BODY = "\0"

_KEYWORDS = word_set("if then else elif while until do ! {")
_SHELLS = word_set("sh bash zsh dash ksh")
_LISTERS = word_set("find fd ls cat grep rg")
# These programs start another one. Each is listed with its options that take a value.
_WRAPPERS = {
    "env": ("-u", "-C"),
    "sudo": ("-u", "-g"),
    "timeout": ("-s", "-k", "--signal"),
    "nice": ("-n",),
    "xargs": (
        *("-n", "-I", "-J", "-P", "-d", "-L", "-a", "-s", "-E"),
        *("--max-args", "--max-procs", "--max-chars", "--delimiter", "--arg-file"),
    ),
    "npx": ("-p", "--package"),
    "uvx": ("--from", "--with", "--python"),
    **dict.fromkeys(
        ["time", "nohup", "exec", "stdbuf", "setsid", "bunx", "xvfb-run", "builtin", "rtk", "corepack"], ()
    ),
}
_LAUNCHERS = {
    **dict.fromkeys(["uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "conda", "micromamba"], "run"),
    **dict.fromkeys(["bundle", "pnpm", "npm", "yarn", "mise"], "exec"),
    "coverage": "run",
}
_LAUNCHER_OPTIONS = ("-n", "-p", "--name", "--with", "--python", "--project", "--extra", "--group")
_GIT_OPTIONS = (
    *("-C", "-c", "--git-dir", "--work-tree", "--namespace"),
    *("--config-env", "--attr-source", "--super-prefix", "--shallow-file"),
)


class Invocation(Struct):
    words: list[str] = []
    outputs: list[str] = []
    """The files that the output is redirected to."""
    appends: bool = False
    stdin: str = ""
    then: str = ""
    """The operator that follows, such as ``&&``."""
    folder: str = ""
    """The folder that earlier ``cd`` commands have led to."""
    within: str = ""
    """The folder, relative to ``folder``, that options such as ``git -C`` select."""
    program: str = ""
    """The first word without its folder and version."""
    feeders: "list[Invocation] | None" = None
    """The pipeline that supplies more operands, by ``xargs`` or a substitution. Empty if it is not shown."""

    @property
    def arguments(self) -> list[str]:
        return self.words[1:]

    @property
    def operands(self) -> list[str]:
        return [word for word in self.words[1:] if not word.startswith("-")]

    def has(self, *options: str) -> bool:
        return any(word.partition("=")[0] in options for word in self.words[1:])

    def path(self, word: str) -> str:
        """Resolve a path as the program does, which may differ from the shell's view of it."""
        return self.shell_path(posixpath.join(self.within, word))

    def shell_path(self, word: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, word))


def invocations(command: str, folder: str = "", depth: int = 0) -> list[Invocation]:
    """Parse a command line. This never raises: an invalid line is read as far as it makes sense."""
    found: list[Invocation] = []
    before = ""
    for call in _split(*_without_heredocs(command[:_MAX_LENGTH])):
        original = call.words
        call.words, call.folder = _unwrapped(original), folder
        if (wrappers := original[: len(original) - len(call.words)]) and "xargs" in map(_name, wrappers):
            call.words, call.feeders = _with_placeholder(call.words, wrappers), _piped_in(found)
        # After a closing bracket, a redirection belongs to what came before. Alone, it empties the file.
        if call.outputs and not call.words and before not in (")", "`"):
            call.words = [":"]
        before = call.then
        call.program = _name(call.words[0]) if call.words else ""
        if call.program == "git":
            _take_git_options(call)
        if call.program in ("cd", "pushd"):
            folder = call.path(call.operands[0])[-_MAX_FOLDER:] if call.operands else ""
        elif depth < _MAX_DEPTH and (script := _script(call)):
            inner = invocations(script, folder, depth + 1)
            if inner:
                inner[-1].then = call.then
                inner[-1].outputs += call.outputs
            for each in inner:
                each.feeders = call.feeders if each.feeders is None else each.feeders
            found += inner
        elif call.words or call.outputs:
            found.append(call)
    for at, call in enumerate(found):
        if call.then in ("$(", "`") and call.feeders is None:
            call.feeders = _substituted(found[at + 1 : at + 1 + _MAX_FEEDERS])
    return found


def _with_placeholder(words: list[str], wrappers: list[str]) -> list[str]:
    chosen = re.search(r" (?:-[IJ] ?|--replace=)(\S+)", " ".join(wrappers))
    return words[:1] + [word.replace(chosen[1], PLACEHOLDER) for word in words[1:]] if chosen else words


def _piped_in(earlier: list[Invocation]) -> list[Invocation]:
    latest_first = reversed(earlier[-_MAX_FEEDERS:])
    return list(takewhile(lambda call: call.then in ("|", "|&"), latest_first))[::-1]


def _substituted(later: list[Invocation]) -> list[Invocation] | None:
    """Return a substitution's pipeline if it lists files. Any other may be just a piece of a path."""
    if not later or not (later[0].program in _LISTERS or later[0].words[:2] == ["git", "ls-files"]):
        return None
    return later[: 1 + len(list(takewhile(lambda call: call.then == "|", later)))]


def _without_heredocs(command: str) -> tuple[str, list[str]]:
    bodies: list[str] = []
    command = command.replace(_BODY, "")
    at = 0
    while len(bodies) < 50 and "<<" in command and (opening := _HEREDOC.search(command, at)):
        at = opening.end()
        start = command.find("\n", at)
        if start < 0:
            break
        closing = re.compile(rf"\n[ \t]*{re.escape(opening[2])}(?=['\")\s]*$)", re.M).search(command, start)
        end = closing.end() if closing else len(command)
        if not (closing or opening[1]):
            break
        bodies.append(command[start + 1 : closing.start() if closing else end])
        head = f"{command[: opening.start()]} {_BODY}{len(bodies) - 1} "
        command, at = head + command[at:start] + command[end:], len(head)
    return command.replace("\\\n", " "), bodies


def _split(command: str, bodies: list[str]) -> list[Invocation]:
    calls, redirect = [Invocation()], ""
    hosts: list[Invocation | None] = []
    host = None
    for token in _TOKEN.finditer(command):
        text, call = token[0], calls[-1]
        if token.lastgroup == "operator":
            call.then = text
            calls.append(Invocation())
            # The words after a substitution belong to the command that contains it.
            if text.endswith("("):
                hosts.append((host or call) if text == "$(" and _unwrapped((host or call).words) else None)
            host = hosts.pop() if text == ")" and hosts else None
        elif token.lastgroup == "redirect":
            redirect = text
        elif token.lastgroup == "word":
            if text[0] == '"' and "$(" in text:
                calls[-1:-1] = [c for inner in _SUBSTITUTION.findall(text) for c in _split(inner, bodies)]
            _take(call if redirect or not host else host, _unquoted(text), redirect, bodies)
            redirect = ""
    return calls


def _take(call: Invocation, word: str, redirect: str, bodies: list[str]) -> None:
    if word[:1] == _BODY and word[1:].isdecimal() and int(word[1:]) < len(bodies):
        call.stdin = bodies[int(word[1:])]
    elif redirect == "<<<":
        call.stdin = word
    elif not redirect:
        call.words.append(word)
    elif ">" in redirect and not redirect.endswith("&") and not word.startswith("/dev/"):
        call.outputs.append(word)
        call.appends |= ">>" in redirect


def _unquoted(word: str) -> str:
    if "'" not in word and '"' not in word and "\\" not in word:
        return word
    if word[0] == word[-1] == '"' and word.count('"') - word.count('\\"') == 2:
        return word[1:-1].replace('\\"', '"')
    # shlex would do the same, at a microsecond for each character.
    return _QUOTED.sub(lambda part: part[1] or part[3] or _ESCAPED.sub(r"\1", part[2] or ""), word)


def _name(word: str) -> str:
    name = word.rpartition("/")[2]
    return versioned[1] if (versioned := _VERSIONED.fullmatch(name)) else name


def _unwrapped(words: list[str]) -> list[str]:
    for _ in range(100):
        if not words:
            break
        name, second = _name(words[0]), words[1] if len(words) > 1 else ""
        if name in _KEYWORDS or _ASSIGNMENT.match(words[0]) or (name == "command" and second != "-v"):
            words = words[1:]
        elif name in _WRAPPERS and second:
            words = _after_options(words[1:], _WRAPPERS[name])[name == "timeout" :]
        elif _LAUNCHERS.get(name) == second:
            words = _after_options(words[2:], _LAUNCHER_OPTIONS)
        elif name in ("python", "pypy") and "-m" in words[1:5] and second.startswith("-"):
            words = words[words.index("-m") + 1 :]
        else:
            break
    return words


def _after_options(words: list[str], with_value: tuple[str, ...]) -> list[str]:
    at = 0
    while at < len(words) and words[at].startswith("-"):
        at += 2 if words[at] in with_value else 1
    return words[at:]


def _take_git_options(call: Invocation) -> None:
    """Remove git's global options, so that the subcommand is the first argument."""
    rest = _after_options(call.arguments, _GIT_OPTIONS)
    options, tree = iter(call.words[1 : len(call.words) - len(rest)]), ""
    for word in options:
        option, given, value = word.partition("=")
        if option in _GIT_OPTIONS and not given:
            value = next(options, "")
        if option == "-C":
            call.within = posixpath.join(call.within, value)[-_MAX_FOLDER:]
        elif option == "--work-tree":
            tree = value
        elif option in ("--help", "-h", "--version", "-v"):
            rest = ["help"]
    # When git runs outside its working tree, it reads paths from the top of that tree.
    if tree.strip("./") and not f"{call.path('.')}/".startswith(f"{call.path(tree)}/"):
        call.within = posixpath.join(call.within, tree)[-_MAX_FOLDER:]
    call.words[1:] = rest


def _script(call: Invocation) -> str:
    """Return the text that a shell is asked to run."""
    if call.program == "eval":
        return " ".join(call.arguments)
    if call.program not in _SHELLS:
        return ""
    for option, following in pairwise(call.arguments):
        if option.startswith("-") and not option.startswith("--") and "c" in option:
            return following
    return "" if call.operands else call.stdin
