import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import cmrlab
from cmrlab.cli import main
from cmrlab.geometry.grid import sample
from cmrlab.networks.compact import REGIONS, CompactNet
from cmrlab.tracking.learned import load_network
from cmrlab.training import runs
from cmrlab.training.cache import cache_subjects
from cmrlab.training.cohort import folder_sources, folder_split, phantom_split, used_subjects
from cmrlab.training.objectives import PaperLoss, TissueLoss, label_error
from cmrlab.training.samples import make_batch
from cmrlab.viz.plots import plot_history


def same_weights(first, second):
    first, second = (load_file(folder / "last.safetensors") for folder in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def test_the_split_is_seeded_and_has_the_papers_shares(tmp_path):
    for number in range(530):
        (tmp_path / f"{number:07d}").mkdir()
    names = [[[source.name for source in part] for part in folder_split(tmp_path, seed)] for seed in (0, 0, 1)]
    assert [len(part) for part in names[0]] == [400, 50, 80] and len({n for part in names[0] for n in part}) == 530
    assert names[0] == names[1] != names[2]


def test_acdcs_validation_patients_are_never_trained_on(real):
    split = folder_split(real / "acdc" / "training", seed=3)
    assert len(split.train) == 80 and all(int(source.name[-3:]) % 5 for source in split.train)


def test_the_cache_reads_a_subject_once_and_again_when_it_changes(biobank, tmp_path, capsys):
    shutil.copytree(biobank / "1000", tmp_path / "data" / "good")
    (tmp_path / "data" / "empty").mkdir()
    (first,) = cache_subjects(folder_sources(tmp_path / "data"), tmp_path / "cache")
    assert "left out empty" in capsys.readouterr().err
    unreadable = [replace(source, load=None) for source in folder_sources(tmp_path / "data")[1:]]
    assert cache_subjects(unreadable, tmp_path / "cache") == [first]

    for labels in (tmp_path / "data" / "good").glob("seg_*"):
        labels.unlink()
    (second,) = cache_subjects(folder_sources(tmp_path / "data"), tmp_path / "cache")
    assert [sum(name.startswith("frames.labels") for name in load_file(path)) for path in (first, second)] == [
        3,
        1,
    ]


@pytest.mark.parametrize("seed", range(4))
def test_augmented_targets_stay_on_their_images(cache, seed):
    (path,) = cache_subjects(phantom_split(1, 0, 0).train, cache)
    batch = make_batch(CompactNet(), [(path, 1)], np.random.default_rng(seed))
    own = batch.targets[0]
    for views, points in ((batch.ed, own["points"]), (batch.frames, own["positions"])):
        to_wall = 8 * sample(views.sax[0, REGIONS], batch.grid, points[:2500])[:, :2].abs().amin(dim=1)
        assert to_wall.median() < 1.2
    pixels, probabilities = cmrlab.soft_rasterize(own["positions"][:2500], own["planes"])
    misses = torch.cdist(pixels, own["outlines"].nan_to_num(1e3)).amin(dim=2)
    assert misses[probabilities > 0.5].median() < 1


def test_both_losses_prefer_the_true_motion_on_biobank_labels(biobank, cache):
    batch = make_batch(CompactNet(), [(path, 1) for path in cache_subjects(folder_sources(biobank)[:1], cache)])
    assert set(batch.labels[0]) == {"sax", "2ch", "4ch"} and "positions" not in batch.targets[0]
    with torch.no_grad():
        good = load_network("mesh-net", None, torch.device("cpu"))(batch.ed, batch.frames)[-1]
    for loss in (PaperLoss(), TissueLoss()):
        assert loss([good], batch) < 0.8 * loss([0 * good], batch)
    points = batch.targets[0]["points"]
    moved = points + sample(good[0], batch.grid, points)
    assert all(
        label_error(points, moved, own) < 0.6 * label_error(points, points, own)
        for own in batch.labels[0].values()
    )


@pytest.mark.parametrize("loss", [pytest.param("tissue", marks=pytest.mark.slow), "paper"])
def test_a_biobank_folder_trains_a_network_that_track_loads(biobank, cache, pair, tmp_path, loss):
    history = cmrlab.train_plan(
        cmrlab.make_plan(loss=loss, steps=24, validate_every=4, batch_size=1), tmp_path, [biobank], cache
    )
    if loss == "tissue":  # the paper's loss needs hundreds of steps to show
        assert history[-1]["score"] > history[0]["score"]
    tracking = cmrlab.track(pair, "mesh-net", weights=tmp_path / "best.safetensors")
    assert tracking.field.displacements.any() and tracking.vertices.isfinite().all()
    assert [len(part) for part in json.loads((tmp_path / "split.json").read_bytes()).values()] == [2, 1, 1, 0]
    assert len(plot_history(tmp_path).axes[1].lines[0].get_xdata()) == 6
    with pytest.raises(cmrlab.InputError, match="another loss"):
        other = PaperLoss(tau=2)
        cmrlab.train_plan(
            cmrlab.make_plan(loss=other, steps=24, validate_every=4, batch_size=1), tmp_path, [biobank], cache
        )


def test_the_paper_recipe_is_the_papers_and_takes_a_step(cache, tmp_path):
    plan = cmrlab.make_plan("paper")
    assert (plan.epochs, plan.phantoms, plan.loss) == (300, (400, 50), PaperLoss(300, 200, 3))
    assert (plan.recipe.optimizer, plan.recipe.weight_decay, plan.recipe.rate_at(10**5)) == ("adamw", 0, 1e-4)
    history = cmrlab.train_plan(cmrlab.make_plan("paper", phantoms=1, epochs=1), tmp_path, cache=cache)
    assert [entry["step"] for entry in history] == [1] and -10 < history[0]["score"] < 0


def test_the_segmenter_is_fine_tuned_from_the_shipped_weights(biobank, cache, pair, tmp_path):
    assert (
        main(
            ["train", str(biobank), "-o", str(tmp_path), "--cache", str(cache), "--network=segmenter", "--steps=3"]
        )
        == 0
    )
    assert json.loads((tmp_path / "history.json").read_bytes())[0]["score"] > 0.8
    assert cmrlab.track(pair, "none", weights=tmp_path / "best.safetensors").summary()["edv_ml"] > 80

    plan = cmrlab.make_plan(steps=1, subjects=1, segmenter=tmp_path / "best.safetensors")
    before = set(cache.iterdir())
    cmrlab.train_plan(plan, tmp_path / "motion", biobank, cache)
    assert len(set(cache.iterdir()) - before) == 2
    assert len(cmrlab.evaluate(biobank, [], tmp_path / "best.safetensors")["none"]) == 1


def test_the_grid_search_tries_every_setting(cache, tmp_path, monkeypatch):
    assert np.prod([len(values) for values in runs.PAPER_GRID.values()]) == 18
    monkeypatch.setattr(runs, "PAPER_GRID", {"lambda_": (100,), "beta": (100, 300), "tau": (2,)})
    scores = runs.grid_search(cmrlab.make_plan(loss="paper", steps=2, phantoms=1), tmp_path, cache=cache)
    assert set(scores) == {"lambda100-beta100-tau2", "lambda100-beta300-tau2"}
    assert next(iter(scores.values())) == max(scores.values()) > min(scores.values())


def test_a_run_says_which_labels_it_has_resumes_on_a_copy_and_hands_on_its_subjects(biobank, tmp_path, capsys):
    shutil.copytree(biobank, tmp_path / "data", ignore=shutil.ignore_patterns("seg_la*"))
    plan, first = cmrlab.make_plan(steps=1), tmp_path / "first"
    history = cmrlab.train_plan(plan, first, tmp_path / "data")
    assert "2 scans. 2 have short-axis labels past ED, and 0 have long-axis" in capsys.readouterr().out

    (tmp_path / "data").rename(tmp_path / "moved")
    for subject in (tmp_path / "moved").iterdir():
        (subject / ".DS_Store").touch()
        (subject / "sa.nii.gz").touch()
    assert cmrlab.train_plan(plan, first, tmp_path / "moved") == history
    with pytest.raises(cmrlab.InputError, match="another start"):
        cmrlab.train_plan(replace(plan, start="shipped"), first, tmp_path / "moved")

    tuning = cmrlab.make_plan(steps=1, subjects=1, start=first / "best.safetensors")
    cmrlab.train_plan(tuning, tmp_path / "second", tmp_path / "moved", first / "cache")
    assert (
        used_subjects(tmp_path / "second" / "best.safetensors")
        == used_subjects(first / "best.safetensors")
        != set()
    )


def command(biobank, cache, folder, *launcher):
    options = ["--cache", cache, "--steps=8", "--validate-every=2", "--batch-size=1"]
    return [sys.executable, *launcher, "-m", "cmrlab", "train", biobank, "-o", folder, *options]


def test_a_killed_run_resumes_exactly(biobank, cache, tmp_path):
    subprocess.run(command(biobank, cache, tmp_path / "whole"), check=True)
    with subprocess.Popen(command(biobank, cache, tmp_path / "cut")) as process:
        while not (tmp_path / "cut" / "resume.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not same_weights(tmp_path / "whole", tmp_path / "cut")
    subprocess.run(command(biobank, cache, tmp_path / "cut"), check=True)
    assert same_weights(tmp_path / "whole", tmp_path / "cut")


TWO_PROCESSES = """
import sys, torch, cmrlab
from cmrlab.training.loop import Recipe, Task

class Line(torch.nn.Linear):
    settings = {}

def make_batch(size, rng):
    return torch.from_numpy(rng.spawn(1)[0].normal(size=(size, 3))).float()

torch.manual_seed(0)
network = Line(3, 1)
task = Task(make_batch, lambda model, x: (model(x) - 1).square().mean(), lambda _: 0.0)
cmrlab.train(network, task, Recipe(5, 2, 0.1, schedule="constant", largest_gradient=1e9), sys.argv[1])
"""
ON_THE_CPU = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}


def torchrun():
    """Its arguments, with a free port, since tests run side by side."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master_addr=127.0.0.1", f"--master_port={probe.getsockname()[1]}"]
    return ["-m", "torch.distributed.run", "--nproc_per_node=2", *address]


def test_two_processes_average_the_gradients_of_different_batches(tmp_path):
    (tmp_path / "script.py").write_text(TWO_PROCESSES)
    subprocess.run(
        [sys.executable, *torchrun(), tmp_path / "script.py", tmp_path], check=True, env=ON_THE_CPU, timeout=200
    )

    torch.manual_seed(0)
    network = torch.nn.Linear(3, 1)
    optimizer = torch.optim.Adam(network.parameters(), 0.1)
    for step in range(5):
        both = np.concatenate(
            [np.random.default_rng([0, step, rank]).spawn(1)[0].normal(size=(2, 3)) for rank in (0, 1)]
        )
        optimizer.zero_grad()
        (network(torch.from_numpy(both).float()) - 1).square().mean().backward()
        optimizer.step()
    assert torch.allclose(load_file(tmp_path / "last.safetensors")["weight"], network.weight, atol=1e-5)


@pytest.mark.slow
def test_torchrun_trains_the_hybrid_network_from_an_empty_cache(biobank, tmp_path):
    subprocess.run(
        command(biobank, tmp_path / "cache", tmp_path, *torchrun()), check=True, env=ON_THE_CPU, timeout=300
    )
    history = json.loads((tmp_path / "history.json").read_bytes())
    assert len(history) == 4 and history[-1]["score"] > history[0]["score"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--recipe=long"], "recipe must be"),
        (["--network=segmenter", "--recipe=paper"], "segmenter's recipe"),
        (["--steps=0"], "steps must be above 0"),
        (["--seed=-1"], "seed must be"),
        (["--segmenter=nowhere"], "cannot read"),
        (["--epochs=0"], "epochs must be above 0"),
        (["--steps=3", "--epochs=2"], "not both"),
        (["--views=2ch"], "must include 'sax'"),
        (["--phantoms=0"], "nothing to train on"),
        (["--recipe=paper", "--start=shipped"], "shipped weights"),
        (["--grid-search"], "the paper's loss"),
        (["nowhere"], "not a folder"),
    ],
)
def test_a_bad_command_is_refused_before_any_work(options, message, tmp_path, capsys):
    assert main(["train", "-o", str(tmp_path / "run"), *options]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
