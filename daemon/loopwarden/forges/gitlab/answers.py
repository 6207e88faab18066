"""The parts of GitLab's API answers that are read."""

from html import escape

from msgspec import Struct

from loopwarden.evidence.noise import plain
from loopwarden.forges.gitlab.shapes import Job, Position, User


class Project(Struct):
    web_url: str
    path_with_namespace: str


class Pipeline(Struct):
    id: int
    sha: str = ""
    project_id: int | None = None
    status: str = ""


class Request(Struct):
    iid: int
    state: str
    source_branch: str
    target_branch: str
    sha: str | None = None
    title: str = ""
    author: User | None = None
    labels: list[str] = []
    draft: bool = False
    web_url: str | None = None
    updated_at: str | None = None
    source_project_id: int | None = None
    target_project_id: int | None = None
    head_pipeline: Pipeline | None = None


class Commit(Struct):
    id: str
    parent_ids: list[str] | None = None


class Branch(Struct):
    commit: Commit


class Status(Job):
    """A job, or another system's commit status."""

    target_url: str | None = None
    pipeline_id: int | None = None

    @property
    def is_foreign(self) -> bool:
        """A job of GitLab's own has no address here, or that of its page."""
        own = (f"/builds/{self.id}", f"/-/jobs/{self.id}")
        return bool(self.target_url and not self.target_url.endswith(own))


class Note(Struct):
    id: int
    body: str = ""
    author: User | None = None
    system: bool = False
    created_at: str | None = None
    position: Position | None = None


class Change(Struct):
    old_path: str
    new_path: str
    diff: str = ""
    new_file: bool = False
    deleted_file: bool = False

    def as_text(self) -> str:
        old = "/dev/null" if self.new_file else f"a/{self.old_path}"
        new = "/dev/null" if self.deleted_file else f"b/{self.new_path}"
        return f"diff --git a/{self.old_path} b/{self.new_path}\n--- {old}\n+++ {new}\n{self.diff}"


class Comparison(Struct):
    diffs: list[Change]


class Placed(Struct):
    name: str
    pipeline: Pipeline


class Case(Struct):
    status: str
    name: str = ""
    classname: str | None = None
    system_output: str | None = None

    def as_xml(self) -> str:
        said = plain(self.system_output or "").strip()
        failure = f'<failure message="{escape(said.partition(chr(10))[0])}">{escape(said)}</failure>'
        names = f'classname="{escape(self.classname or "")}" name="{escape(self.name)}"'
        return f"<testcase {names}>{failure}</testcase>"


class Suite(Struct):
    name: str
    test_cases: list[Case] = []


class Report(Struct):
    test_suites: list[Suite] = []


class Member(Struct):
    username: str
    access_level: int
