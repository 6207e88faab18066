"""Tracks a change of a file: whose it is, whether it was seen before, and whether it is an attempt."""

from loopwarden.evidence.files import role_of
from loopwarden.evidence.text import hash32, word_hashes
from loopwarden.model.bounded import remember, touch
from loopwarden.model.checks import TrackedCheck
from loopwarden.model.episode import FileWork, Save
from loopwarden.model.events import Edit, Sender
from loopwarden.model.facts import TextChange
from loopwarden.model.outcomes import Status
from loopwarden.tracking import paths
from loopwarden.tracking.context import EventResult, RuleContext, counted, ignored
from loopwarden.tracking.episodes import progress
from loopwarden.tracking.ledger import is_inherited, record_change
from loopwarden.tracking.records import EditedFiles, RevertedFile
from loopwarden.tracking.worktree import presence, repeats, test_changes

_MOST_FILES = 16
_MOST_LINES = 25
_DRAFT_LINES = 5
_MOST_SAVES = 12
_MOST_CONTENTS = 8
_MOST_TOUCHED = 200
_LAG_SECONDS = 30
_COMMON_FOLDERS = frozenset(["", "src", "lib", "app", "test", "tests", "internal", "pkg"])


def on_edit(context: RuleContext, edit: Edit) -> EventResult:
    path = paths.shortened(edit.path)
    if not presence.from_watcher(edit):
        presence.end(context, path)
    if not edit.ok:
        return on_miss(context, path)
    path_only = edit.sender is Sender.TRACK or (context.facts.change is None and edit.digest is None)
    return on_save(
        context, path, edit.digest, path_only=path_only, whole=edit.new is not None and not edit.old
    )


def on_miss(context: RuleContext, path: str) -> EventResult:
    work = _work_on(context, path)
    work.saves += 1
    work.misses += 1
    _note_edited(context, path)
    repeats.on_miss(context, path)
    return counted(f"the edit of {path} did not apply")


def on_save(
    context: RuleContext, path: str, digest: str | None, *, path_only: bool = False, whole: bool = False
) -> EventResult:
    """Track a save. ``whole`` means that the file was written from its start, and so may be new."""
    event = context.event
    source = "watcher" if presence.from_watcher(event) else event.source or event.actor
    save = Save(path=path, digest=hash32(digest) if digest else None, time=context.now, sources=[source[:40]])
    if earlier := _seen_before(context, save):
        return _on_repeated_save(context, earlier, save, path_only=path_only)
    author = presence.author(context, path) if source == "watcher" else "agent"
    if author == "person":
        repeats.forget(context.loop)
        return ignored(f"{path} changed outside the agent's calls, so a person changed it")
    remember(context.loop.activity.saves, [save], _MOST_SAVES)
    save.text_unknown = context.facts.change is None
    if author == "side effect":
        return counted(f"{path} changed as a side effect of a command; it is no retry")
    return _on_new_save(context, save, path_only=path_only, whole=whole)


def on_sweep(context: RuleContext, changed: list[str]) -> None:
    """Track a change of many files at once, whose text is not known."""
    for path in map(paths.shortened, changed):
        if role_of(path) != "prose":
            record_change(context.loop.ledger, path, _unknown_content(context))
    note_change(context, changed, attempt=True)


def note_change(context: RuleContext, changed: list[str], *, attempt: bool) -> None:
    loop = context.loop
    loop.activity.changes += attempt or loop.course is not None
    loop.episode.poll = None
    repeats.forget(loop)
    if course := loop.course:
        course.changed = True
        course.touched = list(dict.fromkeys([*course.touched, *map(hash32, changed)]))[:_MOST_TOUCHED]


def _seen_before(context: RuleContext, save: Save) -> Save | None:
    """The watcher can lag several saves behind, and a command cannot always give a digest."""
    source, latest = save.sources[0], True
    for earlier in reversed(context.loop.activity.saves):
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


def _note_edited(context: RuleContext, path: str) -> None:
    earlier = context.noted(EditedFiles)
    context.note(EditedFiles([*(earlier.paths if earlier else ()), path]))


def _work_on(context: RuleContext, path: str) -> FileWork:
    episode = context.loop.episode
    work = episode.files.get(path) or FileWork()
    if path not in episode.files and len(episode.files) >= _MOST_FILES:
        # Forget the least edited file, so that a sweep cannot push out the file that is being retried.
        idlest = min(episode.files, key=lambda name: (episode.edits.get(name, 0), episode.files[name].saves))
        del episode.files[idlest]
        episode.edits.pop(idlest, None)
    touch(episode.files, path, work, _MOST_FILES)
    return work


