"""Which mask belongs to which image: from `masks.csv`, or from an nnU-Net folder."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from medexp.data.identifiers import Ambiguities
from medexp.data.images import is_image, stem
from medexp.data.manifests import (
    Extras,
    class_name,
    find_manifest,
    how_to_start,
    read_subjects,
    read_text,
    reject_subject_column,
)
from medexp.data.matching import ImageFinder
from medexp.data.side_tables import read_joined_manifest
from medexp.data.subject_names import group_names
from medexp.errors import UserError, collect
from medexp.tasks.segmentation.config import MasksDataset

_CHANNEL = re.compile(r"(.*?)(?:_(\d{4}))?")


@dataclass(frozen=True)
class Entry:
    where: str
    file: str
    """The image's path from its folder."""
    image: Path
    mask: Path
    extras: Extras

    @property
    def name(self) -> str:
        return self.file if self.extras.frame is None else f"{self.file}#{self.extras.frame}"


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)
    """Of the mask values, where the data set has them."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_pairs(root: Path, config: MasksDataset) -> Listing:
    inside = {path.name.casefold(): path for path in root.iterdir()}
    if path := find_manifest(root, "masks"):
        return _from_manifest(path, root, config)
    if "imagestr" in inside and "labelstr" in inside:
        return _from_nnunet(inside, root, config)
    raise UserError(f"{root} has no labels: no masks.csv, and not nnU-Net's imagesTr and labelsTr.{how_to_start(root)}")


def _from_manifest(path: Path, root: Path, config: MasksDataset) -> Listing:
    manifest = read_joined_manifest(path, ["image", "mask"], config.subject_column)
    listing = Listing(problems=manifest.problems, notes=manifest.unused("image", "mask", *vars(Extras())))
    images, masks = ImageFinder(config.images or root), ImageFinder(root)
    seen: dict[tuple[Path, int | None], str] = {}
    for row in manifest.rows:
        with collect(listing.problems, row.where):
            image, mask = images.by_path(row.required("image")), masks.by_path(row.required("mask"))
            extras = row.extras()
            name = images.name_of(image)
            if image == mask:
                raise UserError(f"{name} is both the image and the mask")
            if (first := seen.setdefault((image, extras.frame), row.where)) != row.where:
                raise UserError(f"{name} already has a mask in {first}; one mask holds all classes")
            if (first := seen.setdefault((mask, extras.frame), row.where)) != row.where:
                listing.notes.append(f"{masks.name_of(mask)} is the mask of more than one image, as in {first}.")
            listing.entries.append(Entry(f"{row.where} ({name})", name, image, mask, extras))
    listing.notes = list(dict.fromkeys(listing.notes))[:5]
    return listing


def _from_nnunet(inside: dict[str, Path], root: Path, config: MasksDataset) -> Listing:
    """Either version's layout. `imagesTs` is the test set, if `labelsTs` is there too."""
    listing = Listing(names=_label_names(inside["dataset.json"], config) if "dataset.json" in inside else {})
    listed, cases = None, []
    if side_table := find_manifest(root, "subjects"):
        listed = read_subjects(side_table, listing.problems, config.subject_column)
    else:
        reject_subject_column(config.subject_column, root)
    for part in ("tr", "ts"):
        if f"images{part}" not in inside or f"labels{part}" not in inside:
            continue
        masks = {stem(path.name): path for path in _images_in(inside[f"labels{part}"])}
        channels: dict[str, dict[int, Path]] = defaultdict(dict)
        for path in _images_in(inside[f"images{part}"]):
            case, channel = (stem(path.name), 0) if stem(path.name) in masks else case_and_channel(path.name)
            channels[case][channel] = path
        most = max(map(len, channels.values()), default=0)
        if config.channel and not any(config.channel in found for found in channels.values()):
            raise UserError(
                f"No file ends in _{config.channel:04}. Each channel needs its own file, not a fourth axis."
            )
        if config.channel is None and most > 1:
            raise UserError(f"The cases have {most} channels, and one is read. Choose it, as in dataset.channel=0.")
        for case in sorted(masks.keys() | channels.keys()):
            with collect(listing.problems, f"case {case}"):
                image = channels[case].get(config.channel or 0)
                if image is None or case not in masks:
                    raise UserError(f"it has no {'mask' if image else f'image of channel {config.channel or 0}'}")
                extras = Extras() if listed is None else listed.get(case) or listed.get(stem(image.name))
                if extras is None:
                    raise UserError("it is not in subjects.csv")
                extras = replace(extras, split="test" if part == "ts" else extras.split)
                name = image.relative_to(root).as_posix()
                listing.entries.append(Entry(name, name, image, masks[case], extras))
                cases.append(case)
    if not any(entry.extras.subject for entry in listing.entries):
        _infer_subjects(listing, cases, config)
    return listing


def _infer_subjects(listing: Listing, cases: list[str], config: MasksDataset) -> None:
    """Set the subject of each entry from its nnU-Net name in `cases`, unless `dataset.subject_column=none`."""
    named = group_names(frozenset(cases if config.subject_column is None else ()))
    for index, (entry, case) in enumerate(zip(listing.entries, cases, strict=True)):
        ambiguities = replace(entry.extras.ambiguities or Ambiguities(), name_prefix=named.candidates.get(case))
        extras = replace(entry.extras, subject=named.subjects.get(case, case), ambiguities=ambiguities)
        listing.entries[index] = replace(entry, extras=extras)
    if named.subjects:
        subject_count = len({entry.extras.subject for entry in listing.entries})
        listing.notes.append(
            f"By their names, the {len(cases)} nnU-Net cases are of {subject_count} subjects. "
            "If that is wrong, add a subjects.csv."
        )
    else:
        listing.notes.append("Each nnU-Net case is taken as another person. If some are not, add a subjects.csv.")


def _images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if is_image(path))


def case_and_channel(name: str) -> tuple[str, int]:
    """From the name of one of nnU-Net's image files."""
    match = _CHANNEL.fullmatch(stem(name))
    assert match is not None
    return match[1], int(match[2] or 0)


def _label_names(path: Path, config: MasksDataset) -> dict[int, str]:
    """Version 2 maps names to values, and version 1 values to names."""
    try:
        labels = json.loads(read_text(path))["labels"]
        if "ignore" in labels:
            raise UserError(f"{path} has an ignore label. Partly labelled images cannot be trained on or scored.")
        if any(isinstance(value, list) for value in labels.values()):
            if config.classes is None:
                raise UserError(f"{path} has regions, but a pixel has one class. Give dataset.classes={{NAME:[1,2]}}.")
            return {}
        in_order = all(key.isdecimal() and isinstance(name, str) for key, name in labels.items())
        pairs = labels.items() if in_order else zip(labels.values(), labels, strict=True)
        return {int(value): class_name(name) for value, name in pairs}
    except (ValueError, OverflowError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f'{path} needs "labels", as in {{"background": 0, "liver": 1}}: {error}') from None
