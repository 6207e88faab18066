"""Keeps the module paths and names of earlier releases working, with a ``DeprecationWarning``."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

MODULES: dict[str, tuple[str, ...]] = {
    "agents.fields": ("agents.loose_json",),
    "agents.part": ("agents.component",),
    "agents.scene": ("agents.hook_context",),
    "cli.completion": ("cli.main",),
    "cli.config": ("cli.daemon",),
    "cli.dashboard": ("cli.status",),
    "cli.demo": ("cli.onboarding",),
    "cli.digest": ("cli.reports",),
    "cli.doctor": ("cli.onboarding",),
    "cli.feeds": ("cli.status",),
    "cli.init": ("cli.onboarding",),
    "cli.items": ("cli.cards",),
    "cli.lines": ("cli.events",),
    "cli.mcp": ("cli.agents",),
    "cli.operations": ("cli.daemon",),
    "cli.pull_requests": ("cli.ci",),
    "cli.review": ("cli.cards",),
    "cli.rollback": ("cli.edits",),
    "cli.run": ("cli.runs",),
    "cli.serve": ("cli.daemon",),
    "cli.service": ("cli.daemon",),
    "cli.table": ("cli.main",),
    "cli.timeline": ("cli.reports",),
    "cli.triage": ("cli.ci",),
    "cli.verdicts": ("cli.edits",),
    "cli.watches": ("cli.edits",),
    "demo.stage": ("demo.stories",),
    "driver.afterwards": ("driver.restoring", "driver.cleanup"),
    "driver.cards": ("cards",),
    "driver.cards.answers": ("cards.answers",),
    "driver.cards.approvals": ("cards.approvals",),
    "driver.cards.bench": ("cards.work_list_run",),
    "driver.cards.card": ("cards.card",),
    "driver.cards.checking": ("cards.checking",),
    "driver.cards.coherence": ("cards.coherence",),
    "driver.cards.discovery": ("cards.discovery",),
    "driver.cards.documents": ("cards.documents",),
    "driver.cards.fetching": ("cards.fetching",),
    "driver.cards.keeper": ("cards.scheduler",),
    "driver.cards.lanes": ("cards.lanes",),
    "driver.cards.listing": ("cards.listing",),
    "driver.cards.plans": ("cards.plans",),
    "driver.cards.reading": ("cards.reading",),
    "driver.cards.review": ("cards.review",),
    "driver.cards.running": ("cards.running",),
    "driver.cards.single": ("cards.single",),
    "driver.cards.sitting": ("cards.card_run",),
    "driver.cards.state": ("cards.state",),
    "driver.cards.tries": ("cards.tries",),
    "driver.cards.triggers": ("cards.triggers",),
    "driver.cards.wakes": ("cards.wakes",),
    "driver.cards.wording": ("cards.wording",),
    "driver.cards.worklist": ("cards.worklist",),
    "driver.checkpoints": ("driver.model", "driver.iterations"),
    "driver.entry": ("driver.preparation",),
    "driver.foreground": ("driver.drive",),
    "driver.hooking": ("driver.agent",),
    "driver.judge": ("driver.verification",),
    "driver.masking": ("driver.shell",),
    "driver.original_tree": ("driver.preparation",),
    "driver.part": ("cards.component",),
    "driver.plan": ("driver.model",),
    "driver.prompt": ("driver.agent",),
    "driver.rebuilding": ("driver.verification",),
    "driver.results": ("driver.model",),
    "driver.warden": ("driver.daemon_api",),
    "engine.archive": ("engine.loop_reader",),
    "engine.shelf": ("engine.collection",),
    "onboarding.forge_links": ("onboarding.doctor",),
    "onboarding.hook_links": ("onboarding.doctor",),
    "onboarding.link": ("onboarding.doctor",),
    "onboarding.store_links": ("onboarding.doctor",),
    "reports.package": ("model.report",),
    "reports.part": ("reports.component",),
    "reports.quoting": ("evidence.quoting",),
    "reports.refusals": ("model.checks",),
    "rules.calls": ("tracking.worktree.calls",),
    "rules.checks": ("tracking.worktree.checks",),
    "rules.clocks": ("tracking.worktree.clocks", "rules.time_spent"),
    "rules.contracts": ("tracking.worktree.contracts",),
    "rules.coverage": ("tracking.coverage",),
    "rules.denial": ("tracking.worktree.intents",),
    "rules.documents": ("tracking.documents",),
    "rules.iterations": ("tracking.worktree.iterations",),
    "rules.paths": ("tracking.paths", "evidence.files"),
    "rules.presence": ("tracking.worktree.presence",),
    "rules.progress": ("tracking.progress",),
    "rules.recovery": ("tracking.worktree.recovery",),
    "rules.results": ("tracking.worktree.runs",),
    "rules.same_output": ("rules.same_failure",),
    "rules.saves": ("tracking.worktree.edits",),
    "rules.standing": ("tracking.episodes", "rules.verdicts"),
    "rules.step": ("tracking.context",),
    "rules.terms": ("tracking.preconditions",),
    "rules.turns": ("tracking.worktree.turns",),
    "service.parts": ("service.components",),
    "settings.agents": ("settings.features",),
    "settings.escalation": ("settings.features",),
    "settings.forge_sink": ("settings.sinks",),
    "settings.notify": ("settings.features",),
    "settings.providers": ("settings.webhooks",),
    "settings.sink_section": ("settings.sinks",),
    "settings.timetable": ("settings.schedules",),
    "settings.triage": ("settings.features",),
    "settings.watches": ("settings.features",),
    "sinks.calling": ("sinks.webhook",),
    "sinks.courier": ("sinks.delivery",),
    "sinks.heartbeat": ("sinks.component",),
    "sinks.kept": ("sinks.dead_letters",),
    "sinks.outlet": ("sinks.delivery",),
    "sinks.part": ("sinks.component",),
    "web.access": ("web.app",),
    "web.changes": ("web.routes.dashboard",),
    "web.exposition": ("web.routes.health",),
    "web.published": ("web.routes.events",),
    "web.routes.driver": ("web.routes.loops",),
    "web.routes.feeds": ("web.routes.events",),
    "web.routes.metrics": ("web.routes.health",),
    "web.routes.reports": ("web.routes.loops",),
    "web.routes.schedules": ("web.routes.daemon",),
    "web.routes.sinks": ("web.routes.daemon",),
    "workspace.descendants": ("workspace.processes",),
    "workspace.gitdir": ("workspace.places",),
    "workspace.globs": ("workspace.git",),
    "workspace.plumbing": ("workspace.git", "workspace.processes"),
    "workspace.snapshot_diffs": ("workspace.trees",),
    "workspace.worktrees": ("workspace.snapshots",),
    "workspace.writing": ("workspace.contents",),
    "sinks.protocol": ("sinks",),
    "sinks.reach": ("settings.root",),
    "sinks.roster": ("sinks.groups",),
    "sinks.table": ("sinks",),
    "sinks.wording": ("sinks",),
}
"""Each module that is gone or was split, with the modules that do its job now."""

NAMES: dict[str, str] = {
    "agents.calls:Call": "HookCall",
    "agents.calls:Caller": "HookProcess",
    "agents.calls:Change": "FileEdit",
    "agents.fields:Fields": "LooseJson",
    "agents.scene:Scene": "HookContext",
    "agents.sessions:Record": "StoredSessionState",
    "agents.setup.installer:Plan": "InstallPlan",
    "cli.items:list_": "list_items",
    "demo.stage:Stage": "DemoProject",
    "driver.agent:take_turn": "run_agent",
    "driver.cards.bench:Bench": "WorkListRun",
    "driver.cards.card:Budget": "CardBudget",
    "driver.cards.card:Iteration": "IterationSection",
    "driver.cards.card:Stage": "CardStage",
    "driver.cards.card:State": "StateSection",
    "driver.cards.card:Verification": "VerificationSection",
    "driver.cards.keeper:Keeper": "CardScheduler",
    "driver.cards.review:Review": "CardReview",
    "driver.cards.sitting:Sitting": "CardRun",
    "driver.cards.state:Attempt": "PlanInputs",
    "driver.cards.state:Finding": "CardFinding",
    "driver.cards.state:Question": "CardQuestion",
    "driver.entry:Survey": "StartingPoint",
    "driver.entry:survey": "preflight",
    "driver.masking:Mask": "SecretMask",
    "driver.original_tree:ties_to": "original_tree_warning",
    "driver.plan:Plan": "RunPlan",
    "driver.preparation:require": "run_required",
    "driver.prompt:orders": "work_rules",
    "driver.records:Busy": "RunBusy",
    "driver.records:Turn": "AgentTurn",
    "driver.records:plain": "jsonable",
    "driver.results:Approval": "ApprovalAnswer",
    "driver.results:Reached": "CheckpointReached",
    "driver.results:Started": "RunStarted",
    "driver.results:Verified": "VerifiedCheck",
    "driver.shell:Ran": "ShellResult",
    "driver.warden:Warden": "DaemonApi",
    "driver.warden:patiently": "with_retries",
    "engine.archive:Archive": "LoopReader",
    "engine.engine:Delivery": "Submission",
    "engine.shelf:Shelf": "Collection",
    "evidence.calls:output_mark": "output_hash",
    "evidence.job:Job": "JobLog",
    "evidence.parsers.reading:Finding": "ParsedFailure",
    "evidence.tamper.change:Change": "ParsedChange",
    "evidence.tamper.change:Line": "SourceLine",
    "evidence.tamper.languages:Language": "SourceLanguage",
    "evidence.text:line_mark": "line_hash",
    "evidence.text:mark": "hash32",
    "forges.addresses:Target": "PullAddress",
    "forges.transport:Busy": "ForgeBusy",
    "forges.transport:Refused": "ForgeRefused",
    "model.episode:Call": "RunningCall",
    "model.episode:Caller": "ActorCalls",
    "model.facts:Change": "TextChange",
    "model.facts:Shell": "ShellEffects",
    "model.forge_state:Failure": "HeadFailure",
    "model.forge_state:Suite": "SuiteKey",
    "model.jobs:Job": "QueuedJob",
    "model.repository:Pull": "KnownPull",
    "model.repository:Repository": "RepositoryState",
    "onboarding.link:Link": "Diagnosis",
    "reports.classification:Case": "Symptoms",
    "reports.digest:Line": "DigestLine",
    "reports.ledger:Ledger": "OpenQuestions",
    "reports.ledger:Question": "OpenQuestion",
    "reports.package:Attempt": "ReportAttempt",
    "reports.package:Failure": "ReportFailure",
    "reports.package:Package": "Report",
    "reports.package:Pattern": "LoopPattern",
    "reports.package:Step": "NextStep",
    "rules.forge.blame:Cause": "FailureCause",
    "rules.forge.case:Case": "ForgeContext",
    "rules.step:Ruling": "EventResult",
    "rules.step:Step": "RuleContext",
    "settings.loading:cause_of": "describe_error",
    "settings.loading:spelt": "dotted_key",
    "settings.providers:Listing": "ProviderInfo",
    "settings.root:reached_at": "local_address",
    "settings.section:Place": "PathSetting",
    "settings.sink_section:SinkKind": "MessageKind",
    "sinks.calling:Address": "HttpEndpoint",
    "sinks.calling:seconds_asked": "parse_retry_after",
    "sinks.courier:Courier": "SinkWorker",
    "sinks.forge:Written": "WriteBack",
    "sinks.groups:Groups": "SinkGroups",
    "sinks.kept:Kept": "DeadLetter",
    "sinks.kept:kept_shelf": "dead_letters",
    "sinks.outlet:Outlet": "SinkHandle",
    "sinks.part:Attempt": "SendResult",
    "sinks.reminders:note_escalations": "schedule_reminders",
    "sinks.reminders:remind": "send_reminders",
    "sinks.roster:Seat": "Subscription",
    "sinks.wording:inert": "disarm_markup",
    "sources.files.changes:Change": "FileChange",
    "sources.files.ignoring:Pattern": "IgnorePattern",
    "sources.files.repository:Cause": "ChangeCause",
    "sources.files.repository:Repository": "WatchedRepository",
    "sources.files.tree:Entry": "TreeFile",
    "sources.firing:Run": "ScheduledRun",
    "sources.forge_survey:Seen": "PolledPull",
    "sources.forge_survey:Survey": "PullSurvey",
    "store.redis.link:Link": "RedisConnection",
    "store.redis.link:Refused": "RedisRefused",
    "workspace.commands:Finished": "CommandResult",
    "workspace.descendants:VARIABLE": "TAG_VARIABLE",
    "workspace.descendants:end_marked": "end_tagged",
    "workspace.descendants:under_a_leader": "with_group_leader",
    "workspace.git:ask": "query",
    "workspace.git:names": "query_names",
    "workspace.gitdir:Move": "ReflogEntry",
    "workspace.globs:spec_of": "gitignore_spec",
    "workspace.plumbing:ask": "try_git",
    "workspace.rollback:Target": "RollbackTarget",
    "workspace.versions:Seen": "FileSnapshot",
    "workspace.versions:Step": "VersionEntry",
}
"""Each renamed function, class or constant, by the module that first held it."""

_PREFIX = "loopwarden."
_CHANGED = {*MODULES, *(name.partition(":")[0] for name in NAMES)}


def _successor(old: str, name: str) -> object:
    """Serves as the ``__getattr__`` of a changed module."""
    new_name = NAMES.get(f"{old}:{name}", name)
    if not name.startswith("__"):
        for home in (_PREFIX + module for module in (old, *MODULES.get(old, ()))):
            if new_name in (offered := vars(import_module(home))):
                warnings.warn(
                    f"{_PREFIX}{old}.{name} is now {home}.{new_name}", DeprecationWarning, stacklevel=2
                )
                return offered[new_name]
    raise AttributeError(f"module {_PREFIX + old!r} has no attribute {name!r}")


class _ChangedModuleLoader(SourceFileLoader):
    """Loads a module that answers to its old names. A module that is gone has no path and no code."""

    def exec_module(self, module: ModuleType) -> None:
        old = self.name.removeprefix(_PREFIX)
        vars(module)["__getattr__"] = partial(_successor, old)
        if self.path:
            super().exec_module(module)
        else:
            homes = " and ".join(_PREFIX + home for home in MODULES[old])
            warnings.warn(f"{self.name} has moved to {homes}", DeprecationWarning, stacklevel=2)


class _ChangedModuleFinder:
    """Does not inherit from ``importlib.abc``, whose import would slow the start of every command."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        old = name.removeprefix(_PREFIX)
        if old == name or old not in _CHANGED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            spec = ModuleSpec(name, None)
        spec.loader = _ChangedModuleLoader(name, spec.origin or "")
        if not spec.submodule_search_locations and any(other.startswith(f"{old}.") for other in MODULES):
            spec.submodule_search_locations = []
        return spec


def install() -> None:
    sys.meta_path.insert(0, _ChangedModuleFinder())
