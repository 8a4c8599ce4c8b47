import io
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest
from PIL import ExifTags, Image

import weebill
from tests.edge.clients import NEW, classes, enrol, jpeg
from tests.edge.crashes import crash_while_enrolling
from tests.edge.servers import Server
from tests.synthetic import LABELS, draw


def saved(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def test_an_upload_gets_the_local_answer_and_its_nearest_examples(server, client):
    photo = saved(draw(LABELS[2], 100, (300, 120)), "PNG")
    answer = client.post("/predict?nearest=3", content=photo).json()
    with weebill.load(server.model) as recognizer:
        expected = recognizer.predict(photo)
    assert (answer["label"], answer["tier"]) == (expected.label, expected.tier)
    assert answer["confidence"] == pytest.approx(expected.confidence, abs=0.01)
    assert [example["label"] for example in answer["nearest"]] == 3 * [LABELS[2]]
    stored = client.get(f"/gallery/images/{answer['nearest'][0]['id']}").content
    assert Image.open(io.BytesIO(stored)).size == (96, 72)


def test_a_large_sideways_photo_is_read_upright_and_at_a_reduced_scale(server, client):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright = draw(LABELS[2], 100).resize((4000, 3000))
    sideways = saved(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    expected = client.post("/predict?nearest=1", content=saved(upright.reduce(8))).json()
    before = psutil.Process(server.process.pid).memory_info().rss
    answer = client.post("/predict?nearest=1", content=sideways).json()
    assert answer["label"] == expected["label"] == LABELS[2]
    similarities = (found["nearest"][0]["similarity"] for found in (answer, expected))
    assert next(similarities) == pytest.approx(next(similarities), abs=0.02)
    assert psutil.Process(server.process.pid).memory_info().rss - before < 20e6


@pytest.mark.parametrize(
    "label", ['a/b "c" & 梨?', "<script>x</script>", "=1+1", "007", "..", "%41"]
)
def test_enrol_list_and_forget(server, client, label):
    with weebill.load(server.model) as recognizer:
        code = recognizer.encode(jpeg(NEW, 100))
    before = client.post("/match", content=code).json()
    ids = enrol(client, label)
    assert enrol(client, label, [0]) == ids[:1]
    after = client.post("/match", content=code).json()
    assert after["top"][0]["label"] == label
    assert after["revision"] > before["revision"]
    assert client.get("/status").json()["since_fit"] == {
        "examples": 4,
        "classes": 1,
        "share": 4 / 76,
    }
    counts = {"label": label, "fitted": 0, "enrolled": 4, "unlearned": 4}
    assert counts in client.get("/gallery").json()

    assert client.delete("/gallery", params={"name": ids[0]}).json()["removed"] == 1
    assert [row["id"] for row in client.get("/gallery", params={"label": label}).json()] == ids[1:]
    assert client.get(f"/gallery/images/{ids[0]}").status_code == 404
    assert client.delete("/gallery", params={"name": label}).json()["removed"] == 3
    assert client.post("/match", content=code).json()["top"] == before["top"]


@pytest.mark.parametrize(
    ("method", "address", "body", "cause"),
    [
        ("POST", "/predict", b"no image", "image"),
        ("POST", "/predict?top=0", b"", "1 to 127"),
        ("POST", "/predict?class=plum", jpeg(NEW, 0), "plum"),
        ("POST", "/gallery", jpeg(NEW, 0), "label is missing"),
        ("POST", "/gallery?label=a%0Ab", jpeg(NEW, 0), "one line"),
        ("POST", "/gallery?label=%FF", jpeg(NEW, 0), "UTF-8"),
        ("POST", "/gallery?label=a&source=cut.jpg", jpeg(NEW, 0)[:700], "cut.jpg"),
        ("DELETE", "/gallery?name=plum", b"", "plum"),
        ("POST", "/gallery/merge", 99 * b"no gallery", "the uploaded file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_with_the_cause(client, method, address, body, cause):
    response = client.request(method, address, content=body)
    assert response.status_code == 422
    assert cause in response.json()["error"]
    assert classes(client) == sorted(LABELS)


def test_a_merge_brings_new_products_and_keeps_the_shops_own(client, model):
    weebill.enroll(model, "from-office", [jpeg("gold-left", seed) for seed in range(3)])
    enrol(client, "own")
    office = model.with_suffix(".gallery").read_bytes()
    assert client.post("/gallery/merge", content=office).json()["changed"] == 3
    assert client.post("/gallery/merge", content=office).json()["changed"] == 0
    for drawn, label in ("gold-left", "from-office"), (NEW, "own"):
        assert client.post("/predict", content=jpeg(drawn, 1)).json()["top"][0]["label"] == label
        client.delete("/gallery", params={"name": label}).raise_for_status()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE codes SET code = x'00'",
        "UPDATE examples SET label = 'a' || char(10)",
        "UPDATE examples SET time = 9e999",
        "UPDATE images SET box = '[1'",
    ],
)
def test_a_damaged_gallery_is_refused_whole(client, shared_model, tmp_path, damage):
    path = tmp_path / "damaged.gallery"
    shutil.copy(shared_model.with_suffix(".gallery"), path)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE examples SET id = 'other' || id")
        database.execute(damage)
    before = client.get("/gallery").json()
    assert "damaged" in client.post("/gallery/merge", content=path.read_bytes()).json()["error"]
    assert client.get("/gallery").json() == before


def test_matching_and_recognition_go_on_while_an_enrolment_waits(server, client, code):
    gallery = sqlite3.connect(
        server.model.with_suffix(".gallery"), timeout=60, isolation_level=None
    )
    with closing(gallery), ThreadPoolExecutor() as pool, server.client() as other:
        gallery.execute("BEGIN EXCLUSIVE")
        waiting = pool.submit(enrol, other, "patient", [0])
        for _ in range(30):
            assert client.post("/match", content=code).json()["label"] == LABELS[0]
            assert client.post("/predict", content=jpeg(LABELS[1], 0)).json()["label"] == LABELS[1]
        assert not waiting.done()
        gallery.execute("COMMIT")
        assert (
            client.delete("/gallery", params={"name": waiting.result()[0]}).json()["removed"] == 1
        )


def test_no_acknowledged_enrolment_is_lost_to_kill_9(model):
    acknowledged, lost = crash_while_enrolling(model, [jpeg(NEW, 0)], rounds=4)
    assert len(acknowledged) >= 4
    assert not lost


def test_an_image_too_large_for_the_memory_left_is_refused(model, tmp_path):
    scarce = "from weebill.device.memory import FreeMemory as F; F.__call__ = lambda _: 30_000_000"
    (tmp_path / "sitecustomize.py").write_text(scarce)
    photo = Image.new("RGB", (4000, 3000))
    with Server(model, environment={"PYTHONPATH": str(tmp_path)}) as server, server.client() as web:
        for route in "/predict", "/gallery?label=a":
            assert web.post(route, content=saved(photo)).status_code == 200
            refusal = web.post(route, content=saved(photo, "PNG", compress_level=1))
            assert "4000 x 3000 PNG needs" in refusal.json()["error"]
