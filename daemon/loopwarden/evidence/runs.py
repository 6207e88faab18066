"""Works out which checks a call ran, and how each of them ended."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from loopwarden.evidence.calls import names_a_log, tone_of
from loopwarden.evidence.claims import claimed
from loopwarden.evidence.files import language_in
from loopwarden.evidence.screen import Screened
from loopwarden.evidence.shell.runners import kinds_named
from loopwarden.evidence.text import clip
from loopwarden.evidence.triage import compact, triage
from loopwarden.model.events import Command
from loopwarden.model.facts import (
    CHECK_NOUNS,
    EVERY_CHECK,
    SUBAGENT,
    CheckKind,
    CheckRun,
    Selection,
    ShellEffects,
)
from loopwarden.model.triage import Failed, Pattern, Triage

Patterns = Sequence[Pattern]
Runs = tuple[list[CheckRun], Triage | None]

_ENDED_FROM_OUTSIDE = (124, 130, 137, 143)
_MAX_PLACES = 8
_TRACEBACK = "Traceback (most recent call last):"
_ERROR_SIGNS = ("rror", "RROR", "xception", "atal", "anic", "not found", "fault", "Killed")
# A throwaway script often catches its error, prints it and exits 0.
_SCRIPT_FAILS = Screened(
    r"^\W{0,4}(?:FAIL(?:ED|URE)?\b|(?:Error|ERROR|Exception)(?: occurred)?:|(?i:tests? failed)\b(?!: 0)"
    r"|(?i:an? (?:\w+ )?(?:error|exception) occurred|(?:bug|issue|error) (?:is )?(?:reproduced|still)\b))",
    re.MULTILINE,
)
# These lines are what remains of a failing run's output after head, tail or grep.
_CHECK_FAILS = Screened(
    r"^(?:E {3,}\S|=+ (?:FAILURES|ERRORS) =|\W{0,8}FAIL(?:ED)?\b|\(fail\) |not ok \d|\s*[✗✘✕×●] \S"
    r"|(?:\S+\.py )?[.sxE]*F[.sxEF]* +\[ *\d+%\]|\s*AssertionError\b|\s*Received: |thread '.*' panicked"
    r"|[#ℹ] fail [1-9]|\s+at Context\.<anonymous>"
    r"|\s*(?:Tests?:? +|Test (?:Files|Suites):? +)?[1-9]\d* fail(?:ed|ing)?\b|\S+: error\b|error\[E\d+\])",
    re.MULTILINE,
)
_CHECK_PASSES = Screened(r"(?m)^(?:(?:\[INFO\] )?BUILD SUCCESS|[#ℹ] fail 0$)")
# Without -v, Go prints what a test logged only if that test failed.
_GO_TEST_LOGS = Screened(r"(?m)^ +\w+_test\.go:\d+: ")
_TASK_FAILS = Screened(
    r"(?m)^(?:error: .* exited with code [1-9]|Exit status [1-9]|\W*ELIFECYCLE\b|.*\bERROR task failed$"
    r"|g?make(?:\[\d+\])?: \*\*\* .*Error|npm (?:ERR!|error) (?:Lifecycle|code [1-9]))"
)
_COMPLAINS = Screened(r"(?i)(?<![\w-])(?<!\b0 )(?<!no )(?:errors?|fatal|panic|exception|killed)(?![\w-])")
_MISTYPED = Screened(
    r"(?im)(?:unknown|unrecognized|invalid|unexpected|no such)(?: compiler)? "
    r"(?:option|flag|argument|(?:sub)?command|task|shorthand)|flag provided but not defined|^\s*usage:"
    r"|missing script|script not found|no rule to make target|no task \S+ found|does not contain recipe"
    r"|command not found|: not found$|no module named \w+$|file or directory not found"
    r"|(?:cd:|lstat) .*no such file|could not read package\.json|does not contain main module"
)
_ECHOED_EXIT = re.compile(r"(?im)^\W*\w*(?:exit|status|rc|code)[\w ]{0,8}[=: ] ?(\d{1,3})\W*$")
_HOOK_STEP = re.compile(
    r"(?m)^(?P<name>\w.{0,60}?)\.{4,}(?P<result>Passed|Failed)$"
    r"|^\s*(?P<sign>[✔✓✅✗✘❌🥊])\ufe0f? +(?P<step>.{2,60})$"
)
_SHOWS_CI = Screened(r"\bgh pr checks\b")
_CI_JOB = re.compile(r"(?m)^([^\t\n]{1,200})\t(pass|fail|pending)\t")
_DELEGATES = re.compile(r"(?i)task|(?:invoke_|wait_|sub_?)?agent")
_FETCHES = re.compile(r"(?:gh|glab|tea|curl|wget|https?|kubectl logs|docker logs|unzip)\b")
_PLACE = re.compile(r"([\w-]{1,100}\.[a-z]{1,6})(?::\d|\", line \d|\(\d)")


def runs_of_command(command: Command, shell: ShellEffects, output: str, patterns: Patterns) -> Runs:
    """Return a command's runs and their triage. Printing an old log, or fetching one from CI, is no run."""
    if _SHOWS_CI.search(command.command) and not shell.checks:
        return _ci(output)
    if shell.checks:
        return _checks(command, shell, output, patterns)
    if shell.commits or "push" in shell.gates:
        return _git_hook(output, command.exit_code, patterns)
    if shell.runs is None:
        return [], _result_shown(output, patterns) if names_a_log(command.command) else None
    if command.background or _FETCHES.match(shell.runs.key):
        return [], None
    return _script(command, shell, shell.runs, output, patterns)


