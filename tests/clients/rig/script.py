"""Plays client-neutral steps in place of a model, and keeps all that reached it.

A step is a dict whose `do` is read, edit, write, shell, say, subagent, tool or together (several calls
in one turn), or a function that makes one from the texts that reached the model. Each model turn plays the
next one, whatever the client answered; after the last, the model has nothing more to do.
"""

import threading
from collections import Counter
from dataclasses import dataclass

END_OF_SCRIPT = {"do": "say", "text": "Nothing more to do."}


@dataclass
class SentStep:
    step: dict
    call_id: str
    result: str | None = None


class Player:
    def __init__(self):
        self.steps = []
        self.sent = []
        self.texts = []
        """Each text that reached the model, once."""
        self._subagent_steps = {}
        self._seen = Counter()
        self._lock = threading.Lock()

    def observe(self, texts):
        """Record the texts of a request that no earlier request carried."""
        with self._lock:
            for text in (Counter(texts) - self._seen).elements():
                self._seen[text] += 1
                self.texts.append(text.text)
                for sent in self.sent:
                    if sent.result is None and sent.call_id in text.call_id:
                        sent.result = text.text

    def next_step(self, texts):
        with self._lock:
            queue = self._queue_for(texts)
            step = queue.pop(0) if queue else END_OF_SCRIPT
            step = step("\n".join(self.texts)) if callable(step) else step
            if step["do"] == "subagent":
                self._subagent_steps[step["prompt"]] = list(step["steps"])
            self.sent.append(SentStep(step, f"call_{len(self.sent) + 1:04d}"))
            return self.sent[-1]

    def saw(self, words):
        """The texts with these words that reached the model."""
        return [text for text in self.texts if words in text]

    def _queue_for(self, texts):
        """A conversation whose user text holds a subagent's prompt is that subagent."""
        for prompt, queue in self._subagent_steps.items():
            if any(text.role == "user" and prompt in text.text for text in texts):
                return queue
        return self.steps
