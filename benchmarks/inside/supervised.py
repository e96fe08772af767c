"""The benchmark's app, for `duetime worker` to load."""

import json
import os
from pathlib import Path

import probe
from adapters.duetime import Queue

plan = json.loads(os.environ["PLAN"])
probe.arm(Path(plan["folder"]), plan["count"])
app = Queue(plan["url"], plan["settings"]).app
