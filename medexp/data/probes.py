"""What is known of an image once it has been decoded, remembered until its file changes."""

import hashlib
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from medexp.console import map_with_bar
from medexp.data.images import open_scan, read_frame, refuse_blank
from medexp.data.scan import Geometry, Pixels, Scan
from medexp.data.signatures import compute_signature
from medexp.data.stamps import remembered, stamps
from medexp.errors import UserError, caught

_SKETCH_PX, _SKETCH_FROM_PX, _LEAST_LIKENESS = 20, 400, 0.75


class Frame(NamedTuple):
    path: Path
    index_in_file: int | None


class Probe(NamedTuple):
    digest: str
    geometry: Geometry
    patient: str | None
    modality: str | None
    signature: str
    sketch: str
    """The brightness ranks of a tiny version, in hexadecimal. Empty unless it was requested."""

    def resembles(self, other: "Probe") -> bool:
        """Whether both have their edges in the same places, whatever their size, window or polarity."""
        sketches = (np.frombuffer(bytes.fromhex(p.sketch), np.uint8).reshape(_SKETCH_PX, -1) for p in (self, other))
        a, b = (np.concatenate([np.diff(s.astype(float), axis=axis).ravel() for axis in (0, 1)]) for s in sketches)
        return bool(abs(a @ b) >= _LEAST_LIKENESS * np.linalg.norm(a) * np.linalg.norm(b))


Probes = dict[Frame, Probe | UserError]


def probe_all(frames: Sequence[Frame], root: Path, cache_dir: Path, with_sketch: bool = False) -> Probes:
    """Decode every frame that has not been seen as it is now. A frame that fails gives its error.

    `Probe.resembles` requires `with_sketch`.
    """
    keys = {frame: [stamps(frame.path), frame.index_in_file] for frame in frames}
    return remembered(cache_dir, [str(root), with_sketch], Probe, keys, partial(_probe_frames, with_sketch))


def _probe_frames(with_sketch: bool, frames: list[Frame]) -> Probes:
    by_file = [list(group) for _, group in groupby(sorted(frames, key=lambda f: f.path), key=lambda f: f.path)]
    return {
        frame: p
        for probes in map_with_bar("Reading images", partial(_probe_file, with_sketch), by_file)
        for frame, p in probes.items()
    }


def _probe_file(with_sketch: bool, frames: list[Frame]) -> Probes:
    if isinstance(scan := caught(open_scan, frames[0].path), UserError):
        return dict.fromkeys(frames, scan)
    return {frame: caught(partial(_probe, scan, with_sketch), frame.index_in_file) for frame in frames}


def _probe(scan: Scan, with_sketch: bool, index: int | None) -> Probe:
    refuse_blank(pixels := read_frame(scan, index))
    return Probe(
        array_digest(pixels),
        scan.geometry,
        scan.patient,
        scan.modality,
        compute_signature(pixels),
        _sketch(pixels) if with_sketch else "",
    )


def array_digest(array: np.ndarray) -> str:
    content = hashlib.sha256(str(array.shape).encode())
    content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()[:16]


def _sketch(pixels: Pixels) -> str:
    step = max(1, min(pixels.shape) // _SKETCH_FROM_PX)
    small = np.asarray(
        Image.fromarray(pixels[::step, ::step]).resize((_SKETCH_PX, _SKETCH_PX), Image.Resampling.BOX)
    ).ravel()
    ranks = sum(np.searchsorted(np.sort(small), small, side) for side in ("left", "right"))  # ties share a rank
    return np.asarray(ranks * 127 // small.size).astype(np.uint8).tobytes().hex()
