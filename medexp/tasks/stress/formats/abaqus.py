"""An Abaqus input file as one body in the global frame.

meshio ignores *Instance and *System, keeps only the last *Node block, and ends a block at a comment.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from medexp.errors import UserError, some
from medexp.tasks.stress.formats.abaqus_keywords import KeywordBlock, read_keyword_blocks
from medexp.tasks.stress.formats.mesh import Mesh

BodyRole = Literal["femur", "cartilage"]

_NAME_PATTERNS = {"femur": r"(?!.*cart).*fem(ur|oral)", "cartilage": r"(?!.*fem).*cartilage"}
_UNSUPPORTED_KEYWORDS = ("NGEN", "NFILL", "NCOPY", "NMAP", "IMPORT", "IMPERFECTION")
"""They create or move nodes."""
_VOLUME_ELEMENT = re.compile(r"(D?C3D|SC|CSS|COH3D)\d")
_SURFACE_ELEMENT = re.compile(r"(?:S|DS|STRI|R3D|M3D|SFM3D|CPS|CPE)([34689])")
_SURFACE_CELL_TYPES = {3: "triangle", 4: "quad", 6: "triangle6", 8: "quad8", 9: "quad9"}
_MIN_NODE_COUNT = 4
"""An instance with fewer nodes is a reference point or an analytical surface."""


@dataclass
class _Body:
    """A part, an instance, or the nodes outside both."""

    name: str
    node_blocks: list[np.ndarray] = field(default_factory=list)
    """Rows of node number, x, y, z."""
    element_blocks: list[KeywordBlock] = field(default_factory=list)
    positioning: list[list[str]] = field(default_factory=list)
    """The data lines of *Instance."""
    part_name: str = ""


def read_abaqus(path: Path, role: BodyRole) -> Mesh:
    """Return the only body of `path`, or the one that is named after `role`, with its nodes sorted by number."""
    body = _select_body(_collect_bodies(read_keyword_blocks(path)), role)
    # Abaqus/CAE writes a rigid body's reference point as a *Node block of its own.
    nodes = np.concatenate([block for block in body.node_blocks if not _is_reference_point(block, body)])
    numbers, order = np.unique(nodes[:, 0], return_index=True)
    if len(numbers) < len(nodes):
        raise UserError(f"node {np.delete(nodes[:, 0], order)[0]:.0f} is defined more than once")
    cell_blocks, volume_cell_type = [], None
    for block in body.element_blocks:
        element_type = block.parameters.get("TYPE", "").upper()
        if _VOLUME_ELEMENT.match(element_type):
            volume_cell_type = element_type
        elif match := _SURFACE_ELEMENT.match(element_type):
            corners = _parse_integers(block).reshape(-1, 1 + int(match[1]))[:, 1:]
            if len(undefined := np.setdiff1d(corners, numbers)):
                raise UserError(f"an element has node {undefined[0]}, which no *Node block defines")
            cell_blocks.append((_SURFACE_CELL_TYPES[int(match[1])], np.searchsorted(numbers, corners)))
    points = _position_instance(nodes[order, 1:], body.positioning)
    return Mesh(points, cell_blocks, volume_cell_type, is_reordered=bool((np.diff(order) < 0).any()))


def _collect_bodies(blocks: list[KeywordBlock]) -> list[_Body]:
    """Return the instances; without any, the parts; without those, the nodes at the top level."""
    top_level, parts, instances = _Body("the model"), dict[str, _Body](), list[_Body]()
    body, system_rows, open_keywords = top_level, list[list[str]](), list[str]()
    for block in blocks:
        name = block.parameters.get("NAME", "")
        if block.keyword in _UNSUPPORTED_KEYWORDS:
            raise UserError(f"*{block.keyword} is not supported; list every node's coordinates under *Node")
        if block.keyword in ("PART", "ASSEMBLY", "INSTANCE"):
            open_keywords.append(block.keyword)
            system_rows = []
        if block.keyword == "PART":
            body = parts[name.casefold()] = _Body(name)
        elif block.keyword in ("INSTANCE", "FLATTENEDINSTANCE"):
            body = _Body(name, positioning=block.split_rows(), part_name=block.parameters.get("PART", ""))
            instances.append(body)
        elif open_keywords and block.keyword == f"END{open_keywords[-1]}":
            open_keywords.pop()
            body, system_rows = top_level, []
        elif block.keyword == "SYSTEM":
            system_rows = block.split_rows()
        elif block.keyword == "NODE":
            nodes = _parse_nodes(block)
            body.node_blocks.append(np.column_stack([nodes[:, 0], _apply_system(nodes[:, 1:], system_rows)]))
        elif block.keyword == "ELEMENT":
            body.element_blocks.append(block)
    if open_keywords:
        raise UserError(f"*END {open_keywords[-1]} is missing, so the file may be truncated")
    for instance in instances:
        if part := parts.get(instance.part_name.casefold()):
            instance.node_blocks += part.node_blocks
            instance.element_blocks += part.element_blocks
        elif instance.part_name and not instance.node_blocks:
            raise UserError(f"instance {instance.name} needs the part {instance.part_name}, which is not defined")
    return instances or list(parts.values()) or [top_level]


def _select_body(bodies: list[_Body], role: BodyRole) -> _Body:
    bodies = [body for body in bodies if sum(map(len, body.node_blocks)) >= _MIN_NODE_COUNT]
    if not bodies:
        raise UserError(f"it has no part or instance with at least {_MIN_NODE_COUNT} nodes")
    pattern = re.compile(_NAME_PATTERNS[role], re.IGNORECASE)
    matches = [body for body in bodies if len(bodies) == 1 or pattern.match(f"{body.name} {body.part_name}")]
    if len(matches) != 1:
        raise UserError(
            f"it has several parts or instances ({some(body.name for body in bodies)}), and {len(matches)} of their "
            f"names identify the {role}; export the {role} alone, or give only its instance a name with {role!r}"
        )
    return matches[0]


def _is_reference_point(nodes: np.ndarray, body: _Body) -> bool:
    """Whether the block `nodes` is a single node that belongs to no element of `body`."""
    if len(nodes) != 1 or not body.element_blocks:
        return False
    corner = re.compile(rf",\s*{nodes[0, 0]:.0f}\b")
    return not any(corner.search(block.data) for block in body.element_blocks)


def _parse_integers(block: KeywordBlock) -> np.ndarray:
    return np.array(block.data.replace(",", " ").split(), np.int64)


def _parse_floats(fields: list[str], count: int) -> list[float]:
    """Return `count` values. As in Abaqus, a blank or omitted field is 0, and an exponent may be written with D."""
    try:
        values = [float(text.upper().replace("D", "E").strip() or 0) for text in fields]
    except ValueError:
        values = []
    if not 0 < len(values) <= count:
        raise UserError(f"expected up to {count} numbers separated by commas; got {','.join(fields)!r:.80}")
    return values + [0.0] * (count - len(values))


def _parse_nodes(block: KeywordBlock) -> np.ndarray:
    """Return rows of node number, x, y, z. A line may go on with the three components of a normal."""
    if (system := block.parameters.get("SYSTEM", "R")).upper() != "R":
        raise UserError(f"*Node, system={system} is not supported; give Cartesian coordinates")
    rows = block.split_rows()
    if rows and max(map(len, rows)) < 4:
        raise UserError(f"its nodes must have a number and three coordinates; got {','.join(rows[0])!r:.80}")
    has_normals = "." in block.data  # otherwise, further fields come from decimal commas
    return np.array([_parse_floats(row[:4] if has_normals else row, 4) for row in rows]).reshape(-1, 4)


def _normalize_direction(vector: np.ndarray, keyword: str) -> np.ndarray:
    if not (length := np.linalg.norm(vector)):
        raise UserError(f"the points under {keyword} do not define an axis")
    return np.asarray(vector / length)


def _apply_system(points: np.ndarray, rows: list[list[str]]) -> np.ndarray:
    """Convert local `points` to global ones. `rows` give the origin, a point on x and a point in the xy plane."""
    if not rows:
        return points
    origin, on_x_axis = np.reshape(_parse_floats(rows[0], 6), (2, 3))
    if len(rows[0]) <= 3:
        return np.asarray(points + origin)
    x_axis = on_x_axis - origin
    if len(rows) > 1:
        z_axis = _normalize_direction(np.cross(x_axis, _parse_floats(rows[1], 3) - origin), "*System")
    else:
        x_axis, z_axis = x_axis * (1, 1, 0), np.array([0.0, 0.0, 1.0])
    x_axis = _normalize_direction(x_axis, "*System")
    return np.asarray(origin + points @ np.array([x_axis, np.cross(z_axis, x_axis), z_axis]))


def _position_instance(points: np.ndarray, rows: list[list[str]]) -> np.ndarray:
    """Translate `points` by the first row, then rotate them by the second: two points on an axis, and degrees."""
    if len(rows) > 2:
        raise UserError(f"*Instance has {len(rows)} data lines; expected a translation and a rotation")
    if rows and len(rows[0]) > 3 and len(rows) == 1:  # a blank translation line
        rows = [["0"], *rows]
    if rows:
        points = points + _parse_floats(rows[0], 3)
    if len(rows) == 2 and (values := np.array(_parse_floats(rows[1], 7)))[6]:
        axis = _normalize_direction(values[3:6] - values[:3], "*Instance")
        points = Rotation.from_rotvec(axis * values[6], degrees=True).apply(points - values[:3]) + values[:3]
    return points
