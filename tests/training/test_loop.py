from dataclasses import replace

import numpy as np
import pytest
import torch

import cmrlab
from cmrlab.networks.checkpoints import load_weights
from cmrlab.networks.segmenter import Segmenter
from cmrlab.training.loop import Recipe
from cmrlab.training.muon import orthogonalise
from cmrlab.training.segmentation import labelled_stacks, random_crop, segmentation_task

RECIPE = Recipe(steps=6, batch_size=2, learning_rate=1e-2, validate_every=2)


@pytest.fixture
def task(pair):
    return segmentation_task([(1, labelled_stacks(pair.views["sax"]))], [pair.views["sax"]])


def small_network():
    torch.manual_seed(0)
    return Segmenter((8, 16, 16))


def failing_at(task, call, result):
    """The task, but `result()` stands in for its loss at this call."""
    calls = iter(range(10**6))
    return replace(
        task, loss=lambda network, batch: result() if next(calls) == call else task.loss(network, batch)
    )


def test_training_learns(task, tmp_path):
    history = cmrlab.train(
        small_network(), task, replace(RECIPE, steps=240, batch_size=4, validate_every=60), tmp_path
    )
    assert history[-1]["loss"] < 0.9 * history[0]["loss"] and history[-1]["score"] > history[0]["score"] + 0.1
    assert isinstance(load_weights(Segmenter, tmp_path / "best.safetensors"), Segmenter)


def test_an_interrupted_run_resumes_exactly(task, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    whole, resumed = small_network(), small_network()
    history = cmrlab.train(whole, task, RECIPE, tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        cmrlab.train(small_network(), failing_at(task, 3, interrupt), RECIPE, tmp_path / "cut")
    assert cmrlab.train(resumed, task, RECIPE, tmp_path / "cut") == history
    assert all(torch.equal(a, b) for a, b in zip(whole.state_dict().values(), resumed.state_dict().values()))
    with pytest.raises(cmrlab.InputError, match="another recipe"):
        cmrlab.train(resumed, task, replace(RECIPE, steps=8), tmp_path / "cut")


def test_a_run_saved_without_the_later_recipe_fields_resumes(task, tmp_path):
    history = cmrlab.train(small_network(), task, RECIPE, tmp_path)
    state = torch.load(tmp_path / "resume.pt", weights_only=True)
    state["recipe"] = dict(list(state["recipe"].items())[:7])
    torch.save(
        {name: state[name] for name in ("network", "optimizer", "recipe", "history")}, tmp_path / "resume.pt"
    )
    assert cmrlab.train(small_network(), task, RECIPE, tmp_path) == history

    (tmp_path / "resume.pt").unlink()
    with pytest.raises(cmrlab.InputError, match="holds weights"):
        cmrlab.train(small_network(), task, RECIPE, tmp_path)


def test_a_rate_that_blows_up_the_weights_is_named_as_the_cause(task, tmp_path):
    with pytest.raises(FloatingPointError, match="lower the learning rate"):
        cmrlab.train(small_network(), task, replace(RECIPE, learning_rate=1e30), tmp_path)


def test_muons_steps_have_singular_values_near_one():
    matrix = torch.randn(90, 20) * torch.logspace(-1.5, 0, 20)
    values = torch.linalg.svdvals(orthogonalise(matrix))
    assert values.min() > 0.6 and values.max() < 1.25 and (orthogonalise(matrix) * matrix).sum() > 0


def test_a_nan_loss_stops_and_keeps_the_last_checkpoint(task, tmp_path):
    with pytest.raises(FloatingPointError, match="nan at step 3: the weights are sound"):
        cmrlab.train(small_network(), failing_at(task, 3, lambda: torch.tensor(torch.nan)), RECIPE, tmp_path)
    assert all(p.isfinite().all() for p in load_weights(Segmenter, tmp_path / "last.safetensors").parameters())


def test_augmented_labels_stay_on_their_image(pair):
    stack = labelled_stacks(pair.views["sax"])[0]
    stack, rng = replace(stack, images=(stack.labels == 2).float()), np.random.default_rng(0)
    for _ in range(20):
        images, targets = random_crop(stack, rng)
        np.testing.assert_allclose(images[1], targets[2], atol=1e-5)


def test_each_run_in_one_process_gets_its_own_precision(task, tmp_path):
    network, types = small_network(), []
    network.head.register_forward_hook(lambda _, __, output: types.append(output.dtype))
    for run, precision in enumerate(["bf16", "no", "bf16"]):
        recipe = replace(RECIPE, steps=1, mixed_precision=precision)
        cmrlab.train(network, replace(task, score=lambda _: 0.0), recipe, tmp_path / str(run))
    assert types == [torch.bfloat16, torch.float32, torch.bfloat16]
