"""The examples of docs/methods.md."""

import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import kernel_approximation
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.svm import SVC
from sklearn.utils import get_tags

from tests import synthetic
from weebill import methods

MANUAL = (Path(__file__).parents[2] / "docs/methods.md").read_text(encoding="utf-8")
CATALOGUE = MANUAL[MANUAL.index("## The methods") : MANUAL.index("## Behaviour")]
ROWS = [line.split("|")[1:] for line in CATALOGUE.splitlines() if line.startswith("| ")]
EXAMPLES = [example for row in ROWS for example in re.findall(r"`([A-Z]\w+\(.*?\))`", row[2])]
NAMES = {
    **vars(kernel_approximation),
    **{kind.__name__: kind for kind in (KMeans, GaussianMixture, SVC)},
    **{name: getattr(methods, name) for name in methods.__all__},
    "np": np,
}


def test_the_first_example_runs(tmp_path, monkeypatch):
    synthetic.write_folder(tmp_path / "photos", synthetic.LABELS[:2], count=5)
    monkeypatch.chdir(tmp_path)
    [block] = re.findall("```python\n(.*?)```", MANUAL, re.S)
    names = {}
    exec(block, names)
    assert names["scores"].mean() > 0.5


def test_every_method_has_a_paper_and_an_example():
    shown = set(re.findall(r"\w+", " ".join(EXAMPLES)))
    assert set(methods.__all__) - shown == {"GroupedFolds", "related_groups"}
    assert all(row[1].strip() for row in ROWS)


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_of_the_tables_fits(example, digits, textures):
    method, images = eval(example, NAMES), textures[0][:2]
    if hasattr(method, "describe"):
        assert all(len(patches.descriptors) for patches in method.describe(images))
        return
    X, y = (
        (digits[0][:200, 18:22] + np.random.default_rng(0).random((200, 4)), digits[1][:200] % 2)
        if get_tags(method).input_tags.two_d_array
        else (images, [0, 1])
    )
    method.fit(X, y)
    if not isinstance(method, methods.PretrainedFeatures):  # which would download its weights
        assert len((getattr(method, "transform", None) or method.predict)(X)) == len(X)
