"""Grids, shapes and files that the tests share."""

import nibabel
import numpy as np
import pydicom
import torch
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from scipy.spatial.transform import Rotation

from cmrlab import Grid, track
from cmrlab.geometry.isosurface import isosurface

RADIUS = 15.0


def oblique_grid(seed=0, shape=(23, 18, 11), spacing=(1.7, 2.3, 4.1), mirrored=False):
    """Rotated, off-centre, anisotropic and non-cubic."""
    axes = Rotation.random(random_state=seed).as_matrix() * [1, -1 if mirrored else 1, 1]
    return Grid.centred((31.0, -12.0, 57.0), shape, spacing, axes)


def ball(grid, radius=RADIUS):
    return isosurface((grid.points() - grid.centre).norm(dim=-1) - radius, grid)


def points_inside(grid, count=200, margin=0.0):
    return grid.to_world(margin + torch.rand(count, 3) * (torch.tensor(grid.shape) - 1 - 2 * margin))


def write_nifti(path, volumes, affine):
    """`volumes` is (frame, i, j, k) or (i, j, k)."""
    array = np.asarray(volumes)
    nibabel.save(
        nibabel.Nifti1Image(np.moveaxis(array, 0, 3) if array.ndim == 4 else array, np.asarray(affine)), path
    )
    return path


def write_biobank(folder, study):
    """As UK Biobank's files are named, with its numbering of the labels: LV 1, myocardium 2, RV 3."""
    folder.mkdir(parents=True)
    for view, name in {"sax": "sa", "2ch": "la_2ch", "4ch": "la_4ch"}.items():
        cine = study.views[view].crop(study.truth.anatomy.to_world(torch.zeros(3)), 210)
        labels = torch.tensor([0, 3, 2, 1], dtype=torch.uint8)[torch.stack(list(cine.labels.values())).long()]
        write_nifti(folder / f"{name}.nii.gz", cine.images.short(), cine.grid.voxel_to_world)
        write_nifti(folder / f"seg_{name}.nii.gz", labels, cine.grid.voxel_to_world)


def dicom_datasets(cine, series, description="cine"):
    """{(frame, slice): dataset}, as one series."""
    lps = np.diag([-1, -1, 1, 1]) @ cine.grid.voxel_to_world.numpy()
    spacing, uid, datasets = cine.grid.spacing.tolist(), generate_uid(), {}
    for k in range(cine.grid.shape[2]):
        for frame, image in enumerate(cine.images):
            dataset = datasets[frame, k] = pydicom.Dataset()
            dataset.file_meta = pydicom.dataset.FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = MRImageStorage
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            dataset.PatientName, dataset.PatientID, dataset.StudyDate = "Secret^Name", "SECRET7", "20200317"
            dataset.StudyInstanceUID, dataset.SeriesInstanceUID = "1.2.3", uid
            dataset.SeriesNumber, dataset.SeriesDescription = series, description
            dataset.InstanceNumber = 1 + frame + k * len(cine.images)
            dataset.TriggerTime, dataset.NominalInterval = round(900 * frame / len(cine.images), 2), 900
            dataset.ImagePositionPatient = (lps @ [0, 0, k, 1])[:3].round(4).tolist()
            dataset.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(7).tolist()
            dataset.PixelSpacing = [round(spacing[1], 6), round(spacing[0], 6)]
            dataset.SliceThickness = cine.thickness_mm
            dataset.Columns, dataset.Rows = cine.grid.shape[:2]
            dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
            dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 16, 16, 15, 0
            dataset.PixelData = image[:, :, k].round().numpy().T.astype("<u2").tobytes()
    return datasets


def write_dicom(folder, datasets):
    """Shuffled, and without endings, so that file names say nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    datasets, start = list(datasets), len(list(folder.iterdir()))
    for number, index in enumerate(np.random.default_rng(0).permutation(len(datasets)), start):
        dataset = datasets[index]
        dataset.preamble = bytes(128)
        if pydicom.__version__ < "3":
            is_implicit = dataset.file_meta.TransferSyntaxUID.is_implicit_VR
            dataset.is_little_endian, dataset.is_implicit_VR = True, is_implicit
        pydicom.dcmwrite(folder / f"IM{number:05d}", dataset)
    return folder


def assert_same_study(found, expected, **details):
    """The same views, pixels, labels, geometry and timing; `details` replace the expected cines'."""
    assert (list(found.views), found.ed, found.es) == (list(expected.views), expected.ed, expected.es)
    for view, cine in expected.views.items():
        other = found.views[view]
        assert torch.equal(other.images, cine.images) and other.labels.keys() == cine.labels.keys()
        assert all(torch.equal(other.labels[frame], labels) for frame, labels in cine.labels.items())
        np.testing.assert_allclose(other.grid.voxel_to_world, cine.grid.voxel_to_world, atol=1e-3)
        for name, value in {**cine.details(), **details}.items():
            np.testing.assert_allclose(other.details()[name] or 0, value or 0, atol=1e-3, err_msg=name)


def ejection_fraction(study):
    return track(study).summary()["ef_percent"]
