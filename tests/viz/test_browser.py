"""Lessons in JupyterLab, and a report, in Chromium with no network. No kernel runs while the sliders move."""

import io

import numpy as np
import pytest
from PIL import Image

from cmrlab.teaching.lessons import shipped_lessons

pytest.importorskip("playwright.sync_api")
from benchmarks.browser import CHROMIUM, chromium, offline_page, opened_in_jupyterlab, run_all, wait_for

pytestmark = [
    pytest.mark.browser,
    pytest.mark.xdist_group("browser"),
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH"),
]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def page(request, browser, tmp_path_factory):
    """The tour, or the lesson of another number, after it has run."""
    lesson = shipped_lessons()[getattr(request, "param", 0)]
    with opened_in_jupyterlab(browser, lesson, tmp_path_factory.mktemp("jupyter")) as (page, kernel):
        run_all(page)
        kernel.suspend()
        yield page


def picture(element):
    return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), dtype=int)


def assert_changes(element, action):
    before = picture(element)
    action()
    wait_for(lambda: (np.abs(picture(element) - before).max(axis=2) > 20).mean() > 0.003, seconds=40)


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
    wait_for(lambda: shows_strain(left) and shows_strain(right), seconds=40)


def test_a_figures_slider_changes_its_picture_and_its_label(page):
    frame = page.locator("iframe[title='Figure with sliders']")
    frame.scroll_into_view_if_needed()
    figure = frame.content_frame
    assert_changes(figure.locator("img"), lambda: figure.get_by_label("slice from base").first.fill("3"))
    assert figure.locator("output").text_content() == "3"


@pytest.mark.parametrize("page", [11], indirect=True)
@pytest.mark.parametrize("which", [1, 2], ids=["own player", "pyvista"])
def test_the_playback_lessons_own_widgets_scrub(page, which):
    box = page.locator(".widget-vbox", has=page.locator(".noUi-base")).nth(which)
    scene = box.locator("canvas, img.widget-image").first
    wait_for(lambda: picture(scene).std() > 20)
    assert_changes(scene, box.locator(".noUi-base").click)


@pytest.mark.slow
def test_the_book_plays_and_shows_formulas(browser, tmp_path):
    from book.build import build

    assert build(tmp_path, [shipped_lessons()[number] for number in (0, 11)]) == 0
    with offline_page(browser) as page:
        for name, count in {"00_tour": 3, "11_playback": 2}.items():
            page.goto((tmp_path / "html" / "notebooks" / f"{name}.html").as_uri())
            assert page.locator("math").first.bounding_box()["width"] > 10
            frames = page.locator("iframe[title='3D player']").all()
            assert len(frames) == count
            for frame in frames:
                frame.scroll_into_view_if_needed()
                scene, slider = (
                    frame.content_frame.locator("canvas").first,
                    frame.content_frame.get_by_label("Frame"),
                )
                wait_for(lambda scene=scene: picture(scene).std() > 20)
                assert_changes(scene, lambda slider=slider: slider.fill("7"))
        page.goto((tmp_path / "html" / "api.html").as_uri())
        assert "end-diastole" in page.locator("dl", has=page.locator("[id='cmrlab.track']")).text_content()


def test_the_report_plays_from_a_file(browser, tracking, tmp_path):
    tracking.export(tmp_path)
    with offline_page(browser) as page:
        page.goto((tmp_path / "report.html").as_uri())
        player, viewer = (page.locator("iframe").nth(index).content_frame for index in (0, 1))
        scene = player.locator("canvas").first
        assert_changes(scene, player.get_by_label("RV cavity").uncheck)
        assert not shows_strain(scene)
        player.get_by_label("Frame").fill(str(tracking.es))
        wait_for(lambda: shows_strain(scene), seconds=40)
        assert_changes(scene, player.get_by_role("button", name="Play").click)
        player.get_by_role("button", name="Pause").click()
        assert_changes(viewer.locator("canvas").last, lambda: viewer.locator("#frame").fill("9"))
        assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 300)") == [True, True]
