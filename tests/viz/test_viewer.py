import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage


def wall_outline(viewer, panel, frame, k):
    data = json.loads(re.search(r"const data = (.*);", viewer.html)[1])
    packed = data["panels"][panel]["contours"][frame][k][1]
    return np.frombuffer(base64.b64decode(packed), "<i2").reshape(-1, 2) / data["subpixels"]


@pytest.mark.parametrize(("view", "k"), [("sax", 6), ("4ch", 0)])
def test_contours_lie_on_the_wall_in_their_own_view_and_frame(study, tracking, view, k):
    cine, panel = study.views[view], list(study.views).index(view)
    wall = (cine.labels[9][:, :, k] == 2).numpy()
    pixels_to_edge = ndimage.distance_transform_edt(wall) + ndimage.distance_transform_edt(~wall) - 0.5
    corner = cine.grid.to_voxel(tracking.views[view].grid.points()[0, 0, 0])[:2].numpy()
    for outline in (wall_outline(study.show(), panel, 9, k), wall_outline(tracking.show(), panel, 9, k) + corner):
        assert len(outline) > 100 and ndimage.map_coordinates(pixels_to_edge, outline.T, order=1).mean() < 0.9


def test_file_names_stay_out_of_notebooks(pair):
    study = replace(pair, sources={"sax": "DOE_JOHN.nii"}, left_out=["DOE_JOHN_scout.nii"])
    assert "DOE" not in repr(study) and "DOE_JOHN" not in study._repr_html_()
    assert study.describe().count("DOE_JOHN") == 2
