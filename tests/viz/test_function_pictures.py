import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image

import cmrlab
from cmrlab.viz.colouring import SCALES, wall_values
from cmrlab.viz.function_plots import draw_bullseye
from cmrlab.viz.movies import has_opengl
from cmrlab.viz.plots import plot_bland_altman


def test_the_bullseye_has_anterior_up_and_the_septum_left():
    panel = Figure().add_subplot()
    draw_bullseye(panel, torch.arange(1.0, 18), SCALES["thickness"])
    places = {text.get_text(): np.array(text.get_position()) for text in panel.texts}
    for number, expected in {"1": (0, 3.5), "7": (0, 2.5), "14": (-1.5, 0), "4": (0, -3.5), "17": (0, 0)}.items():
        np.testing.assert_allclose(places[number], expected, atol=1e-6)
    assert places["2"][0] < 0 < places["2"][1] and places["Septum"][0] < 0 and (places["5"] * [1, -1] > 0).all()


def test_curves_show_only_what_is_supported_and_qualify_the_twist(tracking, pair):
    titles = [panel.get_title() for panel in tracking.plot().axes]
    assert len(titles) == 5 and "recovers" in titles[-1]
    assert len(cmrlab.track(pair, "none").plot().axes) == 2


def test_the_wall_is_coloured_by_its_error(study, tracking):
    errors = wall_values(tracking, "error", study.truth)
    expected = (tracking.vertices[9] - study.truth.move(tracking.vertices[0], 9)).norm(dim=1)
    assert torch.allclose(errors[9], expected) and wall_values(tracking, "error", tracking).max() < 1e-3
    wall = tracking.play("error", study.truth).children[0].objects[0]
    np.testing.assert_allclose(wall.attribute["9"], expected)
    for arguments, message in [(("error",), "reference"), (("red",), "colour"), ((None, None, study), "beside")]:
        with pytest.raises(cmrlab.InputError, match=message):
            tracking.play(*arguments)


def test_bland_altman_limits():
    title = plot_bland_altman({"EF": [(50, 51, True), (60, 63, True), (40, 42, False)]}).axes[0].get_title()
    assert title == "EF\nn = 3, bias -2.0, 95 % limits -4.0 to -0.0"


@pytest.mark.parametrize("ending", ["png", "gif", "mp4"])
def test_stills_and_movies(pair, tmp_path, ending):
    if not has_opengl():
        pytest.skip("needs EGL or OSMesa")
    reader = pytest.importorskip("imageio_ffmpeg") if ending == "mp4" else None
    tracking, path = cmrlab.track(pair), tmp_path / f"beat.{ending}"
    tracking.render(path, "circumferential")
    if reader:
        assert reader.count_frames_and_secs(path)[0] == 2
    else:
        with Image.open(path) as picture:
            picture.seek(int(ending == "gif"))
            red, _, blue = np.asarray(picture.convert("RGB"), dtype=int)[:400].transpose(2, 0, 1)
        assert (blue > red + 60).mean() > 0.05
    with pytest.raises(cmrlab.InputError, match="new file"):
        tracking.render(path)


def test_without_opengl_rendering_is_refused_and_nothing_crashes(tracking, tmp_path, monkeypatch):
    monkeypatch.setattr("cmrlab.viz.movies.TRIAL", "import os; os.abort()")
    monkeypatch.setattr("cmrlab.viz.movies.has_opengl", has_opengl.__wrapped__)
    with pytest.raises(cmrlab.InputError, match="needs OpenGL"):
        tracking.render(tmp_path / "still.png")
    assert not list(tmp_path.iterdir())
