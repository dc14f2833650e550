import base64
import io
import json
import re

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from PIL import Image

from cmrlab import Cine, InputError
from cmrlab.viz.drawing import cut_on_slice, draw_image, panels
from cmrlab.viz.sliders import explore
from tests.helpers import RADIUS, ball, oblique_grid


def test_every_setting_is_drawn_in_order_and_text_stays_text():
    def draw(red, name):
        pyplot.figure(figsize=(1, 1), facecolor=(red, len(name) > 1, 0))

    before = pyplot.get_fignums()
    page = explore(draw, start={"red": 1.0}, red=[0.0, 0.5, 1.0], name=["a", "</script><b>"])
    assert pyplot.get_fignums() == before and page.html.count("</script>") == 1
    data = json.loads(re.search(r"const data = (.*);", page.html)[1])
    assert data["sliders"][0] == {"name": "red", "values": ["0", "0.5", "1"], "start": 2}
    assert data["sliders"][1]["values"][1] == "</script><b>"
    pictures = [Image.open(io.BytesIO(base64.b64decode(own.split(",")[1]))) for own in data["pictures"]]
    expected = [(red, green, 0) for red in (0, 128, 255) for green in (0, 255)]
    np.testing.assert_allclose([picture.getpixel((50, 50)) for picture in pictures], expected, atol=3)


@pytest.mark.parametrize(
    "choices", [{}, {"a": []}, {"a": range(30), "b": range(30)}, {"a": [1], "start": {"a": 2}}], ids=str
)
def test_bad_sliders_are_refused_before_anything_is_drawn(choices):
    with pytest.raises(InputError):
        explore(lambda **_: pytest.fail("drawn"), **choices)


@pytest.mark.parametrize("zoom", [1, 2])
def test_a_slice_keeps_its_proportions_and_its_scale_bar_is_true(grid, zoom):
    image = torch.zeros(grid.shape[:2])
    image[12, 7] = 1
    (panel,) = panels()
    assert draw_image(panel, image, grid, zoom=zoom).get_array()[7, 12] == 1
    panel.figure.canvas.draw()
    origin, across, down = panel.transData.transform([(0, 0), (1 / 1.7, 0), (0, 1 / 2.3)])  # 1 mm each way
    np.testing.assert_allclose(across[0] - origin[0], origin[1] - down[1], rtol=1e-3)
    start, end = panel.lines[0].get_xdata()
    assert (end - start) * 1.7 == pytest.approx(20) and panel.get_xlim()[0] < start
    assert np.ptp(panel.get_xlim()) == pytest.approx(grid.shape[0] / zoom)
    pyplot.close(panel.figure)


def test_a_cut_lies_where_the_shifted_slice_sees_it(grid):
    shifts = (3 * grid.axes[:, 0]).expand(grid.shape[2], 3)
    cine = Cine.from_arrays(torch.zeros(1, *grid.shape), grid.voxel_to_world, shifts=shifts)
    pixels = cut_on_slice(ball(oblique_grid(5, (40, 40, 40), (1, 1, 1))), cine, 5).flatten(0, 1)
    offsets = (pixels - torch.tensor([11 - 3 / 1.7, 8.5])) * grid.spacing[:2]
    np.testing.assert_allclose(offsets.norm(dim=1), RADIUS, atol=0.2)
