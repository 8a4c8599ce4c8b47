import os
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import weebill
from tests import synthetic
from tests.device.helpers import MB, Gauge, in_new_process, with_table
from tests.synthetic import LABELS, draw
from weebill.errors import DataError, ImageError
from weebill.model.sessions import Stage

FRAMES, TRUTHS = synthetic.arrays(count=7, first_seed=100)


@pytest.fixture
def device(shared_model):
    with weebill.load(shared_model) as recognizer:
        yield recognizer


def assert_alike(answers, expected):
    assert [(a.label, a.tier, a.sure) for a in answers] == [
        (a.label, a.tier, a.sure) for a in expected
    ]
    for answer, other in zip(answers, expected, strict=True):
        assert dict(answer.top) == pytest.approx(dict(other.top), abs=1e-3)


def test_a_photo_stored_sideways_gets_the_upright_answer(tmp_path):
    labels = ("red-left", "red-right", "red-triangle")
    data = synthetic.arrays(labels, count=12, size=(80, 80))
    path = weebill.fit(data, recipe="pixels").save(tmp_path / "arrows.weebill")
    exif = Image.Exif()
    exif[274] = 6
    stored = draw("red-triangle", 100, (80, 80)).transpose(Image.Transpose.ROTATE_90)
    stored.save(photo := tmp_path / "sideways.jpg", exif=exif, quality=95)
    with weebill.load(path) as device, Image.open(photo) as opened:
        assert device.predict(np.asarray(stored)).top[0].label == "red-left"
        forms = [photo, str(photo), photo.read_bytes(), opened]
        answers = [*map(device.predict, forms), *device.predict_many(iter(forms))]
        answers += [
            device.match(device.encode(photo)),
            *device.predict_boxes(photo, [[0, 0, 80, 80]]),
        ]
        assert {answer.top[0].label for answer in answers} == {"red-triangle"}


def test_bgr_applies_to_arrays_alone(device, shared_model):
    boxes, flipped = [[5, 5, 90, 70], [0, 0, 50, 50]], cv2.cvtColor(FRAMES[0], cv2.COLOR_RGB2BGR)
    with weebill.load(shared_model, bgr=True) as camera:
        with_alpha = cv2.cvtColor(FRAMES[0], cv2.COLOR_RGB2BGRA)
        for same in (flipped, with_alpha, Image.fromarray(FRAMES[0])):
            assert camera.predict(same) == device.predict(FRAMES[0])
            assert camera.encode(same) == device.encode(FRAMES[0])
            assert camera.predict_boxes(same, boxes) == device.predict_boxes(FRAMES[0], boxes)
            assert list(camera.predict_many(iter([same]))) == [device.predict(FRAMES[0])]
        assert camera.encode(FRAMES[0]) != device.encode(FRAMES[0])


def test_the_manuals_camera_loop_runs(shared_nested_model, tmp_path, capsys):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 30, (96, 72))
    for frame in FRAMES:
        video.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
    video.release()
    manual = (Path(__file__).parents[2] / "docs/device.md").read_text()
    [loop] = [block for block in re.findall("```python\n(.*?)```", manual, re.S) if "cv2" in block]
    loop = loop.replace('"shop.weebill"', repr(str(shared_nested_model)))
    loop = re.sub(r'max_latency="\w+"', 'max_latency="9s"', loop)
    exec(loop.replace("VideoCapture(0)", f"VideoCapture({str(tmp_path / 'a.avi')!r})"), {})
    labels = [line.split()[0] for line in capsys.readouterr().out.splitlines()]
    assert all(label in (truth, "None") for label, truth in zip(labels, TRUTHS, strict=True))
    assert set(LABELS) <= set(labels)


def test_small_images_run_as_batches_and_a_bad_one_keeps_its_place(device, monkeypatch):
    expected, sizes, run = [device.predict(frame) for frame in FRAMES], [], Stage.run
    monkeypatch.setattr(Stage, "run", lambda self, x: sizes.append(len(x[0])) or run(self, x))
    for given in (list, iter):
        sizes.clear()
        results = list(device.predict_many(given([*FRAMES[:3], b"no image", *FRAMES[3:]])))
        assert isinstance(results.pop(3), ImageError)
        assert_alike(results, expected)
        assert len(sizes) < len(FRAMES) / 4
    assert_alike(list(device.predict_many(np.array(FRAMES))), expected)
    assert list(device.predict_many([])) == device.predict_boxes(FRAMES[0], np.zeros((0, 4))) == []


@pytest.mark.parametrize(
    "one", ["photos", b"bytes", FRAMES[0], FRAMES[0][..., 0], Image.fromarray(FRAMES[0])], ids=type
)
def test_one_image_is_not_taken_for_many(device, one):
    with pytest.raises(DataError, match=f"one {type(one).__name__}.*list of images"):
        device.predict_many(one)


def test_a_generator_may_reuse_its_buffer_and_close_its_files(device, photos):
    preprocess = device.model.manifest.preprocess

    def frames():
        buffer = np.empty((preprocess.height, preprocess.width, 3), np.uint8)
        for frame in FRAMES:
            buffer[...] = preprocess.apply(frame)
            yield buffer
        for label in LABELS:
            with Image.open(photos / label / "0.jpg") as image:
                yield image

    assert [answer.top[0].label for answer in device.predict_many(frames())] == [*TRUTHS, *LABELS]


