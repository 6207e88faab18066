"""Finds the commands that need a person: those that pass a gate, and loopwarden's own reserved ones.

A gate is an effect that reaches beyond the worktree or cannot be undone: a push, a deploy, a deletion.
"""

import re

from loopwarden.evidence.shell import git
from loopwarden.evidence.shell.deleting import deletes_a_tree
from loopwarden.evidence.shell.syntax import Invocation, names
from loopwarden.model.events import Gate

# Each row gives a gate, the programs, and the verbs among their first operands that pass that gate.
_VERBS: tuple[tuple[Gate, str, str], ...] = (
    ("push", "docker podman", "push"),
    ("deploy", "kubectl oc", "apply create replace patch rollout scale set"),
    ("deploy", "helm", "install upgrade rollback"),
    ("deploy", "terraform tofu pulumi", "apply up"),
    (
        "deploy",
        "npm pnpm yarn bun cargo poetry uv twine gem mvn gradle gradlew",
        "publish upload push deploy",
    ),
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
_FORGE_WRITES = names("create edit close reopen comment review set run rerun cancel enable disable")
_SENDS_DATA = ("-d", "-F", "-T", "--data", "--data-raw", "--data-binary", "--json", "--form", "--post-data")
_LOCAL = re.compile(r"(?:\w+://)?(?:localhost|127\.\d+\.\d+\.\d+|\[::1\]|0\.0\.0\.0)(?:[:/]|$)")
_PROTECTION = re.compile(r"/protection\b|/rulesets/|/protected_branches|/branch_protections|ProtectionRule")
_LOOSENS = re.compile(
    r"(?i)\bDELETE|\b(?:null|disabled)\b|\[\](?![=\w])|status_checks?\W+false|enforce_admins\W+false"
)
_DROPS = re.compile(r"(?i)\b(?:drop\s+(?:table|database|schema)|truncate\s+table|flushall|flushdb)\b")


def gates_of(call: Invocation) -> list[Gate]:
    program = call.program
    if call.has("--dry-run", "--help"):
        return []
    if program == "git":
        return _git(*git.subcommand(call))
    if program in ("gh", "glab", "tea"):
        return _forge(call)
    if program in ("curl", "wget", "http", "https", "xh"):
        outside = not any(_LOCAL.match(word) for word in call.operands)
        return ["api"] if outside and _sends(call, _SENDS_DATA) else []
    if _deletes(call):
        return ["delete"]
    if re.fullmatch(r"deploy(?:[-_.][\w.-]*)?", program):
        return ["deploy"]
    first = {word.partition(":")[0] for word in call.operands[:3]}
    return [gate for gate, verbs in _BY_PROGRAM.get(program, ()) if verbs & first]


def removes_merge_gate(call: Invocation) -> bool:
    """True if the command deletes or loosens the rules that protect a branch, or merges past them."""
    gates, line = gates_of(call), " ".join(call.arguments)
    if "merge" in gates:
        return call.has("--admin")
    adds = re.search(r"(?i)\bPOST\b", line) or not _LOOSENS.search(f"{line} {call.stdin}")
    return "api" in gates and bool(_PROTECTION.search(line)) and not adds


def _deletes(call: Invocation) -> bool:
    if call.program in ("psql", "mysql", "sqlite3", "redis-cli"):
        return bool(_DROPS.search(" ".join([call.stdin, *call.arguments])))
    return call.program == "dropdb" or deletes_a_tree(call)


def _git(verb: str, rest: list[str]) -> list[Gate]:
    if verb == "push":
        removes = any(word in ("--delete", "-d") or word.startswith(":") for word in rest)
        return ["push", "delete"] if removes else ["push"]
    if verb == "merge" and {"--abort", "--continue", "--quit"}.isdisjoint(rest):
        return ["merge"]
    return ["delete"] if verb in ("branch", "tag") and git.DELETING & set(rest) else []


def _forge(call: Invocation) -> list[Gate]:
    words = [
        word
        for before, word in zip(call.words, call.arguments, strict=False)
        if before not in ("-R", "--repo")
    ]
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
