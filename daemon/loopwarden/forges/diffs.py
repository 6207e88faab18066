"""What a push changed in a pull request."""

from loopwarden.forges.api import Api, Revision
from loopwarden.model.names import ForgeName

_MOST_COMMITS = 20


async def pushed_diff(api: Api, where: ForgeName, sha: str, previous: str | None) -> str:
    """The author's own commits alone: what a merge or a rebase brings in from the base is not tampering."""
    revisions = await api.revisions(where)
    shas = [each.sha for each in revisions]
    if sha not in shas or (previous is not None and previous not in shas):
        # History was rewritten, and the last commit is the one that is usually amended.
        new = [each for each in revisions if each.sha == sha] or [Revision(sha, [])]
    else:
        new = revisions[shas.index(previous) + 1 if previous else 0 : shas.index(sha) + 1][-_MOST_COMMITS:]
    new = [await api.with_parents(where.repository, each) for each in new]
    if len(new) > 1 and all(len(each.parents) == 1 for each in new):
        return await api.range_diff(where.repository, new[0].parents[0], [each.sha for each in new])
    return "".join(
        [await api.commit_diff(where.repository, each.sha) for each in new if len(each.parents) < 2]
    )
