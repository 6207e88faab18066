"""The largest that a loop's stored state becomes under varied events: python -m benchmarks.state_size"""

import random
import sys

from tests.support.story import Story, pytest_output


def varied(rng):
    def text(size):
        return "".join(rng.choices("abcdefghijklmnopqrstuvwxyzé", k=size))

    path = f"{'deep/' * 40}{rng.randrange(60)}.py"
    lines = "\n".join(text(8) for _ in range(30))
    output = pytest_output([text(200) for _ in range(25)])
    command = f"pytest {' '.join(text(120) for _ in range(4))}"
    kinds = [
        (30, "edit", {"path": path, "old": text(9), "new": lines, "digest": text(9)}),
        (30, "tool", {"name": "read", "input": text(9), "output": text(9)}),
        (8, "intent", {"path": path}),
        (2, "command", {"command": command, "output": output, "exit_code": 1}),
        (1, "check", {"name": text(200), "result": "fail", "output": output}),
        (1, "check", {"name": text(200), "result": "pending"}),
        (2, "attempt", {"approach": lines, "learning": lines, "result": "partial"}),
        (2, "prompt", {"text": text(30)}),
        (2, "turn", {"plan": text(30)}),
        (1, "known", {"failures": [text(90) for _ in range(70)]}),
    ]
    _, kind, fields = rng.choices(kinds, [weight for weight, *_ in kinds])[0]
    return kind, fields | {"actor": f"{'agent' * 20}{rng.randrange(30)}"}


def largest_state(events):
    rng, story, largest = random.Random(1), Story(), 0
    for _ in range(events):
        kind, fields = varied(rng)
        story.tell(kind, **fields)
        largest = max(largest, len(story.documents["loop:shop"] or b""))
    return largest


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    print(f"{largest_state(count)} bytes at most, over {count} events")