def _on_new_save(context: RuleContext, save: Save, *, path_only: bool, whole: bool) -> EventResult:
    loop, path, change = context.loop, save.path, context.facts.change
    work = _work_on(context, path)
    if save.digest is not None:
        idle = not path_only and work.contents[-1:] == [save.digest]
    else:
        idle = bool(context.facts.call_hash) and context.facts.call_hash == work.last_call
    alters_code = _alters_code(context, work)
    attempt = path_only or (alters_code and _may_mend(context, path, work))
    save.counted = _is_retry(context, work, attempt=attempt, path_only=path_only)
    every_edit = path_only or context.limits.count_every_edit
    advances = not (every_edit or loop.episode.failure_repeated or _reworks(work, change))
    red = loop.ledger.failing
    if advances and work.saves and red and red.tool and red.last.stage != "test":
        save.counted = False  # A compiler shows its errors a few at a time.
    if save.counted:
        loop.episode.edits[path] = loop.episode.edits.get(path, 0) + 1
        work.advances += advances
    work.reworded |= bool(alters_code and change and change.nature == "debugging")
    work.saves += not (change and change.nature == "format")
    if attempt:
        work.setbacks = loop.episode.setbacks
    work.last_call = context.facts.call_hash
    _note_text(context, work)
    _note_edited(context, path)
    if idle and isinstance(context.event, Edit) and context.facts.call_hash:
        repeats.on_call(context, f"the same edit of {path}")
    elif not idle:
        note_change(context, [path], attempt=attempt)
        if alters_code and not attempt:
            loop.activity.stall.seconds = 0.0  # Work on something else is not time spent on the failure.
        if alters_code:
            _record(context, path, work, None if path_only else save.digest, whole=whole, path_only=path_only)
    work.iteration = loop.iterations
    count = loop.episode.edits.get(path, 0)
    return counted(f"counted edit {count} of {path}" if save.counted else f"{path} changed; it is no retry")


def _alters_code(context: RuleContext, work: FileWork) -> bool:
    """Rewording what a program has always printed is a change of code, not debugging output."""
    if (change := context.facts.change) is None:
        return not context.facts.probes
    rewords = change.nature == "debugging" and change.added and change.removed
    return change.nature == "code" or bool(rewords and (work.reworded or not _reworks(work, change)))


def _reworks(work: FileWork, change: TextChange | None) -> bool:
    """True if the change replaces text that this episode wrote. With no text, any second edit may."""
    if change is None or change.before is None:
        return work.saves > 0
    if change.removed or change.inserts:
        return not set(work.written).isdisjoint(change.removed)
    return change.before in work.written


def _may_mend(context: RuleContext, path: str, work: FileWork) -> bool:
    """If a failure is older than the task, only an edit that bears on it is an attempt to mend it."""
    ledger = context.loop.ledger
    red = ledger.red
    if role_of(path) == "prose":
        return any(path.rpartition("/")[2] in " ".join(check.ids) for check in red)
    if any(_continues_a_rename(context, check) for check in red):
        return False
    if not red or ledger.request == "mend" or _reworks(work, context.facts.change):
        return True
    return any(not is_inherited(ledger, check) or _bears_on(context, path, check) for check in red)


def _continues_a_rename(context: RuleContext, check: TrackedCheck) -> bool:
    """True if the edit removes one more use of a name that the agent has dropped and the failure mentions."""
    dropped = set(context.facts.change.dropped_words if context.facts.change else ())
    dropped.intersection_update(context.loop.ledger.dropped_words)
    return bool(dropped and dropped & word_hashes(check.headline))


def _bears_on(context: RuleContext, path: str, check: TrackedCheck) -> bool:
    if check.selection.filters or any("." in target.strip("./") for target in check.selection.targets):
        return True  # The agent chose to run that very test.
    *_, folder, name = ["", *path.lower().split("/")]
    ids, failure = " ".join(check.ids).lower(), context.loop.failure
    shown = f"{ids} {check.headline} {failure.excerpt if failure else ''}".lower()
    return name.partition(".")[0] in shown or (folder not in _COMMON_FOLDERS and f"/{folder}::" in ids)


