"""VTK XML PolyData (`.vtp`): ASCII, base64 or appended arrays, optionally compressed with zlib or LZMA.

meshio's `.vtu` decoder cannot be reused: it fails on the empty compressed arrays that PolyData files have.
"""

import base64
import lzma
import re
import zlib
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import ElementTree

from medexp.errors import UserError
from medexp.tasks.stress.formats.mesh import CellBlock, Mesh, build_polydata_blocks

_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "vtkZLibDataCompressor": zlib.decompress,
    "vtkLZMADataCompressor": lzma.decompress,
}


class _ArrayDecoder:
    """Parses the `content` of a VTK XML file into `root`, and decodes its DataArray elements."""

    def __init__(self, content: bytes) -> None:
        # Raw appended data is not valid XML, so it is cut off before parsing.
        appended = re.search(rb"<AppendedData([^>]*)>\s*_", content)
        self.root: Element = ElementTree.fromstring(
            content[: appended.start()] + b"</VTKFile>" if appended else content
        )
        self._appended = content[appended.end() : content.rindex(b"</AppendedData")] if appended else b""
        self._is_raw = appended is not None and b"raw" in appended[1]
        self._offsets = [int(offset) for element in self.root.iter() if (offset := element.get("offset"))]
        self._is_big_endian = self.root.get("byte_order") == "BigEndian"
        self._header_dtype = self._get_dtype(self.root.get("header_type", "UInt32"))
        self._compressor = self.root.get("compressor")
        if self._compressor and self._compressor not in _DECOMPRESSORS:
            raise UserError(f"its compressor {self._compressor} is not supported; save it with ZLib or no compression")

    def decode_array(self, element: Element) -> np.ndarray:
        """Return the values of a DataArray `element`, flattened."""
        dtype, encoding = self._get_dtype(element.attrib["type"]), element.get("format", "ascii")
        text = (element.text or "") + "".join(child.tail or "" for child in element)
        if encoding == "ascii":
            return np.array(text.split(), float).astype(dtype)
        if encoding == "binary":
            return np.frombuffer(self._extract_payload(_decode_base64(text.encode())), dtype)
        start = int(element.attrib["offset"])
        stored = self._appended[start : min((offset for offset in self._offsets if offset > start), default=None)]
        return np.frombuffer(self._extract_payload(stored if self._is_raw else _decode_base64(stored)), dtype)

    def _get_dtype(self, type_name: str) -> np.dtype:
        return np.dtype(type_name.lower()).newbyteorder(">" if self._is_big_endian else "<")

    def _extract_payload(self, stored: bytes) -> bytes:
        """The header is the byte count; or, if compressed, the block count, two sizes and each block's byte count."""
        item_size = self._header_dtype.itemsize
        count = int(np.frombuffer(stored, self._header_dtype, 1)[0])
        if not self._compressor:
            return stored[item_size : item_size + count]
        block_sizes = np.frombuffer(stored, self._header_dtype, 3 + count)[3:].tolist()
        bounds = np.cumsum([(3 + count) * item_size, *block_sizes]).tolist()
        return b"".join(_DECOMPRESSORS[self._compressor](stored[start:end]) for start, end in pairwise(bounds))


def _decode_base64(text: bytes) -> bytes:
    """An array's header may be encoded separately, which leaves padding in the middle of `text`."""
    return b"".join(base64.b64decode(part + b"==") for part in text.split(b"="))


def read_vtp(path: Path) -> Mesh:
    decoder = _ArrayDecoder(path.read_bytes())
    if not (pieces := decoder.root.findall("PolyData/Piece")):
        raise UserError("it has no PolyData piece; an unstructured grid needs the suffix .vtu")
    points, blocks, point_data = list[np.ndarray](), list[CellBlock](), list[dict[str, np.ndarray]]()
    for piece in pieces:
        if not (point_count := int(piece.attrib["NumberOfPoints"])):
            continue
        for section, tag in (("polygons", "Polys"), ("strips", "Strips")):
            if int(piece.get(f"NumberOf{tag}", 0)):
                arrays = {array.get("Name"): decoder.decode_array(array) for array in piece.findall(f"{tag}/DataArray")}
                connectivity = arrays["connectivity"].astype(np.int64) + sum(map(len, points))
                blocks += build_polydata_blocks(section, np.insert(arrays["offsets"], 0, 0), connectivity)
        points.append(decoder.decode_array(piece.findall("Points/DataArray")[0]).reshape(point_count, 3))
        point_data.append(_read_point_data(decoder, piece, point_count))
    return Mesh(
        np.concatenate(points),
        blocks,
        point_data={name: np.concatenate([fields[name] for fields in point_data]) for name in point_data[0]},
        cell_field_names=[array.get("Name", "") for array in pieces[0].findall("CellData/DataArray")],
    )


def _read_point_data(decoder: _ArrayDecoder, piece: Element, point_count: int) -> dict[str, np.ndarray]:
    """Return the numeric fields of `piece`, except those that it declares as normals, ids or texture coordinates."""
    fields = {}
    for section in piece.findall("PointData"):
        excluded_names = {section.get(role) for role in ("Normals", "TCoords", "GlobalIds", "PedigreeIds")}
        for array in section.findall("DataArray"):
            if (name := array.get("Name", "")) not in excluded_names and array.get("type") not in ("String", "Bit"):
                component_count = int(array.get("NumberOfComponents") or 1)
                fields[name] = decoder.decode_array(array).reshape(point_count, component_count)
    return fields
