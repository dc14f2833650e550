"""How a study shows itself in a notebook."""

from dataclasses import replace
from html import escape

from cmrlab.data.study import Study
from cmrlab.viz.style import grey_levels, jpeg_address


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
