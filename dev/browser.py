"""Finds Chromium for the dashboard's tests. Run as a module, it installs one if there is none."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.async_api import Browser, Error, Playwright
from playwright.sync_api import sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_ADVICE = "the dashboard's tests need Chromium: run `make browser`, or set CHROMIUM to the program's path"
_FLAGS = ("--disable-gpu", "--disable-quic")


def installed_chromium() -> str | None:
    return os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)


async def launch(playwright: Playwright) -> Browser:
    """The system's browser, else Playwright's own."""
    try:
        return await playwright.chromium.launch(executable_path=installed_chromium(), args=_FLAGS)
    except Error as error:
        raise RuntimeError(f"{_ADVICE} ({error.message.splitlines()[0]})") from None


def _install() -> None:
    if installed_chromium():
        return
    with sync_playwright() as playwright:
        if Path(playwright.chromium.executable_path).exists():
            return
    commands = [[sys.executable, "-m", "playwright", "install", "chromium"]]
    if os.geteuid() == 0 and shutil.which("apt-get"):
        install = ["apt-get", "install", "-qq", "--no-install-recommends", "chromium", "fonts-dejavu-core"]
        commands = [["apt-get", "update", "-qq"], install]
    for command in commands:
        if subprocess.run(command, env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}).returncode:
            sys.exit(f"`{' '.join(command)}` failed. Install Chromium, or set CHROMIUM to the program's path")


if __name__ == "__main__":
    _install()
