"""What the fields of a sample decode to, as their suffixes tell."""

import gzip
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from etude.data.files.images import IMAGE_SUFFIXES, decode_image, image_size, is_image
from etude.data.files.metadata import decode_json
from etude.data.files.npy import decode_array
from etude.data.files.paths import decoding
from etude.data.limits import MAX_METADATA_BYTES
from etude.data.shards import Codec, Shard, first_value, image_codec
from etude.errors import BadSampleError
from etude.storage.text import decode_text

PICKLES = {".pyd", ".pkl", ".pickle", ".pth", ".pt"}


def suffix_of(field: str) -> str:
    return "." + field.removesuffix(".gz").rpartition(".")[2]


def codec_of(shards: Sequence[Shard], key: str, field: str) -> Codec:
    suffix, zipped = suffix_of(field), field.endswith(".gz")
    if suffix in IMAGE_SUFFIXES and zipped:
        shape = (*first_value(shards, key, _Unzipped(image_size)), 3)
        return Codec(_Unzipped(decode_image), shape, np.uint8)
    if suffix in IMAGE_SUFFIXES or (
        suffix not in _DECODERS and is_image(first_value(shards, key, _bytes)[:12])
    ):
        return image_codec(shards, key)
    decode = _DECODERS.get(suffix, _bytes)
    decode = _Unzipped(decode) if zipped else decode
    if suffix != ".npy":
        return Codec(decode, (), np.int64 if suffix == ".cls" else object)
    value = first_value(shards, key, decode)
    return Codec(decode, value.shape, value.dtype)


@dataclass(frozen=True)
class _Unzipped:
    decode: Callable[[bytes, str], Any]

    def __call__(self, raw: bytes, name: str) -> Any:
        with decoding(name):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_METADATA_BYTES + 1)
        if len(raw) > MAX_METADATA_BYTES:
            limit = f"{MAX_METADATA_BYTES >> 20} MiB"
            raise BadSampleError(f"{name} unpacks past the limit of {limit}. Replace it.")
        return self.decode(raw, name)


def _bytes(raw: bytes, name: str) -> bytes:
    return raw


def text(raw: bytes, name: str) -> str:
    return decode_text(raw, name, BadSampleError)


def _integer(raw: bytes, name: str) -> np.int64:
    try:
        return np.int64(decode_text(raw))
    except (ValueError, OverflowError):
        raise BadSampleError(f"{name} holds {raw!r:.40}, not a class number. Mend it.") from None


_DECODERS: dict[str, Callable[[bytes, str], Any]] = {
    ".cls": _integer,
    ".json": decode_json,
    ".npy": decode_array,
    ".text": text,
    ".txt": text,
}
