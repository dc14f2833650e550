"""Train the shipped weights of "mesh-net" and "unet3d" on ACDC's 80 training patients and on 400 phantoms.

    python data_scripts/train_trackers.py ACDC/training runs

Run it again to resume. At the end it writes `mesh-net.safetensors` and `unet3d.safetensors` in the runs' folder,
in half precision; copy them to `cmrlab/networks/weights/`. They are the last step's weights.
"""

import argparse
from pathlib import Path

from cmrlab.networks.checkpoints import load_weights, save_weights
from cmrlab.training.recipes import NETWORKS, SHIPPED_FILES, make_plan
from cmrlab.training.runs import train_plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("acdc", type=Path, help="the folder that holds patient001 to patient100")
    parser.add_argument("runs", type=Path, help="the folder for checkpoints and prepared subjects")
    arguments = parser.parse_args()

    for name in ("compact", "unet3d"):
        train_plan(make_plan("shipped", name), arguments.runs / name, [arguments.acdc], arguments.runs / "cache")
        network = load_weights(NETWORKS[name], arguments.runs / name / "last.safetensors")
        save_weights(network.half(), arguments.runs / f"{SHIPPED_FILES[name]}.safetensors")


if __name__ == "__main__":
    main()
