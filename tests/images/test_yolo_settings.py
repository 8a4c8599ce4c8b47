import json

import pytest
import yaml

from weebill.errors import DataError
from weebill.images import read_collection

NAMES = [
    "cat",
    "007",
    "stop sign",
    "it's",
    "a, b",
    "苹果",
    "no: way",
    "#1",
    '"x"',
    "[y]",
    "z " * 60,
]
PETS = "names: [cat, dog]\n"


@pytest.fixture
def dataset(lay_out):
    """Each image has a box of each of the first `classes`."""

    def write(settings, images=("images/1",), classes=2, name="data.yaml", root="data"):
        boxes = "".join(f"{number} .5 .5 .5 .5\n" for number in range(classes))
        labels = [(f"{image.replace('images', 'labels')}.txt", boxes) for image in images]
        photos = [f"{image}.jpg" for image in images]
        return lay_out(*photos, *labels, (name, settings), root=root) / name

    return write


def splits(path):
    return {example.name.split(".jpg")[0][-1]: example.split for example in read_collection(path)}


@pytest.mark.parametrize("flow", [False, None, True, "JSON"])
@pytest.mark.parametrize("as_mapping", [False, True])
@pytest.mark.parametrize("allow_unicode", [False, True])
def test_names_as_programs_write_them(dataset, flow, as_mapping, allow_unicode):
    settings = {"names": dict(enumerate(NAMES)) if as_mapping else NAMES, "nc": 11, "x": ["y"]}
    if flow == "JSON":
        text = json.dumps(settings, ensure_ascii=not allow_unicode)
    else:
        text = yaml.safe_dump(settings, default_flow_style=flow, allow_unicode=allow_unicode)
    path = dataset(text, classes=len(NAMES))
    assert read_collection(path).labels == read_collection(path.parent).labels == NAMES


@pytest.mark.parametrize(
    "text",
    [
        "names:  # all\n  0: a  # first\n\n# b next\n  1: b\nnc: 2",
        "names: [a,  # first\n  b]  # two\n# end\nnc: 2",
        "\ufeff---\r\nnames:\r\n- 'a'\r\n- \"b\"\r\n...\r\n",
        "names: {'1': b, '0': a}",
        "names: &all\n  - &first a\n  - b\nfavourite: *first",
        "classes: &all [a, b]\nnames: *all",
        "common: &common\n  names: [a, b]\n<<: *common",
        "names:\n  0: a\n  1: >-\n    b\nkpt_names:\n  0: [nose]\ndownload: |\n  names: [c, d]\n",
    ],
)
def test_names_as_people_write_them(dataset, text):
    assert read_collection(dataset(text).parent).labels == ["a", "b"]


def test_names_stay_as_they_are_spelled(dataset):
    names = ["007", "no", "1.10", "null", "12:30"]
    assert read_collection(dataset(f"names: [{', '.join(names)}]", classes=5)).labels == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nc: 2\nnames: [a, b", "line 2: can't be read as YAML"),
        ("names: !!python/tuple [a, b]", "can't be read as YAML"),
        ("names: coco.names", "no list of names"),
        ("names:\n  0:a\n  1:b", "no list of names"),
        ("names: {a: 0, b: 1}", "no list of names"),
        ("names:\n- 0: a\n- 1: b", "no list of names"),
        ("epochs: 3", "has no `names`"),
        (PETS + "train: {a: b}", "`train` is no path"),
        (PETS + "train: gone", "its `train`, gone, doesn't exist"),
    ],
)
def test_what_cannot_be_understood_is_refused(dataset, text, cause):
    with pytest.raises(DataError, match=rf"data\.yaml.*{cause}"):
        read_collection(dataset(text))


def test_the_given_file_counts_and_not_its_neighbour(dataset):
    dataset(PETS + "kpt_shape: [1, 2]")
    german = dataset("names: [Katze, Hund]", name="german.yml")
    assert read_collection(german).labels == ["Katze", "Hund"]
    assert read_collection(german.parent).labels == ["cat", "dog"]


def test_it_says_which_images_are_of_which_split(dataset, lay_out):
    images = ["images/north/1", "images/south/2", "images/train/3", "images/unlisted/4"]
    lay_out(("held.txt", "./images/train/3.jpg\n\n"))
    text = PETS + "train: [images/north, images/south]\nval: held.txt\ntest:  # optional"
    assert splits(dataset(text, images)) == {"1": "train", "2": "train", "3": "val"}
    text = PETS + "test: images/north\nval: images/south\ntrain: images/south"
    assert splits(path := dataset(text, images)) == {"1": "test", "2": "train"}
    assert "2.jpg: skipped: a second listing" in read_collection(path).problems[0]


@pytest.mark.parametrize(
    ("start", "prefix"),
    [("", "../"), ("", "/content/pets-1/"), ("", "C:\\pets\\"), ("path: ../datasets/pets\n", "")],
)
def test_paths_from_roboflow_and_from_other_machines(dataset, start, prefix):
    places = f"train: {prefix}train/images\nval: {prefix}valid/images\ntest: {prefix}test/images"
    path = dataset(PETS + start + places, ["train/images/1", "valid/images/2"])
    assert splits(path) == {"1": "train", "2": "val"}
    [problem] = read_collection(path).problems
    assert "its `test`" in problem


def test_images_may_lie_elsewhere(dataset, lay_out):
    dataset("names: [other, names]", ["images/a/1"], root="datasets/pets")
    text = PETS + "path: ../datasets/pets\ntest: images/a"
    collection = read_collection(lay_out(("pets.yaml", text), root="settings") / "pets.yaml")
    assert (collection.labels, collection[0].split) == (["cat", "dog"], "test")
    assert collection.images[0].shape == (16, 24, 3)
