"""Image parquet, with the elevations of G-Objaverse's cameras where it has those."""

from etude.data.episode import Dataset
from etude.data.formats.image_parquet import reader
from etude.data.read_config import ReadConfig

detect = reader.detect


def read(source: str, options: ReadConfig) -> Dataset:
    return reader.read(source, options, posed=True)
