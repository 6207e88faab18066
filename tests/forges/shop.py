"""One repository on the stand-in for GitHub."""

from datetime import UTC, datetime, timedelta

from tests.forges.deliveries import REPOSITORY, pull

AT = "/repos/acme/shop"
LONG_AGO = "2020-01-01T00:00:00Z"


def soon():
    return (datetime.now(UTC) + timedelta(seconds=5)).isoformat()


class Shop:
    """A repository whose pull request 7 is on the second page."""

    def __init__(self, forge):
        self.forge = forge
        self.pull = pull("a1", updated_at=LONG_AGO)
        self.commits, self.comments, self.runs = [], [], []
        others = [
            pull("m1", number, "ada", head={"ref": f"b{number}", "sha": f"b{number}"}) for number in (1, 2)
        ]
        pulls = [
            *others,
            self.pull,
            *(pull("x", number, state="closed", updated_at=LONG_AGO) for number in (3, 4, 5)),
        ]
        forge.answers |= {
            f"GET {AT}": REPOSITORY,
            f"GET {AT}/pulls": lambda call: [each for each in pulls if each["state"] == call.query["state"]],
            f"GET {AT}/actions/runs": lambda call: {
                "workflow_runs": [each for each in self.runs if each["head_sha"] == call.query["head_sha"]]
            },
            f"GET {AT}/branches/main": {"commit": {"sha": "m1"}},
            f"GET {AT}/pulls/7": self.pull,
            f"GET {AT}/pulls/7/commits": self.commits,
        }
        for number in (1, 2, 7):
            forge.answers[f"GET {AT}/issues/{number}/comments"] = self.comments if number == 7 else []
            forge.answers |= {f"GET {AT}/pulls/{number}/{kind}": [] for kind in ("comments", "reviews")}
        for sha in ("m1", "b1", "b2"):
            self.checked(sha)

    def checked(self, sha, *runs):
        self.forge.answers[f"GET {AT}/commits/{sha}/check-runs"] = {"check_runs": list(runs)}
        self.forge.answers[f"GET {AT}/commits/{sha}/status"] = {"state": "pending", "statuses": []}

    def push(self, sha, *runs):
        self.pull["head"]["sha"] = sha
        self.commits.append({"sha": sha})
        self.checked(sha, *runs)
