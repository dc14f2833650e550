"""The tour in JupyterLab, and a report, in Chromium with no network. No kernel runs while the sliders move."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH")]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return result


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("jupyter")
    shutil.copy(Path(__file__).parents[2] / "notebooks" / "00_tour.ipynb", home)
    settings = home / "settings" / "@jupyterlab"
    for name, values in {
        "notebook-extension/tracker": {"windowingMode": "none"},
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    }.items():
        (settings / name).parent.mkdir(parents=True)
        (settings / f"{name}.jupyterlab-settings").write_text(json.dumps(values))
    folders = {
        "JUPYTER_RUNTIME_DIR": "run",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "spaces",
    }
    environment = {**os.environ, **{name: str(home / folder) for name, folder in folders.items()}}
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
    ]
    process = psutil.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=home, env=environment, stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: list(home.glob("run/jpserver-*-open.html")))
        yield process, json.loads(next(home.glob("run/jpserver-*.json")).read_text())
    finally:
        for one in [*process.children(recursive=True), process]:
            one.kill()
        process.wait()


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def offline_page(browser):
    problems, page = [], browser.new_page(viewport={"width": 1400, "height": 900})
    page.set_default_timeout(120_000)
    local = ("http://127.0.0.1", "blob:", "data:", "file:")
    page.route(lambda url: not url.startswith(local), lambda route: route.abort())
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    yield page
    page.close()
    assert problems == []


@pytest.fixture(scope="module")
def page(server, browser):
    process, details = server
    with offline_page(browser) as page:
        page.goto(f"{details['url']}lab/tree/00_tour.ipynb?token={details['token']}")
        page.get_by_text("| Idle").wait_for()
        page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        page.locator(".jp-OutputArea-output", has_text="At ES the wall has").wait_for()
        for kernel in process.children():
            kernel.suspend()
        page.set_default_timeout(30_000)
        yield page


def picture(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), dtype=int)


def assert_changes(element, action):
    before = picture(element)
    action()
    wait_for(lambda: (np.abs(picture(element) - before).max(axis=2) > 20).mean() > 0.003, seconds=20)


@pytest.mark.parametrize("which", [0, 1], ids=["study", "tracking"])
def test_the_cine_viewer_scrubs(page, which):
    frame = page.locator("iframe[title='Cine viewer']").nth(which)
    frame.scroll_into_view_if_needed()  # Chromium does not draw a frame that is out of sight
    viewer = frame.content_frame
    sax, four_chamber = viewer.locator("canvas").first, viewer.locator("canvas").last
    assert_changes(four_chamber, lambda: viewer.locator("#frame").fill("9"))
    assert_changes(sax, lambda: viewer.locator("#slice").fill("7"))
    assert_changes(sax, viewer.get_by_label("Myocardium").uncheck)
    assert_changes(four_chamber, viewer.get_by_role("button", name="Play").click)
    viewer.get_by_role("button", name="Pause").click()


def test_the_player_scrubs(page):
    player = page.locator(".widget-vbox", has=page.locator("canvas")).first
    scene = player.locator("canvas").first

    def shows_the_wall():
        red, _, blue = picture(scene).transpose(2, 0, 1)
        return (red > blue + 60).mean() > 0.01

    wait_for(shows_the_wall)
    assert_changes(scene, player.locator(".noUi-base").click)
    assert_changes(scene, player.get_by_label("RV cavity").uncheck)
    assert_changes(scene, player.locator(".widget-play button").first.click)
    player.locator(".widget-play button").nth(1).click()  # stops it, and frees the processor


def shows_strain(scene):
    red, _, blue = picture(scene).transpose(2, 0, 1)
    return ((blue > red + 60) & (blue > 150)).mean() > 0.01


def test_two_coloured_players_scrub_together(page):
    player = page.locator(".widget-vbox", has=page.locator("canvas")).last
    left, right = (player.locator(".widget-gridbox > *").nth(index) for index in (2, 3))
    player.get_by_label("RV cavity").uncheck()
    wait_for(lambda: picture(right).std() > 20)
    assert not shows_strain(left)
    player.locator(".noUi-base").click()
    wait_for(lambda: shows_strain(left) and shows_strain(right), seconds=20)


def test_the_report_plays_from_a_file(browser, tracking, tmp_path):
    tracking.export(tmp_path)
    with offline_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        player, viewer = (page.locator("iframe").nth(index).content_frame for index in (0, 1))
        scene = player.locator("canvas").first
        assert_changes(scene, player.get_by_label("RV cavity").uncheck)
        assert not shows_strain(scene)
        player.get_by_label("Frame").fill(str(tracking.es))
        wait_for(lambda: shows_strain(scene), seconds=20)
        assert_changes(scene, player.get_by_role("button", name="Play").click)
        player.get_by_role("button", name="Pause").click()
        assert_changes(viewer.locator("canvas").last, lambda: viewer.locator("#frame").fill("9"))
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 300)") == [True, True]
