"""The ways out: an agent's recovery from a stop, and a person's word."""

from collections.abc import Sequence

from msgspec.structs import replace

from loopwarden.model.bounded import remember
from loopwarden.model.events import Known, Prompt, Reset, Resume
from loopwarden.model.outcomes import Status, Verdict
from loopwarden.rules import paths, presence, tamper, terms
from loopwarden.rules.progress import is_known, without_known
from loopwarden.rules.standing import begin_episode, clear, failing, progress, start_afresh
from loopwarden.rules.step import Ruling, Step

_MOST_REMEMBERED = 64


def on_reset(step: Step, reset: Reset) -> Ruling:
    if refusal := terms.past_recovery(step.loop):
        return refusal
    if reset.how == "rollback" and reset.path:
        return Ruling(Status.COUNTED, on_restore(step, [reset.path]))
    if refusal := terms.record_reason(step.loop, reset):
        return refusal
    return Ruling(Status.COUNTED, _recover(step, f"{reset.how}: {reset.reason}"))


def on_restore(step: Step, restored: Sequence[str]) -> str:
    loop, summary = step.loop, f"{', '.join(restored[:3])} was rolled back"

    def undone(path: str) -> bool:
        return any(paths.includes(spelt, path) for spelt in restored)

    for spelt in restored:
        tamper.rolled_back(step, spelt)
    for path in filter(undone, loop.episode.files):
        loop.episode.files[path].contents, loop.episode.files[path].last_call = [], 0
    blamed = [loop.standing.denies] if loop.standing.denies else list(loop.episode.files)
    asked = isinstance(step.event, Reset) and not presence.from_watcher(step.event)
    due = loop.standing.verdict is Verdict.STOP or (asked and loop.standing.verdict is Verdict.WARN)
    if due and (not blamed or any(map(undone, blamed))):
        started = loop.episode.started
        _recover(step, summary)
        loop.episode.started = started  # the episode's other files can still be rolled back
    return summary


def on_prompt(step: Step, prompt: Prompt) -> Ruling:
    loop, prompts = step.loop, step.loop.activity.prompts
    presence.end_all(step)
    is_new = step.facts.said not in prompts
    if is_new:
        remember(prompts, [step.facts.said], _MOST_REMEMBERED)
    if prompt.attended and loop.contract is None:
        start_afresh(step, "a person took over")
        return Ruling(Status.COUNTED, "a person is steering: every counter starts again")
    if is_new and loop.standing.verdict is Verdict.STOP:
        return Ruling(Status.COUNTED, _recover(step, "help came, in a new prompt"))
    if is_new and failing(loop) is None and not loop.standing.verdict.halts:
        progress(step, "a new prompt came with nothing failing")
        return Ruling(Status.COUNTED, "a new prompt with nothing failing starts a new episode")
    return Ruling(Status.COUNTED, "a new prompt" if is_new else "a prompt that was seen before")


def on_resume(step: Step, resume: Resume) -> Ruling:
    loop = step.loop
    if loop.standing.verdict is Verdict.DONE:
        return Ruling(Status.IGNORED, "the loop is done; only a new `open` starts it again")
    if course := loop.course:
        course.failures, course.radius, course.idle, course.blocked = [], [], 0, 0
        if loop.standing.rule == "budget":
            course.opened, course.tokens, course.cost = step.now, 0, 0.0
    summary = f"a person resumed the loop: {resume.reason}".removesuffix(": ")
    # A person who resumes for another cause has not been shown the tampering, so has not accepted it.
    unaccepted = [] if loop.standing.rule == "tamper" else loop.activity.weakenings
    start_afresh(step, summary)
    loop.activity.weakenings = unaccepted
    return Ruling(Status.COUNTED, summary)


def on_known(step: Step, known: Known) -> Ruling:
    loop = step.loop
    if refusal := terms.record_known(loop, known):
        return refusal
    ids, was_failing = loop.known, failing(loop) is not None
    left = []
    for red in loop.activity.red:
        unknown = [failing_id for failing_id in red.ids if not is_known(failing_id, ids)]
        if dropped := len(red.ids) - len(unknown):
            red.ids = unknown
            red.best = red.last = replace(red.last, failing=max(0, (red.last.failing or 0) - dropped))
        if not dropped or red.last.failing:
            left.append(red)
    loop.activity.red = left
    if loop.failure:
        loop.failure = without_known(loop.failure, ids) if left else None
    if was_failing and failing(loop) is None:
        # Tampering that already hid a failure is not excused: that failure is not among the known ones.
        loop.activity.weakenings = [each for each in loop.activity.weakenings if each.spent]
        progress(step, "only known failures are left", lifts=loop.standing.verdict is Verdict.STOP)
    return Ruling(Status.COUNTED, f"known failures: {len(ids)}")


def _recover(step: Step, how: str) -> str:
    loop = step.loop
    # Undoing a bad iteration is routine, and the contract's maximum bounds it.
    routine = loop.standing.rule == "degradation"
    loop.activity.stall.recoveries += loop.standing.verdict is Verdict.STOP and not routine
    if loop.course:
        del loop.course.failures[:-1]
        loop.course.radius = []
    begin_episode(step)
    clear(step, how)
    return how
