"""Compare Mish, Swish and ReLU in a small convolutional network on handwritten digits, and write a report.

python examples/compare_cnn.py [report.html]    (needs the cli and torch extras)
"""

import sys

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nonlin


def main(report="digits-cnn.html", **options):
    digits = load_digits(as_frame=True)
    images = digits.images[:, None] / 16  # 1,797 images of one channel and 8 by 8 pixels.
    train, test, train_labels, test_labels = train_test_split(
        images, digits.target.rename("digit"), test_size=0.4, stratify=digits.target, random_state=0
    )
    result = nonlin.compare(
        train,
        train_labels,
        ["mish", "swish:learn=beta", "relu"],
        network="cnn",
        test=(test, test_labels),
        **{"seeds": 5, "steps": 500} | options,
    )
    print(result)
    result.save_report(report)

    model = result.fit_best()  # A torch.nn.Module.
    print(f"Trained on all the images, it reads {model.score(test, test_labels):.1%} of the test set.")
    return result


if __name__ == "__main__":
    main(*sys.argv[1:2])
