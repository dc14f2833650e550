import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import cmrlab
from cmrlab.cli import main
from cmrlab.tracking.learned import load_network
from cmrlab.training.cache import cache_subjects
from cmrlab.training.cohort import Source
from cmrlab.training.objectives import TissueLoss
from cmrlab.training.registration import (
    RegistrationLoss,
    in_between,
    prepare_frames,
    read_frames,
    registration_task,
)


def test_the_papers_schedule_halves_the_rate_every_ten_of_fifty_epochs():
    plan = cmrlab.make_plan("paper", "voxelmorph")
    recipe = replace(plan.recipe, steps=plan.epochs * 7)
    assert [recipe.rate_at(7 * epoch) for epoch in (0, 9, 10, 29, 49)] == [1e-4, 1e-4, 5e-5, 2.5e-5, 6.25e-6]
    assert (plan.epochs, plan.align, plan.loss.lambda_, plan.recipe.optimizer) == (50, "collinear", 0.02, "adamw")


def test_a_loss_must_suit_its_network():
    for network, loss in [("voxelmorph", "tissue"), ("vit-vnet", TissueLoss()), ("compact", RegistrationLoss())]:
        with pytest.raises(cmrlab.InputError, match=r"loss must be|cannot be trained"):
            cmrlab.make_plan("quick", network, loss=loss)


def test_an_epoch_pairs_ed_with_every_frame_and_the_papers_network_trains(biobank, cache, tmp_path, capsys):
    options = ["--recipe=paper", "--network=vit-vnet-paper", "--epochs=1", f"--cache={cache}"]
    assert main(["train", str(biobank), "-o", str(tmp_path), *options]) == 0
    output = capsys.readouterr().out
    assert "at step 4." in output and "'vit-vnet'" in output  # two subjects of three frames
    tracking = cmrlab.track(cmrlab.load(biobank / "1000"), "vit-vnet", weights=tmp_path / "best.safetensors")
    assert tracking.vertices.isfinite().all() and tracking.field.displacements.any()


@pytest.mark.parametrize("network", [pytest.param("voxelmorph", marks=pytest.mark.slow), "vit-vnet"])
def test_a_short_run_learns(biobank, cache, tmp_path, network):
    history = cmrlab.train_plan(cmrlab.make_plan("quick", network, steps=40), tmp_path, [biobank], cache)
    assert history[-1]["score"] > 15


def test_labels_change_nothing(biobank, tmp_path):
    shutil.copytree(biobank, tmp_path / "bare", ignore=shutil.ignore_patterns("seg_*"))
    prepared = [prepare_frames(cmrlab.load(folder / "1001")) for folder in (biobank, tmp_path / "bare")]
    assert set(prepared[0]) == {"images", "grid"} and torch.equal(*(arrays["images"] for arrays in prepared))


def test_a_scan_of_two_frames_also_gives_identity_and_in_between_pairs(pair, tmp_path):
    (path,) = cache_subjects([Source("pair", lambda: pair)], tmp_path, prepare_frames)
    assert len(load_file(path)["images"]) == 2
    network = load_network("voxelmorph", None, torch.device("cpu"))
    pairs = registration_task(network, [(1, [path])], [path], RegistrationLoss()).make_batch(
        40, np.random.default_rng(1)
    )
    changes = torch.stack([one.images.diff(dim=0).square().mean() for one in pairs])
    usual = changes.quantile(0.7)
    assert (changes == 0).any() and 4 <= ((changes > 0) & (changes < 0.6 * usual)).sum() <= 16

    # The frame halfway is a moved heart, and no mere blend: it has fewer pixels between muscle and blood.
    images = read_frames(path, 1).values
    changed = images.diff(dim=0).abs() > 0.35
    greys = [
        ((frame - images.mean(dim=0)).abs() < 0.08)[changed].float().mean()
        for frame in (in_between(network, images, 0.5), images.mean(dim=0)[None])
    ]
    assert greys[0] < 0.6 * greys[1]