def _is_retry(context: RuleContext, work: FileWork, *, attempt: bool, path_only: bool) -> bool:
    """True if the edit counts for the `edits` rule, going by the best evidence that there is."""
    change = context.facts.change
    if path_only or context.limits.count_every_edit:
        return True
    if _is_typing(context, work) or not _alters_code(context, work):
        return False
    if _sees_runs(context):
        return attempt and context.loop.episode.setbacks > work.setbacks
    return not work.saves or _reworks(work, change)


def _is_typing(context: RuleContext, work: FileWork) -> bool:
    """An editor that saves automatically reports every few letters as a change of the line just written."""
    change = context.facts.change
    return bool(change and change.inserts and work.saves and presence.from_watcher(context.event))


def _sees_runs(context: RuleContext) -> bool:
    return context.now - context.loop.activity.ran <= context.limits.presence_minutes * 60


def _note_text(context: RuleContext, work: FileWork) -> None:
    """A draft, such as an outline or a set of stubs, is meant to be filled in, so that is no retry."""
    if (change := context.facts.change) and len(change.added) - len(change.removed) < _DRAFT_LINES:
        remember(work.written, (*change.added, change.after), _MOST_LINES)


def _unknown_content(context: RuleContext) -> int:
    return hash32(f"{context.event.id} {context.now}")


def _record(
    context: RuleContext, path: str, work: FileWork, digest: int | None, *, whole: bool, path_only: bool
) -> None:
    """Enter a change of code in the ledger, and notice if the file has gone back to earlier content."""
    loop, change = context.loop, context.facts.change
    ledger, failing = loop.ledger, loop.ledger.failing
    file = ledger.files.get(path)
    if change and change.nature == "code":
        content = change.after if change.before is None else (file.content if file else 0) + change.delta
    else:
        content = digest or _unknown_content(context)
    if role_of(path) != "prose":
        name = path.rpartition("/")[2]
        existed = hash32(name) in ledger.tests_read or any(
            hash32(name) in check.places or name in " ".join(check.ids) for check in ledger.checks
        )
        record_change(ledger, path, content, created=whole and not existed)
        _note_purpose(context, path, failing)
        test_changes.on_edit(context, path)
    if failing and not ledger.failing:
        loop.failure = None
        progress(context, f"the code is back where {failing.selection.key} passed")
    elif digest or (change and not path_only):
        _note_return(context, path, work, digest or content % 2**32)


def _note_purpose(context: RuleContext, path: str, failing: TrackedCheck | None) -> None:
    ledger = context.loop.ledger
    file = ledger.files[path]
    if not (failing and set(failing.failing_kinds) <= {"lint", "types"}):
        file.minor_since = None
    elif file.minor_since is None:
        file.minor_since = file.versions[-2][0] if len(file.versions) > 1 else 0


def _note_return(context: RuleContext, path: str, work: FileWork, content: int) -> None:
    if content in work.contents[:-1]:
        work.returns += 1
        context.note(RevertedFile(path, across_iterations=work.iteration < context.loop.iterations))
    remember(work.contents, [content], _MOST_CONTENTS)


def _on_repeated_save(context: RuleContext, earlier: Save, save: Save, *, path_only: bool) -> EventResult:
    """A second source saw the same save. It may know better than the first whether the save counts."""
    path, episode = save.path, context.loop.episode
    if save.sources[0] not in earlier.sources:
        remember(earlier.sources, save.sources, 4)
    earlier.digest = earlier.digest or save.digest
    work = episode.files.get(path) if earlier.time >= episode.started else None
    adds_text = earlier.text_unknown and context.facts.change is not None
    earlier.text_unknown &= not adds_text
    if work is not None:
        counts = earlier.counted or context.event.sender is Sender.TRACK
        if adds_text and not _sees_runs(context) and work.saves > 1 and "track" not in earlier.sources:
            counts = _is_retry(context, work, attempt=True, path_only=path_only)
        if counts != earlier.counted:
            episode.edits[path] = max(0, episode.edits.get(path, 0) + (1 if counts else -1))
            earlier.counted = counts
        if adds_text:
            _note_text(context, work)
        _note_edited(context, path)
    if adds_text and path in context.loop.ledger.files:
        test_changes.on_edit(context, path)
    seen_by = earlier.sources[0] or "another"
    return EventResult(Status.DUPLICATE, f"this save of {path} was already seen by {seen_by}")
