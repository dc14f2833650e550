import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import cmrlab
from tests.helpers import oblique_grid, write_biobank

settings.register_profile("quick", derandomize=True, max_examples=20, deadline=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[False, True], ids=["right-handed", "mirrored"])
def grid(request):
    return oblique_grid(mirrored=request.param)


@pytest.fixture(scope="session")
def study():
    return cmrlab.phantom("normal", seed=7)


@pytest.fixture(scope="session")
def short_study():
    return cmrlab.phantom("normal", seed=7, frames=6)


@pytest.fixture(scope="session")
def pair():
    """ED and ES of the short axis alone, as in ACDC."""
    whole = cmrlab.phantom("normal", seed=8, frames=2)
    return cmrlab.Study({"sax": whole.views["sax"]}, ed=0, es=1, truth=whole.truth)


@pytest.fixture(scope="session")
def tracking(study):
    return cmrlab.track(study, labels="none")


@pytest.fixture(scope="session")
def biobank(tmp_path_factory):
    """A folder of four labelled subjects."""
    folder = tmp_path_factory.mktemp("biobank")
    for seed, kind in enumerate(["normal", "dilated", "infarct", "hypertrophic"]):
        write_biobank(folder / f"100{seed}", cmrlab.phantom(kind, 500 + seed, frames=3))
    return folder


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def real():
    if "CMRLAB_DATA" not in os.environ:
        pytest.skip("set CMRLAB_DATA to the folder of real scans")
    return Path(os.environ["CMRLAB_DATA"])
