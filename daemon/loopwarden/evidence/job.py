"""How a CI job ended, and where its own work stops and the runner's tidying up begins."""

from msgspec import Struct

from loopwarden.evidence.parsers.reading import each, first

_FAILED = (
    r"##\[error\](?:Process completed with exit code|.* exited with code"
    r"|The (?:process|operation|job|runner) )"
    r"|Error: Process completed with exit code|ERROR: Job failed|Finished: (?:FAILURE|UNSTABLE|ABORTED)"
    r"|The command .* (?:failed and )?exited with [1-9]|Done\. Your build exited with [1-9]"
    r"|Your build has been stopped|No output has been received in|The job exceeded the maximum"
    r"|Exited with code (?:exit status )?[1-9]|Too long with no output|Build step .* marked build as failure"
    r"|(?:🚨 )?Error: The command exited with status|ERROR: script returned exit code"
    r"|Command exited with code [1-9]"
)
_SUCCEEDED = r"(?:Job succeeded|Finished: SUCCESS|Done\. Your build exited with 0\.) *$"
_TIDYING = (
    r"Post job cleanup|Cleaning up (?:orphan processes|project directory|file based variables)"
    r"|Running after_script|Uploading artifacts for failed job"
)
_ENDING = 2000


class JobLog(Struct):
    failed: bool
    succeeded: bool
    start: int
    end: int
    """``start`` and ``end`` bound the failed step, or all of the work if the log shows no steps."""


def read_job(text: str) -> JobLog:
    succeeded = bool(first(_SUCCEEDED, text[-_ENDING:]))
    failures = [] if succeeded else each(_FAILED, text)
    end = len(text)
    if failures:
        end = text.find("\n", failures[0].end())
    elif not succeeded and (failures := each(r"##\[error\].*", text)):
        end = failures[-1].end()  # An action that fails says why, and gives no exit code.
    tidying = first(_TIDYING, text[:end])
    # GitLab reports a step's failure only after the clean-up, so the step ends where the clean-up starts.
    end = tidying.start() if tidying else end
    return JobLog(bool(failures), succeeded, _step_start(text, end) if failures else 0, end)


def _step_start(text: str, end: int) -> int:
    """Return where the step's output starts, which is after the runner's echo of its script."""
    if (step := text.rfind("\n##[group]Run ", 0, end)) >= 0:
        step = max(step, text.find("\n##[endgroup]", step, end))
    else:
        step = text.rfind("\n$ ", 0, end)
    start = text.find("\n", step + 1, end) if step >= 0 else 0
    return start if start >= 0 else max(step, 0)
