"""Legacy VTK POLYDATA, ASCII or binary, with the cell layout of version 4.2 or 5.1.

meshio's reader cannot be reused: it also rejects the NORMALS section, which most surfaces have.
"""

import io
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from medexp.tasks.stress.formats.mesh import CellBlock, Mesh, build_polydata_blocks

_HEADER = re.compile(rb"\s*(?:\xef\xbb\xbf)?# vtk.*\n.*\n\s*(ASCII|BINARY)\s+DATASET\s+POLYDATA", re.IGNORECASE)
_CELL_SECTIONS = {"VERTICES": None, "LINES": None, "POLYGONS": "polygons", "TRIANGLE_STRIPS": "strips"}
_COMPONENT_COUNTS = {
    "VECTORS": 3,
    "NORMALS": 3,
    "TENSORS": 9,
    "TENSORS6": 6,
    "GLOBAL_IDS": 1,
    "PEDIGREE_IDS": 1,
    "EDGE_FLAGS": 1,
}
_DTYPES = {
    "char": "int8",
    "signed_char": "int8",
    "unsigned_char": "uint8",
    "short": "int16",
    "unsigned_short": "uint16",
    "int": "int32",
    "unsigned_int": "uint32",
    "vtkidtype": "int32",
    "long": "int64",
    "unsigned_long": "uint64",
    "float": "float32",
    "double": "float64",
}


class _SectionReader:
    """Reads header lines and arrays from the `content` of a file, starting at byte `position`."""

    def __init__(self, content: bytes, position: int, is_binary: bool) -> None:
        self._stream, self._is_binary = io.BytesIO(content), is_binary
        self._stream.seek(position)

    def read_header(self) -> list[str]:
        """Return the words of the next line that is neither blank nor metadata; none at the end of the file."""
        while line := self._stream.readline():
            words = line.decode(errors="replace").split()
            if words == ["METADATA"]:
                while self._stream.readline().strip():
                    pass
            elif words:
                return words
        return []

    def consume_keyword(self, keyword: bytes) -> list[str]:
        """Return the next header if it starts with `keyword`; otherwise leave the position unchanged."""
        position = self._stream.tell()
        is_present = self._stream.read(len(keyword) + 80).lstrip().upper().startswith(keyword)
        self._stream.seek(position)
        return self.read_header() if is_present else []

    def read_array(self, count: int, type_name: str) -> np.ndarray:
        dtype = np.dtype(_DTYPES.get(type_name.lower()) or type_name.lower().removeprefix("vtktype"))
        if self._is_binary:
            return np.frombuffer(self._stream.read(count * dtype.itemsize), dtype.newbyteorder(">"), count)
        words = self._stream.read().split(maxsplit=count)
        if len(words) < count:
            raise ValueError(f"an array has {len(words)} of its {count} values")
        self._stream.seek(-sum(map(len, words[count:])), io.SEEK_END)
        return np.array(words[:count], float).astype(dtype)

    def read_tuples(self, tuple_count: int, component_count: int, type_name: str) -> np.ndarray:
        """Return (tuple_count, component_count) values. Strings and bits are skipped, and have no components."""
        count = tuple_count * component_count
        if type_name.lower() in ("string", "utf8_string"):
            for _ in range(count):
                self._skip_string()
        elif type_name.lower() == "bit":
            self.read_array((count + 7) // 8 if self._is_binary else count, "unsigned_char")
        else:
            return self.read_array(count, type_name).reshape(tuple_count, component_count)
        return np.empty((tuple_count, 0))

    def skip_colors(self, count: int) -> None:
        self.read_array(count, "unsigned_char" if self._is_binary else "float")

    def _skip_string(self) -> None:
        if not self._is_binary:
            if not self._stream.readline():
                raise ValueError("a string array is incomplete")
            return
        # The two high bits of a binary string's length say how many bytes the length has.
        (first_byte,) = self._stream.read(1)
        length_bytes = bytes([first_byte & 0x3F]) + self._stream.read((8 >> (first_byte >> 6)) - 1)
        self._stream.seek(int.from_bytes(length_bytes, "big"), io.SEEK_CUR)


def is_polydata(path: Path) -> bool:
    with path.open("rb") as file:
        return _HEADER.match(file.read(4096)) is not None


def read_polydata(path: Path) -> Mesh:
    content = path.read_bytes()
    header = _HEADER.match(content)
    assert header is not None
    reader = _SectionReader(content, header.end(), header[1].upper() == b"BINARY")
    points, blocks = np.empty((0, 3)), list[CellBlock]()
    point_data, cell_data = dict[str, np.ndarray](), dict[str, np.ndarray]()
    fields, tuple_count = dict[str, np.ndarray](), 0  # arrays before POINT_DATA and CELL_DATA are discarded
    while words := reader.read_header():
        keyword, arguments = words[0].upper(), words[1:]
        if keyword == "POINTS":
            points = reader.read_tuples(int(arguments[0]), 3, arguments[1])
        elif keyword in _CELL_SECTIONS:
            offsets, connectivity = _read_cells(reader, int(arguments[0]), int(arguments[1]))
            if section := _CELL_SECTIONS[keyword]:
                blocks += build_polydata_blocks(section, offsets, connectivity)
        elif keyword in ("POINT_DATA", "CELL_DATA"):
            fields, tuple_count = point_data if keyword == "POINT_DATA" else cell_data, int(arguments[0])
        else:
            fields.update(_read_attribute(reader, keyword, arguments, tuple_count))
    return Mesh(points, blocks, point_data=point_data, cell_field_names=list(cell_data))


def _read_cells(reader: _SectionReader, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets and connectivity. `count` and `size` are the two numbers of the section's header."""
    if words := reader.consume_keyword(b"OFFSETS"):
        offsets = reader.read_array(count, words[1])
        return offsets, reader.read_array(size, reader.read_header()[1])
    # Before version 5.1, each cell is its point count followed by its point indices.
    values = reader.read_array(size, "int")
    starts, listed = [0], values.tolist()
    for _ in range(count):
        starts.append(starts[-1] + 1 + max(listed[starts[-1]], 0))
    return np.array(starts) - np.arange(count + 1), np.delete(values, starts[:-1])


def _read_attribute(
    reader: _SectionReader, keyword: str, arguments: list[str], tuple_count: int
) -> dict[str, np.ndarray]:
    """Return the arrays of one attribute section, by name."""
    if keyword == "FIELD":
        arrays = {}
        for _ in range(int(arguments[1])):
            if (words := reader.read_header()) != ["NULL_ARRAY"]:
                arrays[unquote(words[0])] = reader.read_tuples(int(words[2]), int(words[1]), words[3])
        return arrays
    if keyword in ("COLOR_SCALARS", "LOOKUP_TABLE"):
        reader.skip_colors(int(arguments[1]) * (tuple_count if keyword == "COLOR_SCALARS" else 4))
        return {}
    if keyword == "SCALARS":
        component_count, type_name = int(arguments[2]) if arguments[2:] else 1, arguments[1]
        reader.consume_keyword(b"LOOKUP_TABLE")
    elif keyword == "TEXTURE_COORDINATES":
        component_count, type_name = int(arguments[1]), arguments[2]
    elif keyword in _COMPONENT_COUNTS:
        component_count, type_name = _COMPONENT_COUNTS[keyword], arguments[1]
    else:
        raise ValueError(f"unknown section {keyword:.20}")
    prefix = "" if keyword in ("SCALARS", "VECTORS", "TENSORS", "TENSORS6") else "vtk:"
    return {prefix + unquote(arguments[0]): reader.read_tuples(tuple_count, component_count, type_name)}
