from dataclasses import replace

import pytest
import torch

import cmrlab
from cmrlab.geometry.field import BACKWARD
from cmrlab.measures.overlap import dice
from cmrlab.measures.surfaces import vertex_error
from cmrlab.networks.checkpoints import SHIPPED, save_weights
from cmrlab.networks.vit_vnet import ViTVNet

METHODS = ["voxelmorph", "vit-vnet"]


@pytest.fixture(scope="module", params=METHODS)
def tracked(request, short_study):
    return cmrlab.track(replace(short_study, truth=None), request.param)


def test_labels_and_all_three_surfaces_follow_the_heart(short_study, tracked):
    labels, es = short_study.views["sax"].labels, short_study.truth.es
    assert tracked.field.direction == BACKWARD and not tracked.field.displacements[0].any()
    still = dice(labels[0], labels[es])
    assert (dice(tracked.warp_labels(labels[0], es), labels[es]) > still + 0.1).all()
    assert (dice(tracked.segmentation(es), labels[es]) > still + 0.05).all()
    assert set(tracked.surfaces) == {"lv", "myocardium", "rv"}


def test_vertices_move_by_the_inverse_and_not_by_the_negated_field(tracked):
    at_ed, backward = tracked.vertices[0], tracked.field[tracked.es]
    inverted, negated = tracked.vertices[tracked.es], at_ed - backward.sample(at_ed)[0]
    assert vertex_error(backward.move(inverted)[0], at_ed) < 0.3 * vertex_error(backward.move(negated)[0], at_ed)


def test_the_result_does_not_depend_on_how_the_scan_is_stored(short_study, tracked):
    sax = short_study.views["sax"]
    i, _, k = sax.grid.shape
    flipped = sax.grid.subgrid((i - 1, 0, k - 1), sax.grid.shape, (-1, 1, -1)).voxel_to_world[:, [1, 0, 2, 3]]
    other = cmrlab.Study.from_arrays((5 + 0.01 * sax.images).flip(1, 3).transpose(1, 2), flipped, ed=0)
    moved = cmrlab.track(other, tracked.method).move(tracked.vertices[0], tracked.es)
    assert vertex_error(moved, tracked.vertices[tracked.es]) < 0.7


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("step", [0.25, 2])
def test_thin_and_sparse_stacks_work(pair, method, step):
    sax = pair.views["sax"]
    slices = torch.arange(0, sax.grid.shape[2], step).long()
    grid = sax.grid.subgrid((0, 0, 0), (*sax.grid.shape[:2], len(slices)), (1, 1, step))
    tracking = cmrlab.track(cmrlab.Study.from_arrays(sax.images[..., slices], grid.voxel_to_world, ed=0), method)
    ed, es = (sax.labels[frame][..., slices] for frame in (0, 1))
    assert dice(tracking.warp_labels(ed, 1), es).mean() > dice(ed, es).mean() + 0.15


@pytest.mark.parametrize("method", METHODS)
def test_a_heart_that_keeps_still_is_left_still(pair, method):
    sax = pair.views["sax"]
    noisy = sax.images[[0, 0]] + 5 * torch.randn_like(sax.images)
    assert (
        vertex_error(
            *cmrlab.track(cmrlab.Study.from_arrays(noisy, sax.grid.voxel_to_world, ed=0), method).vertices
        )
        < 0.5
    )


def test_a_field_of_one_slice_toward_the_base_is_a_descent_in_world_millimetres(pair, tmp_path):
    network = ViTVNet()
    network.head.weight.data.zero_()
    network.head.bias.data = torch.tensor([0.0, 0, -1])
    save_weights(network, tmp_path / "descent.safetensors")
    tracking = cmrlab.track(pair, "vit-vnet", weights=tmp_path / "descent.safetensors")
    expected = pair.views["sax"].grid.spacing[2] * tracking.base.normal
    assert torch.allclose(tracking.vertices[1] - tracking.vertices[0], expected, atol=0.02)
    with pytest.raises(cmrlab.InputError, match="not a VoxelMorph"):
        cmrlab.track(pair, "voxelmorph", weights=SHIPPED / "vit-vnet.safetensors")


def test_attention_lies_over_the_image(pair):
    seen = cmrlab.attention(pair)
    point = pair.truth.anatomy.to_world(torch.tensor([20.0, 5, 10]))
    assert seen.frame == 1 and seen.map(point, layer=0, head=1).shape == seen.cine.grid.shape
    assert seen.plot(point).axes and not torch.allclose(seen.map(point), seen.map(), equal_nan=True)

    patches = seen.weights.shape[2:5]
    itself = replace(seen, weights=torch.eye(patches.numel()).reshape(1, 1, *patches, *patches))
    shares = itself.map(point).nan_to_num()
    middle = (seen.cine.points() * shares[..., None]).sum(dim=(0, 1, 2)) / shares.sum()
    assert ((middle - point) @ seen.patches.axes / seen.patches.spacing).abs().max() < 0.55
    for arguments, message in [((point + 500,), "outside"), (([1, 2],), "three"), ((None, 9), "layer")]:
        with pytest.raises(cmrlab.InputError, match=message):
            seen.map(*arguments)


def test_model_distances_of_a_known_growth(pair, tracking):
    still = cmrlab.track(pair, "none")
    grown = {
        name: replace(mesh, vertices=mesh.vertices + 0.5 * mesh.normals())
        for name, mesh in still.ed_surfaces.items()
    }
    larger = replace(still, ed_surfaces=grown)
    assert still.distance_to(still, 1).abs().max() < 1e-3
    assert float(larger.distance_to(still, 1, "lv").median()) == pytest.approx(0.5, abs=0.02)
    assert float(still.distance_to(larger, 0, "rv").median()) == pytest.approx(-0.5, abs=0.02)
    assert len(larger.plot_distance(still, 0, 1).axes) == 7
    with pytest.raises(cmrlab.InputError, match="same frames"):
        still.distance_to(tracking, 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_real_cycle_empties_and_fills_again(real, method):
    volumes = cmrlab.track(cmrlab.load(real / "bivme"), method).volumes()["lv"]
    assert 7 <= volumes.argmin() <= 11 and volumes.min() < 0.7 * volumes[0] and volumes[-1] > 0.9 * volumes[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same_motion(short_study, tracked):
    on_gpu = cmrlab.track(short_study, tracked.method, device="cuda")
    assert vertex_error(on_gpu.move(tracked.vertices[0], tracked.es), tracked.vertices[tracked.es]) < 0.3


def test_the_shipped_transformer_takes_part(pair):
    """One that has collapsed attends evenly, and the convolutions around it still give a fair field."""
    weights = cmrlab.attention(pair).weights.flatten(-3)
    assert (weights.amax(dim=-1).flatten(1).mean(dim=1) * weights.shape[-1] > 2).all()