def runs_of_tool(name: str, output: str, patterns: Patterns) -> Runs:
    """A tool with a name such as ``run_tests`` runs a check. Any other may show how one ended."""
    action = name.rpartition("__")[2]
    if _DELEGATES.fullmatch(action):
        says = claimed(output)
        kinds = EVERY_CHECK if says.any_check else (*says.passing, *(["tests"] if says.some_tests else ()))
        return [CheckRun(Selection(key=SUBAGENT, kinds=kinds), "unclear")] if kinds else [], None
    result = _result_shown(output, patterns)
    runs_it = kinds_named(action.lower()) or re.search(r"(?i)run|exec|terminal|shell", action)
    if result is None or not runs_it or re.search(r"(?i)\b_*(?:get|list|read|fetch)|log", action):
        return [], result
    selection = Selection(key=clip(action, 100), kinds=(kind_of(result) or "build",))
    return [CheckRun(selection, "fail" if result.result == "fail" else "pass", triaged=True)], result


def _result_shown(output: str, patterns: Patterns) -> Triage | None:
    """Return the result of a known tool, if the text holds one."""
    result = triage(output, patterns=patterns, fallback=False) if output else None
    return compact(result) if result and result.result != "unknown" else None


def kind_of(result: Triage) -> CheckKind | None:
    """Return the kind of check that wrote the output. Compiler errors give None: any check can have them."""
    if result.tool is None:
        return None
    return "tests" if result.stage == "test" else next(iter(kinds_named(result.tool)), None)


def places_in(output: str) -> list[str]:
    named = dict.fromkeys(name for name in _PLACE.findall(output[-20_000:]) if language_in(name))
    return list(named)[-_MAX_PLACES:]


def _read(output: str, exit_code: int | None, patterns: Patterns) -> Triage:
    if not output:
        return Triage(result="fail" if exit_code else "unknown")
    suspect = bool(exit_code) or (exit_code is None and any(sign in output for sign in _ERROR_SIGNS))
    result = triage(output, exit_code=exit_code, patterns=patterns, fallback=suspect)
    if result.result != "fail":
        result.excerpt = ""
    return compact(result)


def _script(
    command: Command, shell: ShellEffects, script: Selection, output: str, patterns: Patterns
) -> Runs:
    exit_code = None if shell.hides_exit else command.exit_code
    crashed = command.exit_code is None and _TRACEBACK in output[-6000:]
    says_it_failed = crashed or _SCRIPT_FAILS.search(output[-400:])
    result = _read(output, exit_code or 1 if says_it_failed else exit_code, patterns)
    if ran_tests := kind_of(result) == "tests" and result.result != "unknown":
        script = replace(script, kinds=("tests",))
    if ran_tests or result.result == "fail":
        return [CheckRun(script, "fail" if result.result == "fail" else "pass", triaged=True)], result
    return [CheckRun(script, "pass" if exit_code == 0 and not result.tool else "unclear", True)], result


def _checks(command: Command, shell: ShellEffects, output: str, patterns: Patterns) -> Runs:
    exit_code = None if shell.hides_exit else command.exit_code
    if "$?" in command.command and (echoed := _ECHOED_EXIT.findall(output)):
        exit_code = int(echoed[-1])
    result = _read(output, exit_code, patterns)
    traces = result.result == "unknown" and (
        _CHECK_FAILS.search(output) or (" -v" not in command.command and _GO_TEST_LOGS.search(output))
    )
    if result.result != "fail" and exit_code is None and (traces or _TASK_FAILS.search(output[-6000:])):
        result = _read(output, 1, patterns)
    silent_so_far = command.exit_code is None and not output
    elsewhere = shell.detaches or (shell.captures and exit_code is None)
    if command.background or (result.result == "unknown" and (silent_so_far or elsewhere)):
        return [CheckRun(check, "started") for check in shell.checks], None
    counted = result.passed is not None or result.stage == "test"
    mistyped = len(output) < 3000 and _MISTYPED.search(output) and not places_in(output)
    if not counted and (exit_code in (126, 127) or mistyped):
        return [], result
    if result.result == "fail":
        cut_off = command.exit_code in _ENDED_FROM_OUTSIDE and not result.failed
        return [] if cut_off else _runs_with_failure(shell, result), result
    lead = _source_of_output(shell.checks, result)
    ended = [(check, _run_without_failure(check, shell, result, exit_code, output)) for check in shell.checks]
    return [replace(run, triaged=check is lead) for check, run in ended if run], result


