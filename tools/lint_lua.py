"""Checks the format, the types and the lint of the store's Lua. `--fix` formats it."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from duetime._store.server_binary import fetch_program

ROOT = Path(__file__).resolve().parent.parent
SOURCE = ROOT / "src" / "duetime" / "_store" / "lua"
_PROGRESS = re.compile(r"^(Initializing.*|[>=]+ \d+/.*| *)\n", re.MULTILINE)


def main() -> None:
    stylua = fetch_program("stylua", "==2.5.2")
    language_server = fetch_program("lua-language-server", "==3.17.1")
    mode = [] if "--fix" in sys.argv else ["--check"]
    failures = subprocess.run([stylua, *mode, SOURCE, ROOT / "tools"], cwd=ROOT).returncode
    with tempfile.TemporaryDirectory() as scratch:
        options = {"check": ROOT, "checklevel": "Hint", "logpath": scratch, "metapath": scratch}
        check = subprocess.run(
            [language_server, *(f"--{name}={value}" for name, value in options.items())],
            capture_output=True,
            text=True,
        )
    print(_PROGRESS.sub("", check.stdout), end="")
    sys.exit(failures or check.returncode)


main()
