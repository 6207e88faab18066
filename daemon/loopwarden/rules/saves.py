"""Applies a change of a file: whose it is, whether it was seen before, and what it counts for."""

from loopwarden.evidence.text import mark
from loopwarden.model.bounded import remember, touch
from loopwarden.model.episode import FileWork, Save
from loopwarden.model.events import Edit
from loopwarden.model.outcomes import Status
from loopwarden.rules import edits, oscillation, paths, presence, repeat, tamper
from loopwarden.rules.standing import counted
from loopwarden.rules.step import Ruling, Step

_MOST_FILES = 20
_MOST_LINES = 25
_MOST_SAVES = 12
_MOST_TOUCHED = 200
_LAG_SECONDS = 30


def on_edit(step: Step, edit: Edit) -> Ruling:
    path = paths.kept(edit.path)
    if not presence.from_watcher(edit):
        presence.end(step, path)
    if not edit.ok:
        return on_miss(step, path)
    bare = edit.source == "track" or (step.facts.change is None and edit.digest is None)
    return on_save(step, path, edit.digest, bare=bare)


def on_miss(step: Step, path: str) -> Ruling:
    work = _work_on(step, path)
    work.saves += 1
    work.misses += 1
    backstop = edits.judge(step, path, work) if work.saves >= edits.backstop(step, work) else None
    return counted(step, f"the edit of {path} did not apply", repeat.judge_miss(step, path), backstop)


def on_save(step: Step, path: str, digest: str | None, *, bare: bool = False) -> Ruling:
    event = step.event
    source = "watcher" if presence.from_watcher(event) else event.source or event.actor
    save = Save(path=path, digest=mark(digest) if digest else None, time=step.now, sources=[source[:40]])
    if earlier := _seen_before(step, save):
        return _second_sight(step, earlier, save, bare=bare)
    author = presence.author(step, path) if source == "watcher" else "agent"
    if author == "person":
        repeat.forget(step.loop)
        return Ruling(Status.IGNORED, f"{path} changed outside the agent's calls, so a person changed it")
    remember(step.loop.activity.saves, [save], _MOST_SAVES)
    save.blind = step.facts.change is None
    if author == "side effect":
        return Ruling(Status.COUNTED, f"{path} changed as a side effect of a command; it is no retry")
    return _first_sight(step, save, bare=bare)


def note_change(step: Step, changed: list[str], *, attempt: bool = True) -> None:
    """A branch switch, a step of a bisection or a formatter's run is no `attempt` at what fails."""
    loop = step.loop
    loop.activity.changes += attempt or loop.course is not None
    harmless = (paths.is_prose(path) or paths.is_scratch(path) for path in changed)
    loop.activity.unchecked |= not changed or not all(harmless)
    loop.episode.poll = None
    repeat.forget(loop)
    if course := loop.course:
        course.changed = True
        course.touched = list(dict.fromkeys([*course.touched, *map(mark, changed)]))[:_MOST_TOUCHED]


def _seen_before(step: Step, save: Save) -> Save | None:
    """The watcher can lag several saves behind, and a command cannot always give a digest."""
    source, latest = save.sources[0], True
    for earlier in reversed(step.loop.activity.saves):
        if earlier.path != save.path:
            continue
        lagging = "watcher" in (source, earlier.sources[0]) and abs(save.time - earlier.time) <= _LAG_SECONDS
        equal = save.digest is not None and save.digest == earlier.digest
        if source not in earlier.sources:
            if (equal and latest) or (lagging and (equal or None in (save.digest, earlier.digest))):
                return earlier
        elif source == "watcher" and equal and latest:
            return earlier
        latest = False
    return None


def _work_on(step: Step, path: str) -> FileWork:
    episode = step.loop.episode
    work = episode.files.get(path) or FileWork()
    if path not in episode.files and len(episode.files) >= _MOST_FILES:
        # The least edited goes, so that a sweep cannot wash out the file that is being fought over.
        idlest = min(episode.files, key=lambda name: (episode.edits.get(name, 0), episode.files[name].saves))
        del episode.files[idlest]
        episode.edits.pop(idlest, None)
    touch(episode.files, path, work, _MOST_FILES)
    return work


def _first_sight(step: Step, save: Save, *, bare: bool) -> Ruling:
    path, change, episode = save.path, step.facts.change, step.loop.episode
    work = _work_on(step, path)
    if save.digest is not None:
        idle = not bare and work.contents[-1:] == [save.digest]
    else:
        idle = bool(step.facts.said) and step.facts.said == work.last_call
    save.counted = edits.is_retry(step, work, change, bare=bare)
    if save.counted:
        episode.edits[path] = episode.edits.get(path, 0) + 1
    if not (change and change.cosmetic):
        work.saves += 1
        work.setbacks = episode.setbacks
    work.last_call = step.facts.said
    _note_text(step, work)
    repeated = swung = None
    if not idle:
        note_change(step, [path])
        swung = None if bare else oscillation.judge_content(step, path, work, save.digest)
    elif isinstance(step.event, Edit) and step.facts.said:
        repeated = repeat.judge(step, f"the same edit of {path}", failed=False)
    work.iteration = step.loop.iterations
    count = episode.edits.get(path, 0)
    reason = f"counted edit {count} of {path}" if save.counted else f"{path} changed; it is no retry"
    return counted(step, reason, tamper.judge(step, path), edits.judge(step, path, work), swung, repeated)


def _note_text(step: Step, work: FileWork) -> None:
    if change := step.facts.change:
        remember(work.written, (*change.added, change.after), _MOST_LINES)


def _second_sight(step: Step, earlier: Save, save: Save, *, bare: bool) -> Ruling:
    """It is the same save, but the second source may know better whether it counts."""
    path, episode = save.path, step.loop.episode
    if save.sources[0] not in earlier.sources:
        remember(earlier.sources, save.sources, 4)
    earlier.digest = earlier.digest or save.digest
    work = episode.files.get(path) if earlier.time >= episode.started else None
    adds_text = earlier.blind and step.facts.change is not None
    earlier.blind &= not adds_text
    if work is not None:
        counts = earlier.counted or step.event.source == "track"
        no_commands = step.now - step.loop.activity.ran > step.limits.presence_minutes * 60
        if adds_text and no_commands and work.saves > 1 and "track" not in earlier.sources:
            counts = edits.is_retry(step, work, step.facts.change, bare=bare)
        if counts != earlier.counted:
            episode.edits[path] = max(0, episode.edits.get(path, 0) + (1 if counts else -1))
            earlier.counted = counts
        if adds_text:
            _note_text(step, work)
        counted(step, "", edits.judge(step, path, work))
    if adds_text:
        counted(step, "", tamper.judge(step, path))
    return Ruling(
        Status.DUPLICATE, f"this save of {path} was already seen by {earlier.sources[0] or 'another'}"
    )
