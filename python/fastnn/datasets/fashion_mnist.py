"""Fashion-MNIST: ten kinds of clothing, by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando)."""

from __future__ import annotations

from os import PathLike

from fastnn.datasets import _published, idx

_SOURCE = _published.Published(
    title="Fashion-MNIST",
    subfolder="fashion-mnist",
    mirrors=(
        "https://storage.googleapis.com/tensorflow/tf-keras-datasets/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ),
    checksums=(
        "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
        "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
        "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
        "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    ),
)


def load_data(path: str | PathLike[str] | None = None) -> idx.Splits:
    """`(x_train, y_train), (x_test, y_test)`: 60,000 and 10,000 uint8 images of 28 by 28 pixels.

    `path` is a folder that holds the four IDX files, and is only read. Without it they come from
    `fashion-mnist` in `data_folder()`, and those that it lacks are downloaded.
    """
    return _published.load(_SOURCE, path)
