"""The small handwritten digits that scikit-learn bundles, by E. Alpaydin and C. Kaynak."""

import numpy as np

from fastnn.datasets import idx


def load_data() -> idx.Splits:
    """`(x_train, y_train), (x_test, y_test)`: 1,437 and 360 uint8 images of 8 by 8 pixels.

    Pixels run from 0 to 16. The split is stratified and always the same. Nothing is downloaded.
    """
    try:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split
    except ImportError as error:
        raise ImportError("the digits come with scikit-learn: pip install scikit-learn") from error

    digits = load_digits()
    images, labels = digits.images.astype(np.uint8), digits.target.astype(np.uint8)
    x_train, x_test, y_train, y_test = train_test_split(
        images, labels, test_size=0.2, stratify=labels, random_state=0
    )
    return (x_train, y_train), (x_test, y_test)
