import json
import os
import time
from pathlib import Path
from types import SimpleNamespace


class Ledger:
    """What jobs have done, in a file that is independent of the server."""

    def __init__(self, path):
        self.path = Path(path)

    def note(self, event, label):
        line = json.dumps(
            {
                "event": event,
                "label": label,
                "pid": os.getpid(),
                "at": time.clock_gettime(time.CLOCK_REALTIME),
            }
        )
        with self.path.open("a") as file:
            file.write(line + "\n")

    def entries(self, event=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        entries = [SimpleNamespace(**json.loads(line)) for line in lines]
        return [entry for entry in entries if event in (None, entry.event)]

    def labels(self, event):
        return [entry.label for entry in self.entries(event)]

    def open_gate(self, name="gate"):
        self.path.with_name(name).touch()

    def is_open(self, name="gate"):
        return self.path.with_name(name).exists()
