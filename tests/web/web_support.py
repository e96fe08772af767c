import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.waiting import wait_until

TWO_DAYS = [
    {"rule_id": "1", "start": "2023-03-13T00:00:00.000Z", "end": "2023-03-15T00:00:00.000Z"},
    {"rule_id": "2", "start": "2023-03-13T00:00:00.000Z", "end": "2023-03-15T00:00:00.000Z"},
]
MARKUP = '<img src=x onerror="alert(1)">/a&b?#%2F'


def drain(app):
    """In a thread, because Playwright keeps an event loop running in this one."""
    with ThreadPoolExecutor() as pool:
        pool.submit(app.worker().run, until_idle=True).result()


def strict(response):
    """The body, as a parser that knows no NaN reads it."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(response.content, parse_constant=refuse)


def problem(response, status):
    """The detail of a problem document with this status."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert strict(response)["status"] == status
    return strict(response)["detail"]


def address_in(process):
    process.wait_for_output(" at http://")
    return wait_until(lambda: re.search(r" at (http://[\d.]+:\d+)\D", process.output))[1]


def find_chromium(playwright):
    """Installs it if need be. Test processes take turns, so that only one does."""
    with (Path(tempfile.gettempdir()) / f"duetime-chromium-{os.getuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if found := shutil.which("chromium") or shutil.which("chromium-browser"):
            return found
        if os.geteuid() == 0 and shutil.which("apt-get"):
            apt = ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]
            quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            subprocess.run([*apt, "update"], check=True)
            install = [*apt, "install", "--yes", "--no-install-recommends", "chromium"]
            subprocess.run(install, check=True, env=quiet)
            return shutil.which("chromium")
        if not Path(playwright.chromium.executable_path).exists():
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], check=True)
        return playwright.chromium.executable_path