def test_a_sure_exit_skips_later_stages_alone_and_in_a_batch(shared_nested_model, monkeypatch):
    tiers = with_table(shared_nested_model).manifest.tiers
    keen = lambda n: tiers[n].thresholds._replace(sure_fit=-9, sure_confidence=0.5)  # noqa: E731
    model = with_table(shared_nested_model, thresholds=keen)
    noise = np.random.default_rng(0).integers(0, 256, FRAMES[0].shape, np.uint8)
    frames, sizes, run = [FRAMES[0], noise, FRAMES[10]], [], Stage.run
    with weebill.Recognizer(model) as device:
        monkeypatch.setattr(Stage, "run", lambda self, x: sizes.append(len(x[0])) or run(self, x))
        alone = [device.predict(frame) for frame in frames]
        assert [tiers[answer.tier].exit for answer in alone] == [0, 2, 0]
        assert sizes == [1] * 5
        monkeypatch.setattr("weebill.device.recognizer.batch_size", lambda *_: 3)
        assert_alike(list(device.predict_many(frames)), alone)
        assert sizes[5:] == [3, 1, 1]
        device.early_exit = False
        assert device.predict(FRAMES[0]).tier == len(tiers) - 1


def test_boxes_and_shortlists(device):
    scene = np.hstack([np.asarray(draw(label, 100)) for label in LABELS])
    boxes = np.array([[96 * n, 0, 96 * (n + 1), 72] for n in range(3)] * 9)
    assert [answer.label for answer in device.predict_boxes(scene, boxes)] == [*LABELS] * 9
    for answer in device.predict_boxes(scene, boxes, classes=iter(LABELS[1:]), top=9):
        assert {label for label, _ in answer.top} == set(LABELS[1:])
    with pytest.raises(DataError, match="no class 'plum'"):
        device.predict(scene, classes=["plum"])


def test_a_large_photo_is_decoded_small_or_refused(shared_model, tmp_path):
    large = draw(LABELS[0], 100, (400, 300)).resize((4000, 3000))
    large.save(tmp_path / "baseline.jpg")
    large.save(tmp_path / "progressive.jpg", progressive=True)
    program = """
        from weebill.device.measuring import peak_memory
        device = weebill.load(sys.argv[1], max_memory="12MB")
        device.predict(sys.argv[2])
        before, label = rss(), device.predict(sys.argv[3]).top[0].label
        [refusal] = device.predict_many([sys.argv[4]])
        print(json.dumps([label, str(refusal), peak_memory() - before]))
    """
    draw(LABELS[0], 100).save(tmp_path / "small.jpg")
    files = [tmp_path / f"{name}.jpg" for name in ("small", "baseline", "progressive")]
    label, refusal, growth = in_new_process(program, shared_model, *files)
    assert label == LABELS[0]
    assert re.search("progressive.jpg: decoding this 4000 x 3000 JPEG needs .* baseline", refusal)
    assert growth < 4 * MB

    gauge = Gauge(30 * MB)
    with weebill.load(shared_model, free_memory=gauge, check_every=0.002) as device:
        with pytest.raises(ImageError, match="allow more memory"):
            device.predict(files[2].read_bytes())
        gauge.hold(100 * MB, 2)
        assert device.predict(files[2]).top[0].label == LABELS[0]


def test_memory_is_flat_over_100_000_predictions_and_thousands_of_files(shared_model, photos):
    program = """
        from itertools import repeat
        device = weebill.load(sys.argv[1], max_latency="1s")
        frame, sizes = device.model.manifest.preprocess.apply(sys.argv[2]), []
        for count in (1000, 99_000):
            for _ in range(count):
                device.predict(frame)
            sizes.append(rss())
        for files in (3000, 15_000):
            assert all(answer.top for answer in device.predict_many(repeat(sys.argv[2], files)))
            sizes.append(rss())
        print([sizes[1] - sizes[0], sizes[3] - sizes[2]])
    """
    frames, files = in_new_process(program, shared_model, photos / LABELS[0] / "0.jpg")
    assert frames < 1 * MB
    assert files < 4 * MB  # the threads' heaps come and go by 2 MB; kept answers would take 8


def test_boxes_among_thousands_of_classes_leave_no_blas_thread_spinning(shared_model):
    program = """
        import dataclasses, time, numpy, threadpoolctl
        from weebill.model.file import open_model
        model, generator = open_model(sys.argv[1]), numpy.random.default_rng(0)
        labels = [str(number) for number in range(5000)]
        examples = [generator.normal(size=(5000, width)) for width in model.manifest.widths]
        classes = model.classes.updated(labels, examples)
        device = weebill.Recognizer(dataclasses.replace(model, classes=classes))
        frame, idle = generator.integers(0, 256, (64, 64, 3), "u1"), 0
        threadpoolctl.threadpool_limits(2)
        time.sleep(1)  # new threads spin at first
        for _ in range(10):
            device.predict_boxes(frame, [[0, 0, 64, 64]] * 16)
            start = time.process_time()
            time.sleep(1 / 30)
            idle += time.process_time() - start
        print(idle * 3)
    """
    assert in_new_process(program, shared_model) < 0.1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize("cores", [1, 2])
def test_between_frames_nothing_spins_and_nothing_is_written(shared_nested_model, tmp_path, cores):
    program = """
        import os, time
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])
        import numpy, weebill.device.recognizer
        before = psutil.Process().num_threads()
        device = weebill.load(sys.argv[1], threads=8, early_exit=False)
        frame, idle = numpy.zeros((480, 640, 3), "u1"), 0
        for _ in range(15):
            device.predict(frame)
            start = time.process_time()
            time.sleep(1 / 30)
            idle += time.process_time() - start
        print(json.dumps([idle / 0.5, psutil.Process().num_threads() - before]))
    """
    (home := tmp_path / "home").mkdir()
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment["HOME"] = str(home)
    idle_share, threads = in_new_process(
        program, shared_nested_model, cores, environment=environment
    )
    assert idle_share < 0.2
    assert threads <= 1 + 3 * (cores - 1)  # the watcher, and each stage's helpers
    assert not list(home.iterdir())
