"""What all pictures share: colours that colour-blind readers can tell apart, and the grey scale."""

import base64
import io
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cmrlab.data.study import Cine
from cmrlab.networks.segmenter import brightest

# Okabe and Ito's palette
ORANGE, SKY, GREEN, YELLOW = "#E69F00", "#56B4E9", "#009E73", "#F0E442"
BLUE, RED, PINK = "#0072B2", "#D55E00", "#CC79A7"
COLOURS = {"myocardium": ORANGE, "lv": RED, "rv": SKY}
NAMES = {"myocardium": "Myocardium", "lv": "LV cavity", "rv": "RV cavity"}


def grey_levels(cine: Cine) -> Tensor:
    """The images as uint8, on one scale for all frames and slices."""
    first = cine.images[0][..., cine.acquired]
    black = first.min()
    white = black + 1.1 * (brightest(first) - black).clamp(min=1e-20)
    return ((cine.images - black) * (255 / (white - black))).clamp(0, 255).to("cpu", torch.uint8)


def jpeg_address(pixels: np.ndarray) -> str:
    """A data URL of a uint8 picture (row, column)."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90)
    return data_address(file.getvalue(), "jpeg")


def figure_address(figure: Any) -> str:
    """A data URL of a matplotlib figure."""
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100, pil_kwargs={"compress_level": 2})
    return data_address(file.getvalue(), "png")


def data_address(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
