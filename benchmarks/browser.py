"""Driving JupyterLab in Chromium with no network, for the benchmarks and the tests."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
FOLDERS = {
    "JUPYTER_RUNTIME_DIR": "run",
    "JUPYTERLAB_SETTINGS_DIR": "settings",
    "JUPYTERLAB_WORKSPACES_DIR": "spaces",
}
OPTIONS = "--no-browser --allow-root --ip=127.0.0.1 --expose-app-in-browser --LabApp.extension_manager=readonly"


def wait_for(condition: Callable[[], Any], seconds: float = 60) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def offline_page(browser: Browser) -> Iterator[Page]:
    """A page that reaches only this machine, and whose console must show no error."""
    problems: list[str] = []
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(120_000)
    local = ("http://127.0.0.1", "blob:", "data:", "file:")
    page.route(lambda url: not url.startswith(local), lambda route: route.abort())
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: problems.append(message.text) if message.type == "error" else None)
    yield page
    page.close()
    assert problems == [], problems


@contextmanager
def opened_in_jupyterlab(browser: Browser, lesson: Path, home: Path) -> Iterator[tuple[Page, psutil.Process]]:
    """A copy of a notebook in the empty folder `home`, as its page and its kernel's process."""
    shutil.copy(lesson, home)
    for name, values in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(values))
    environment = {**os.environ, **{name: str(home / folder) for name, folder in FOLDERS.items()}}
    command = [sys.executable, "-m", "jupyterlab", *OPTIONS.split()]
    server = psutil.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: list(home.glob("run/jpserver-*-open.html")))
        details = json.loads(next(home.glob("run/jpserver-*.json")).read_text())
        with offline_page(browser) as page:
            page.goto(f"{details['url']}lab/tree/{lesson.name}?token={details['token']}")
            page.get_by_text("| Idle").wait_for()
            yield page, next(child for child in server.children() if "ipykernel_launcher" in child.cmdline())
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()
        server.wait()


def run_all(page: Page) -> None:
    assert page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')"), "a cell failed"
