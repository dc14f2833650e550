from dataclasses import replace

import pytest
import torch

import cmrlab
from cmrlab.measures.overlap import dice
from cmrlab.measures.surfaces import vertex_error
from cmrlab.networks.checkpoints import SHIPPED, save_weights
from cmrlab.networks.compact import CompactNet
from cmrlab.networks.hybrid import PaperNet


def share_of_error(tracking, study, es):
    """The vertex error at ES, over that of no motion."""
    true = study.truth.move(tracking.vertices[0], study.truth.es)
    return float(vertex_error(tracking.vertices[es], true) / vertex_error(tracking.vertices[0], true))


@pytest.fixture(scope="module")
def tracked(short_study):
    return cmrlab.track(replace(short_study, truth=None), "mesh-net")


def test_the_shipped_networks_follow_the_tissue(short_study, tracked):
    es = short_study.truth.es
    assert tracked.es == es and not tracked.field.displacements[0].any()
    assert share_of_error(tracked, short_study, es) < 0.25
    assert share_of_error(cmrlab.track(short_study, "unet3d"), short_study, es) < 0.4


@pytest.mark.parametrize(("views", "step"), [(["sax"], 1), (["sax", "3ch"], 1), (["sax", "2ch", "4ch"], 2)])
def test_views_and_slices_may_be_missing(short_study, views, step):
    sax = short_study.views["sax"]
    images = sax.images[..., ::step]
    grid = sax.grid.subgrid((0, 0, 0), images.shape[1:], (1, 1, step))
    kept = {
        **{name: short_study.views[name] for name in views},
        "sax": cmrlab.Cine.from_arrays(images, grid.voxel_to_world),
    }
    tracking = cmrlab.track(cmrlab.Study(kept, ed=0), "mesh-net")
    assert share_of_error(tracking, short_study, short_study.truth.es) < 0.35


def test_the_result_does_not_depend_on_how_the_scan_is_stored(short_study, tracked):
    views = {}
    for name, cine in short_study.views.items():
        i, _, k = cine.grid.shape
        flipped = cine.grid.subgrid((i - 1, 0, k - 1), cine.grid.shape, (-1, 1, -1)).voxel_to_world[
            :, [1, 0, 2, 3]
        ]
        images = (1000 + 0.01 * cine.images).flip(1, 3).transpose(1, 2).roll(2, dims=0)
        views[name] = cmrlab.Cine.from_arrays(images, flipped)
    other = cmrlab.track(cmrlab.Study(views, ed=2), "mesh-net")
    assert vertex_error(other.move(tracked.vertices[0], tracked.es + 2), tracked.vertices[tracked.es]) < 1


def test_a_long_cycle_is_followed_smoothly_though_its_frames_take_turns_at_being_mirrored(study):
    tracking = cmrlab.track(study, "mesh-net")
    true = torch.stack([study.truth.move(tracking.vertices[0], frame) for frame in range(25)])
    misses = tracking.vertices - true
    assert misses.norm(dim=2).mean() < 0.2 * (true - true[0]).norm(dim=2).mean()
    assert misses[1:].diff(n=2, dim=0).norm(dim=2).mean() < 0.2


def test_a_heart_that_keeps_still_is_left_still(pair):
    sax = pair.views["sax"]
    noisy = sax.images[[0, 0]] + 5 * torch.randn_like(sax.images)
    tracking = cmrlab.track(cmrlab.Study.from_arrays(noisy, sax.grid.voxel_to_world, ed=0), "mesh-net")
    assert vertex_error(*tracking.vertices) < 0.3


def test_segmentations_cut_from_the_mesh_match_the_labels_in_every_view_and_frame(short_study, tracked):
    for frame in range(6):
        assert dice(tracked.segmentation(frame), short_study.views["sax"].labels[frame]).min() > 0.75
        for cine in (short_study.views[name] for name in ("2ch", "4ch")):
            assert dice(tracked.segmentation(frame, cine), cine.labels[frame])[1:].min() > 0.8


def test_a_networks_tracking_is_saved_whole(tracked, tmp_path):
    tracked.save(tmp_path)
    loaded = cmrlab.Tracking.load(tmp_path)
    assert torch.equal(loaded.vertices, tracked.vertices) and loaded.summary() == tracked.summary()
    assert torch.equal(loaded.segmentation(2), tracked.segmentation(2))


def test_weights_go_to_the_network_that_they_belong_to(pair, tmp_path):
    untrained, segmenter = tmp_path / "still.safetensors", SHIPPED / "segmenter.safetensors"
    save_weights(CompactNet(), untrained)
    assert not cmrlab.track(pair, "mesh-net", weights=[segmenter, str(untrained)]).field.displacements.any()
    assert cmrlab.track(pair, "mesh-net", weights=segmenter).field.displacements.any()
    for method, weights, message in [
        ("fit", untrained, "does not use"),
        ("unet3d", untrained, "not a UNet3d"),
        ("mesh-net", [untrained, untrained], "at most one"),
    ]:
        with pytest.raises(cmrlab.InputError, match=message):
            cmrlab.track(pair, method, weights=weights)


def test_the_paper_presets_field_is_in_world_millimetres_along_the_stack(pair, tmp_path):
    network = PaperNet()
    network.head.weight.data.zero_()
    network.head.bias.data = torch.tensor([0, 0, 0.1]).atanh()  # 1 is half the field of view, 64 mm
    save_weights(network, tmp_path / "paper.safetensors")
    tracking = cmrlab.track(pair, "mesh-net", weights=tmp_path / "paper.safetensors")
    assert torch.allclose(tracking.vertices[1] - tracking.vertices[0], 6.4 * tracking.base.normal, atol=0.01)


def test_a_blank_long_axis_supports_no_mapse(short_study):
    blank = replace(short_study.views["4ch"], images=torch.zeros_like(short_study.views["4ch"].images))
    tracking = cmrlab.track(
        replace(short_study, views={"sax": short_study.views["sax"], "4ch": blank}), "mesh-net"
    )
    assert tracking.vertices.isfinite().all() and tracking.summary()["mapse_mm"] is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_motion(short_study, tracked):
    on_gpu = cmrlab.track(short_study, "mesh-net", device="cuda")
    assert vertex_error(on_gpu.move(tracked.vertices[0], tracked.es), tracked.vertices[tracked.es]) < 0.3
