"""From a voxel motion field to a moved mesh: equations 1 and 3 of Meng et al. (2022)."""

from torch import Tensor

from cmrlab.geometry.grid import Grid, sample


def sample_at_vertices(field: Tensor, grid: Grid, vertices: Tensor) -> Tensor:
    """Equation 1: each vertex's displacement, read trilinearly from the field at the vertex's place at ED.

    field: ([subject,] 3, i, j, k) on `grid`, in world mm. vertices: ([subject,] vertex, 3) in world mm.
    Returns ([subject,] vertex, 3), differentiable in both.
    """
    return sample(field, grid, vertices)


def move_vertices(field: Tensor, grid: Grid, vertices: Tensor) -> Tensor:
    """Equation 3: V_t = V_0 + dV_t. The faces stay as they are, so each vertex follows one piece of tissue."""
    return vertices + sample_at_vertices(field, grid, vertices)
