"""Triangle meshes, and their exact cut with a plane."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cmrlab.errors import InputError

if TYPE_CHECKING:
    import pyvista

ENDOCARDIUM, EPICARDIUM, BASE = 0, 1, 2


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """A triangle surface in world millimetres, still or moving.

    `vertices` is (vertex, 3), or (frame, vertex, 3) for a surface that moves; `mesh[frame]` is then one
    frame of it. `faces` (face, 3) run anticlockwise seen from outside. In a heart's meshes, `sides`
    (vertex,) says whether each vertex lies on the ENDOCARDIUM, the EPICARDIUM or the cut at the BASE.
    """

    vertices: Tensor
    faces: Tensor
    sides: Tensor | None = None

    def __post_init__(self) -> None:
        if self.vertices.ndim not in (2, 3) or self.vertices.shape[-1] != 3:
            raise InputError(f"vertices must be ([frame,] vertex, 3); got {tuple(self.vertices.shape)}")
        if self.faces.shape[1:] != (3,):
            raise InputError(f"faces must be (face, 3); got {tuple(self.faces.shape)}")

    def __getitem__(self, frame: int) -> Mesh:
        return replace(self, vertices=self.vertices[frame])

    def cpu(self) -> Mesh:
        return Mesh(self.vertices.cpu(), self.faces.cpu(), None if self.sides is None else self.sides.cpu())

    def area_vectors(self) -> Tensor:
        """([frame,] face, 3): each face's outward normal times its area in mm^2."""
        a, b, c = (self.vertices.index_select(-2, corner) for corner in self.faces.T)
        return torch.linalg.cross(b - a, c - a) / 2

    def volume_ml(self) -> Tensor:
        """The enclosed volume, per frame if the mesh moves: a third of the sum of x . n dA."""
        if self.vertices.ndim == 3:  # one frame at a time fits in the processor's cache
            return torch.stack([self[frame].volume_ml() for frame in range(len(self.vertices))])
        centred = self.vertices - self.vertices.mean(dim=0)  # keeps float32 accurate
        return (centred.index_select(0, self.faces[:, 0]) * self.area_vectors()).sum() / 3000

    def normals(self) -> Tensor:
        """([frame,] vertex, 3): outward unit normals, averaged over the faces by area."""
        per_corner = self.area_vectors().repeat_interleave(3, dim=-2)
        total = torch.zeros_like(self.vertices).index_add(-2, self.faces.flatten(), per_corner)
        return F.normalize(total, dim=-1)

    def edges(self) -> Tensor:
        """(3 * face, 2): the directed edges of every face."""
        return torch.stack([self.faces, self.faces.roll(-1, dims=1)], dim=-1).reshape(-1, 2)

    def neighbours(self) -> Tensor:
        """(vertex, n): the vertices that share an edge with each one, padded with -1."""
        count, edges = self.vertices.shape[-2], self.edges()
        pairs = torch.cat([edges[:, 0] * count + edges[:, 1], edges[:, 1] * count + edges[:, 0]]).unique()
        degrees = torch.bincount(pairs // count, minlength=count)
        filled = torch.arange(int(degrees.max()), device=pairs.device) < degrees[:, None]
        return torch.full_like(filled, -1, dtype=torch.long).masked_scatter_(filled, pairs % count)

    def coarsened(self, mm: float) -> tuple[Tensor, Tensor]:
        """To draw a still mesh: the vertices to keep, one per side in each cube of `mm`, and their faces."""
        cells = ((self.vertices - self.vertices.amin(dim=0)) / mm).long() @ torch.tensor([4, 4_000, 4_000_000])
        _, cell = (cells if self.sides is None else cells + self.sides).unique(return_inverse=True)
        kept = torch.zeros(int(cell.max()) + 1, dtype=torch.long).scatter_(0, cell, torch.arange(len(cell)))
        faces = cell[self.faces]
        return kept, faces[(faces != faces.roll(1, dims=1)).all(dim=1)]

    def is_watertight(self) -> bool:
        """Whether each edge borders exactly two faces, which run along it in opposite directions."""
        start, end = self.edges().T
        count = self.vertices.shape[-2]
        there, back = (start * count + end).unique(), (end * count + start).unique()
        return len(there) == len(start) and torch.equal(there, back)

    def cut(self, origin: Tensor, normal: Tensor) -> Tensor:
        """The exact intersection of a still mesh with a plane, as line segments (segment, 2, 3)."""
        heights = (self.vertices - origin.to(self.vertices)) @ normal.to(self.vertices)
        above = (heights > 0)[self.faces]  # a vertex on the plane counts as below, so no cut is doubled
        crossed = (above[:, 0] != above[:, 1]) | (above[:, 1] != above[:, 2])
        faces, above = self.faces[crossed], above[crossed]
        crosses = above != above.roll(-1, dims=1)  # true for two of each face's three edges
        start, end = faces[crosses], faces.roll(-1, dims=1)[crosses]
        fraction = heights[start] / (heights[start] - heights[end])
        return torch.lerp(self.vertices[start], self.vertices[end], fraction[:, None]).reshape(-1, 2, 3)

    def to_pyvista(self) -> pyvista.PolyData:
        """A still mesh as pyvista's, with `sides` as the point array "side"."""
        import pyvista

        vertices, faces = self.vertices.numpy(force=True), self.faces.numpy(force=True)
        surface = pyvista.PolyData.from_regular_faces(vertices.copy(), faces.copy())
        if self.sides is not None:
            surface.point_data["side"] = self.sides.numpy(force=True).copy()
        return surface

    def to_pytorch3d(self) -> Any:
        """As pytorch3d's `Meshes`, with one mesh for each frame. Gradients flow through."""
        try:
            from pytorch3d.structures import Meshes
        except ImportError as error:
            raise InputError(
                "this needs pytorch3d; in cmrlab's folder run: conda env create -f environment.yml"
            ) from error
        frames = self.vertices.reshape(-1, *self.vertices.shape[-2:])
        return Meshes(list(frames), [self.faces] * len(frames))

    @classmethod
    def from_pytorch3d(cls, meshes: Any) -> Mesh:
        """One mesh as a still one, or several with the same faces as the frames of a moving one."""
        vertices, faces = meshes.verts_list(), meshes.faces_list()
        same = (torch.equal(own, faces[0]) and len(v) == len(vertices[0]) for v, own in zip(vertices, faces))
        if not faces or not all(same):
            raise InputError("the meshes must share their faces to be frames of one; convert each with meshes[n]")
        return cls(vertices[0] if len(vertices) == 1 else torch.stack(vertices), faces[0])

    def __repr__(self) -> str:
        frames = f"{len(self.vertices)} frames, " if self.vertices.ndim == 3 else ""
        return f"Mesh({frames}{self.vertices.shape[-2]} vertices, {len(self.faces)} faces)"
