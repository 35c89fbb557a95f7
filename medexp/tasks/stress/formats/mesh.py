"""The mesh that every reader returns."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

CellBlock = tuple[str, np.ndarray]
"""A cell type, by meshio's name, and the point indices of each cell: (cells, corners)."""


@dataclass(frozen=True)
class Mesh:
    """Points in the global frame, with their cells and fields. A field name with a colon is a format's own tag."""

    points: np.ndarray
    cell_blocks: list[CellBlock] = field(default_factory=list)
    """The blocks of fewer than three dimensions."""
    volume_cell_type: str | None = None
    point_data: dict[str, np.ndarray] = field(default_factory=dict)
    cell_field_names: list[str] = field(default_factory=list)
    is_reordered: bool = False
    """Whether `points` are sorted by node number, and the file lists them in another order."""

    def merge_cell_blocks(self) -> dict[str, np.ndarray]:
        """Return one array per cell type. Polygons are split into triangles, because their sizes differ."""
        blocks_by_type: dict[str, list[np.ndarray]] = defaultdict(list)
        for cell_type, cells in self.cell_blocks:
            if cells.size and not 0 <= cells.min() <= cells.max() < len(self.points):
                raise ValueError(f"a {cell_type} cell has a point index outside 0 to {len(self.points) - 1}")
            if cell_type == "polygon":
                blocks_by_type["triangle"] += [cells[:, [0, n, n + 1]] for n in range(1, cells.shape[1] - 1)]
            else:
                blocks_by_type[cell_type].append(cells)
        return {cell_type: np.concatenate(blocks) for cell_type, blocks in blocks_by_type.items() if blocks}


def build_polydata_blocks(section: str, offsets: np.ndarray, connectivity: np.ndarray) -> Iterable[CellBlock]:
    """Yield the cells of a POLYDATA `section`, "polygons" or "strips".

    Cell i has the points `connectivity[offsets[i] : offsets[i + 1]]`.
    """
    offsets = offsets.astype(np.int64)
    sizes = np.diff(offsets)
    for size in np.unique(sizes[sizes >= 3]).tolist():
        cells = connectivity[offsets[:-1][sizes == size, None] + np.arange(size)].astype(np.int64)
        if section == "strips":
            # Every second triangle of a strip is listed with the opposite winding.
            yield from (("triangle", cells[:, [n + n % 2, n + 1 - n % 2, n + 2]]) for n in range(size - 2))
        else:
            yield {3: "triangle", 4: "quad"}.get(size, "polygon"), cells
