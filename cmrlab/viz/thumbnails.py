"""Small pictures: how a study shows itself in a notebook, and a tracking on a contact sheet."""

from dataclasses import replace
from html import escape

from PIL import Image, ImageDraw

from cmrlab.data.study import Study
from cmrlab.tracking.result import Tracking
from cmrlab.viz.style import COLOURS, grey_levels, jpeg_address
from cmrlab.viz.viewer import OUTLINED, mesh_outline, middle_slice

SIDE = 200  # pixels


def study_html(study: Study) -> str:
    """The middle slice of each view's first frame, above the description."""
    figures = []
    for name, cine in study.views.items():
        acquired = cine.acquired.nonzero()[:, 0]
        pixels = grey_levels(replace(cine, images=cine.images[:1]))[0, :, :, acquired[len(acquired) // 2]]
        width, height = (size * mm for size, mm in zip(cine.grid.shape, cine.grid.spacing.tolist()[:2]))
        figures.append(
            f'<figure style="display:inline-block;margin:0 6px 0 0;text-align:center">'
            f'<img src="{jpeg_address(pixels.T.numpy())}" alt="{name}" width="{160 * width / height:.0f}" '
            f'style="height:160px"><figcaption>{name.upper()}</figcaption></figure>'
        )
    return f"<div>{''.join(figures)}</div><pre>{escape(repr(study))}</pre>"


def tracking_thumbnail(tracking: Tracking) -> Image.Image:
    """The LV's middle slice at ED and at ES, with the meshes' contours."""
    sax, sheet = tracking.views["sax"], Image.new("RGB", (2 * SIDE, SIDE))
    k, greys = middle_slice(tracking), grey_levels(sax)
    for column, frame in enumerate((tracking.ed, tracking.es)):
        picture = Image.fromarray(greys[frame, :, :, k].T.numpy()).resize((SIDE, SIDE)).convert("RGB")
        pen = ImageDraw.Draw(picture)
        for name in OUTLINED:
            for segment in (mesh_outline(tracking, sax, frame, k, name) + 0.5) * SIDE / sax.grid.shape[:2]:
                pen.line(segment.ravel().tolist(), COLOURS[name])
        sheet.paste(picture, (column * SIDE, 0))
    return sheet