def _source_of_output(checks: Sequence[Selection], result: Triage) -> Selection:
    """Return the check that wrote the output. Compiler errors are put down to the first check."""
    kind = kind_of(result)
    if result.result == "fail" and result.passed and not result.failed:
        # The tests passed, so it was another check that failed.
        checks, kind = [check for check in checks if check.kinds != ("tests",)] or checks, None
    if kind:
        return next((check for check in reversed(checks) if kind in check.kinds), checks[-1])
    named = (check for check in checks if f'"{check.key.split()[-1]}"' in result.excerpt)
    return next(named, checks[0] if result.tool else checks[-1])


def _runs_with_failure(shell: ShellEffects, result: Triage) -> list[CheckRun]:
    culprit = _source_of_output(shell.checks, result)
    if not result.failed and shell.afterwards and (result.tool is None or result.passed):
        others = [CheckRun(check, "pass" if result.passed else "unclear") for check in shell.checks]
        return [*others, CheckRun(shell.afterwards, "fail", triaged=True)]
    at = shell.checks.index(culprit)
    known = shell.chained and result.tool is not None
    earlier = [CheckRun(check, "pass" if known else "unclear") for check in shell.checks[:at]]
    later = [] if known else [CheckRun(check, "unclear") for check in shell.checks[at + 1 :]]
    return [*earlier, *later, CheckRun(culprit, "fail", triaged=True)]


def _run_without_failure(
    check: Selection, shell: ShellEffects, result: Triage, exit_code: int | None, output: str
) -> CheckRun | None:
    """Judge one check of a command that shows no failure. Return None if it ran no test, or was cut off."""
    if "tests" not in check.kinds:
        passed = exit_code == 0 or result.result == "pass" or not _COMPLAINS.search(output)
        return CheckRun(check, "pass" if passed else "unclear")
    if shell.seeks_success:
        return CheckRun(check, "unclear")
    if result.stage == "test" and result.result == "unknown":
        if result.tool == "cargo" and shell.hides_exit and check.is_whole:
            return CheckRun(check, "unclear")  # cargo ends with the doc-tests, which are often empty
        return CheckRun(check, "pass") if (exit_code == 0 and result.passed != 0) or result.skipped else None
    certain = exit_code == 0 and (shell.chained or check is shell.checks[-1])
    shown = kind_of(result) == "tests" or (shell.seeks_failure and not output) or tone_of(output) == "passes"
    shown |= bool(_CHECK_PASSES.search(output))
    return CheckRun(check, "pass" if certain or shown else "unclear")


def _git_hook(output: str, exit_code: int | None, patterns: Patterns) -> Runs:
    """Find the checks that a commit or a push triggered, by their output or by the names of the steps."""
    result = _result_shown(output, patterns)
    passed: dict[CheckKind, bool] = {}
    for step in _HOOK_STEP.finditer(output[-20_000:]):
        for kind in kinds_named((step["name"] or step["step"]).lower()):
            passed[kind] = passed.get(kind, True) and (step["result"] or step["sign"]) in "Passed✔✓✅"
    for line in re.findall(r"(?m)^(?:\$|>) (.{1,100})$", output[-20_000:]) if exit_code == 0 else ():
        passed |= dict.fromkeys(kinds_named(line) or kinds_named(line.split(" ")[0]), True)
    shown = kind_of(result) if result else None
    if result and shown:
        passed[shown] = result.result == "pass"
    runs = []
    for kind, ok in passed.items():
        selection = Selection(key=f"the git hook's {CHECK_NOUNS[kind]}", kinds=(kind,))
        runs.append(CheckRun(selection, "pass" if ok else "fail", triaged=kind == shown))
    return runs, result


def _ci(output: str) -> Runs:
    jobs = dict(_CI_JOB.findall(output))
    selection = Selection(key="CI", kinds=("ci",))
    if failed := [Failed(clip(name, 200)) for name, result in jobs.items() if result == "fail"]:
        result = Triage(result="fail", tool="CI", failures=failed[:20])
        return [CheckRun(selection, "fail", triaged=True)], result
    return [CheckRun(selection, "unclear" if "pending" in jobs.values() else "pass")] if jobs else [], None
