"""Decoding, preprocessing, labelled collections and splits. Stands on NumPy and Pillow alone."""

from weebill.images.boxes import Box
from weebill.images.collection import UNKNOWN, Collection, Example, Split
from weebill.images.files import find_images, natural_key
from weebill.images.parallel import parallel_map, usable_cores
from weebill.images.picture import ImageInput, Pixels
from weebill.images.pixel_limit import MAX_PIXELS
from weebill.images.preprocess import Preprocess
from weebill.images.scanning import Scanned, scan
from weebill.images.sources import Source, read_collection
from weebill.images.splits import folds, group_numbers

__all__ = [
    "MAX_PIXELS",
    "UNKNOWN",
    "Box",
    "Collection",
    "Example",
    "ImageInput",
    "Pixels",
    "Preprocess",
    "Scanned",
    "Source",
    "Split",
    "find_images",
    "folds",
    "group_numbers",
    "natural_key",
    "parallel_map",
    "read_collection",
    "scan",
    "usable_cores",
]
