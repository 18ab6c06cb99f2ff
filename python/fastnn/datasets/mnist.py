"""MNIST: handwritten digits, by Yann LeCun, Corinna Cortes and Christopher Burges."""

from __future__ import annotations

from os import PathLike

from fastnn.datasets import _published, idx

_SOURCE = _published.Published(
    title="MNIST",
    subfolder="mnist",
    mirrors=(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
    ),
    checksums=(
        "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
        "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
        "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
        "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
    ),
)


def load_data(path: str | PathLike[str] | None = None) -> idx.Splits:
    """`(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 uint8 images of 28 by 28 pixels.

    `path` is a folder that holds the four IDX files, and is only read. Without it they come from
    `mnist` in `data_folder()`, and those that it lacks are downloaded.
    """
    return _published.load(_SOURCE, path)
