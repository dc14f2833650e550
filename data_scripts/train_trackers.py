"""Train the shipped weights of the motion networks, by their `shipped` recipes, on ACDC's 80 training patients.

    python data_scripts/train_trackers.py ACDC/training runs [--networks voxelmorph vit-vnet]

Run it again to resume. At the end it writes a `.safetensors` file for each method in the runs' folder, in half
precision; copy them to `cmrlab/networks/weights/`. They are the last step's weights.
"""

import argparse
from pathlib import Path

from cmrlab.networks.checkpoints import load_weights, save_weights
from cmrlab.training.recipes import NETWORKS, make_plan
from cmrlab.training.runs import train_plan

TRACKERS = ("compact", "unet3d", "voxelmorph", "vit-vnet")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("acdc", type=Path, help="the folder that holds patient001 to patient100")
    parser.add_argument("runs", type=Path, help="the folder for checkpoints and prepared subjects")
    parser.add_argument("--networks", nargs="+", choices=TRACKERS, default=TRACKERS)
    arguments = parser.parse_args()

    for name in arguments.networks:
        train_plan(make_plan("shipped", name), arguments.runs / name, [arguments.acdc], arguments.runs / "cache")
        network = load_weights(NETWORKS[name].kind, arguments.runs / name / "last.safetensors")
        save_weights(network.half(), arguments.runs / f"{NETWORKS[name].shipped}.safetensors")


if __name__ == "__main__":
    main()
