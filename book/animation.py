"""Draw the README's animation: python -m book.animation docs/phantom.gif"""

import io
import sys

from matplotlib import pyplot
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from PIL import Image

import cmrlab
from cmrlab.tracking.result import Tracking
from cmrlab.viz.colouring import SCALES, wall_values
from cmrlab.viz.drawing import draw_cut, draw_image, draw_mesh, panels, side_view
from cmrlab.viz.viewer import middle_slice


def picture(tracking: Tracking, frame: int) -> Image.Image:
    *slices, solid = panels(3, 2.5, 2.4)
    wall, axes = tracking.surfaces["myocardium"], tracking.wall.axes
    for panel, (name, k) in zip(slices, {"sax": middle_slice(tracking), "4ch": 0}.items()):
        cine = tracking.views[name]
        draw_image(panel, cine.images[frame, :, :, k], cine.grid, zoom=1.15, vmax=float(cine.images[0].max()))
        draw_cut(panel, wall[frame], cine, k)
    label, colour_map, low, high = SCALES["circumferential"]
    view, colours = side_view(-axes.to_apex, -axes.to_anterior), ScalarMappable(Normalize(low, high), colour_map)
    draw_mesh(solid, wall[frame], view, wall_values(tracking, "circumferential")[frame], colours)
    (left, right), (bottom, top), _ = zip(*(wall.vertices @ view).flatten(0, 1).aminmax(dim=0))
    solid.set(xlim=(left, right), ylim=(bottom, top))
    pyplot.colorbar(colours, ax=solid, label=label)
    pyplot.savefig(file := io.BytesIO(), dpi=100)
    pyplot.close()
    return Image.open(file).convert("RGB")


def main() -> None:
    tracking = cmrlab.track(cmrlab.phantom("normal", seed=0, frames=16), labels="none")
    pictures = [picture(tracking, frame) for frame in range(len(tracking.field))]
    palette = pictures[tracking.es].quantize(200, Image.Quantize.MAXCOVERAGE, kmeans=3)
    first, *others = (own.quantize(palette=palette, dither=Image.Dither.NONE) for own in pictures)
    first.save(sys.argv[1], save_all=True, append_images=others, duration=70, loop=0)


if __name__ == "__main__":
    main()
