"""Train the shipped segmenter on ACDC's 80 training patients and on phantoms.

    python data_scripts/train_segmenter.py ACDC/training runs/segmenter

Run it again to resume. At the end it writes `segmenter.safetensors` in the run's folder, in half precision;
copy that to `cmrlab/networks/weights/`. It holds the last step's weights, so validation chooses nothing.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch
from tqdm.auto import tqdm

import cmrlab
from cmrlab.networks.checkpoints import save_weights
from cmrlab.networks.segmenter import Segmenter
from cmrlab.simulation.anatomy import KINDS
from cmrlab.training.loop import Recipe
from cmrlab.training.segmentation import labelled_stacks, segmentation_task

FIRST_ROUND = Recipe(
    steps=30_000, batch_size=16, learning_rate=2e-3, weight_decay=0.08, validate_every=1000, mixed_precision="bf16"
)
ROUNDS = (FIRST_ROUND, replace(FIRST_ROUND, steps=16_000, learning_rate=8e-4, weight_decay=0.05, seed=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("acdc", type=Path, help="the folder that holds patient001 to patient100")
    parser.add_argument("run", type=Path, help="the folder for checkpoints")
    parser.add_argument("--steps", type=int, help="steps in each round, for a shorter run")
    parser.add_argument("--phantoms", type=int, default=60)
    arguments = parser.parse_args()

    real, validation = [], []
    for patient in tqdm(sorted(arguments.acdc.glob("patient[0-9][0-9][0-9]")), desc="reading ACDC"):
        cine = cmrlab.load(patient).views["sax"]
        if int(patient.name[-3:]) % 5 == 0:
            validation.append(cine)
        else:
            real += labelled_stacks(cine)
    if not real or not validation:
        parser.error(f"{arguments.acdc} does not hold ACDC's patient folders")

    simulated, long_axes = [], []
    for seed in tqdm(range(100, 100 + arguments.phantoms), desc="making phantoms"):
        views = cmrlab.phantom(list(KINDS)[seed % len(KINDS)], seed, frames=3).views
        simulated += labelled_stacks(views.pop("sax"))
        # Long axes are shown with empty labels, so that a stack of them is not taken for the short axis.
        for cine in views.values():
            long_axes += labelled_stacks(replace(cine, labels={0: torch.zeros_like(cine.labels[0])}))

    task = segmentation_task([(0.86, real), (0.13, simulated), (0.01, long_axes)], validation)
    torch.manual_seed(FIRST_ROUND.seed)
    network = Segmenter().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for number, recipe in enumerate(ROUNDS, start=1):
        recipe = replace(recipe, steps=arguments.steps or recipe.steps)
        cmrlab.train(network, task, recipe, arguments.run / f"round{number}")
    save_weights(network.half(), arguments.run / "segmenter.safetensors")


if __name__ == "__main__":
    main()
