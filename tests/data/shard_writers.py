"""Small shards whose pictures show their own numbers."""

import io
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from etude.data.config import DataConfig
from etude.data.order import order_of
from etude.data.split import open_corpus
from etude.data.windows import images_of


def picture(number, size=(8, 8), kind="PNG"):
    pixels = np.full((*size, 3), (number % 256, number // 256, 7), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def number_of(image):
    return int(image[0, 0, 0]) + 256 * int(image[0, 0, 1])


def write_tar(path, members, mode="w", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode, **options) as tar:
        for name, raw in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(raw)
            tar.addfile(info, io.BytesIO(raw))
    return path


def write_shard(path, numbers, mode="w"):
    members = {}
    for number in numbers:
        members |= {f"{number}.png": picture(number), f"{number}.cls": b"%d" % number}
    return write_tar(path, members, mode)


def write_parquet(path, numbers, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    photos = [{"bytes": picture(number), "path": None} for number in numbers]
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    table = pa.table({"photo": pa.array(photos, kind), "label": list(numbers)})
    pq.write_table(table, path, **options)
    return path


def numbers_in(dataset):
    camera = dataset.cameras[0]
    return [number_of(image) for episode in dataset for image in episode[camera][:]]


def one_epoch(source, **settings):
    """The numbers of the pictures that training would see, in its order."""
    pictures = images_of(open_corpus(DataConfig(data=(str(source),), **settings)), 8)
    order = order_of(pictures, 0)
    pictures.prepare()
    return [number_of(pictures[order.indices(at, 1)[0]]["image"]) for at in range(len(pictures))]
