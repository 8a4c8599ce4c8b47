import statistics
from itertools import pairwise

import psutil
import pytest

import weebill
from tests.device.helpers import MB, QUICK, in_new_process, with_table
from tests.edge.servers import wait_for
from weebill.device.memory import FreeMemory


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (partial := root / "partial").write_text(f"{content}\n")
        partial.replace(root / name)
    return root


def version_2(folder, limit, usage, high="max", stat="anon 1"):
    files = {"max": limit, "high": high, "current": usage, "stat": stat}
    return {f"sys/fs/cgroup/{folder}/memory.{name}": value for name, value in files.items()}


def version_1(folder, limit, usage, stat="rss 1"):
    files = {"limit_in_bytes": limit, "usage_in_bytes": usage, "stat": stat}
    return {f"sys/fs/cgroup/memory/{folder}/memory.{name}": value for name, value in files.items()}


@pytest.mark.parametrize(
    ("groups", "files", "free"),
    [
        ("0::/a/b", version_2("a/b", 100, 30), 70),
        ("0::/a/b", version_2("a/b", 100, 30, high=50), 20),
        ("0::/a/b", version_2("a/b", "max", 30) | version_2("a", 200, 190), 10),
        ("0::/", version_2("", 100, 130), 0),
        ("0::/a", version_2("a", 99, 99, stat="inactive_file 9\nactive_file 8\nfile_mapped 3"), 14),
        ("0::/a", version_2("a", 99, 99, stat="inactive_file 9\nactive_file 0\nfile_mapped 5"), 9),
        ("5:cpu:/x\n4:memory:/a\n0::/", version_1("a", 100, 60, "total_inactive_file 5"), 45),
        ("4:blkio,memory:/docker/named:on:the:host", version_1("", 100, 60), 40),
    ],
)
def test_the_tightest_cgroup_counts(tmp_path, groups, files, free):
    assert FreeMemory(write(tmp_path, {"proc/self/cgroup": groups, **files}))() == free


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"proc/self/cgroup": "0::/a", **version_2("a", "max", 5)},
        {"proc/self/cgroup": "4:memory:/a", **version_1("a", 2**63 - 4096, 5)},
        {"proc/self/cgroup": "0::/a", **version_2("a", 10**15, 5)},
    ],
)
def test_with_no_tighter_limit_the_machine_counts(tmp_path, files):
    free = FreeMemory(write(tmp_path, files))()
    assert free == pytest.approx(psutil.virtual_memory().available, rel=0.3)


def test_tiers_follow_a_cgroup_whose_limit_changes(shared_model, tmp_path):
    write(tmp_path, {"proc/self/cgroup": "0::/shop", **version_2("shop", "max", 100 * MB)})
    model = with_table(shared_model, memory_bytes=lambda tier: (1 + 20 * tier) * MB)
    with weebill.Recognizer(model, free_memory=FreeMemory(tmp_path), check_every=QUICK) as device:
        top = device.tier
        assert top == len(model.manifest.tiers) - 1
        write(tmp_path, version_2("shop", 101 * MB, 100 * MB))
        wait_for(lambda: device.tier == 0)
        write(tmp_path, version_2("shop", 900 * MB, 100 * MB))
        wait_for(lambda: device.tier == top)


def test_stepping_down_gives_memory_back_even_from_under_a_request(shared_nested_model):
    program = """
        from tests.edge.servers import wait_for
        from tests.synthetic import draw
        image, device = draw("red-disc", 0), weebill.load(sys.argv[1], check_every=0.01)
        least = device.model.manifest.tiers[0].memory_bytes
        def at(limit):
            device.set_limits(max_memory=limit)
            device.encode(image)
            return rss()
        alone, largest, back = at(least), at(None), at(least)
        at(None)
        class Lowering:  # is read while the request holds the largest tier
            def __iter__(self):
                device.set_limits(max_memory=least)
                yield 0, 0, 50, 50
        device.predict_boxes(image, Lowering())
        wait_for(lambda: rss() < back + 0.25 * (largest - back))
        print(json.dumps([alone, largest, back]))
    """
    alone, largest, back = in_new_process(program, shared_nested_model)
    assert largest - back > 6 * MB  # MobileNetV3-Small's later weights, as floats
    assert back - alone < 1 * MB


def test_tiers_follow_another_process_and_nothing_grows(shared_nested_model):
    program = """
        import threading
        from tests.device.pressure import Neighbour
        from tests.edge.servers import wait_for
        from tests.synthetic import draw
        image, labels, sizes, done = draw("red-disc", 0), set(), [], threading.Event()
        def ask():
            while not done.wait(0.002):
                labels.add(device.predict(image).top[0].label)
        with Neighbour() as neighbour:
            limit = neighbour.resident() + 300_000_000
            free = lambda: max(0, limit - neighbour.resident())
            device = weebill.load(sys.argv[1], free_memory=free, check_every=0.005)
            top, asker = device.tier, threading.Thread(target=ask)
            asker.start()
            for _ in range(10):
                neighbour.hold(300_000_000)
                wait_for(lambda: device.tier == 0)
                neighbour.hold(0)
                wait_for(lambda: device.tier == top)
                device.set_limits()  # waits for the switch to hand back what loading took
                sizes.append(rss())
            print(json.dumps([top, asker.is_alive(), sorted(labels), sizes]))
            done.set()
            asker.join()
            device.close()
    """
    top, never_failed, labels, sizes = in_new_process(program, shared_nested_model)
    assert top > 0
    assert never_failed
    assert labels == ["red-disc"]
    # The allocator takes a step of 2 MB once, at no fixed round; a leak would add to every round.
    assert statistics.median(after - before for before, after in pairwise(sizes)) < 0.2 * MB
    # One reading may catch what a load has not yet handed back.
    assert min(sizes[-4:]) - min(sizes[1:5]) < 5 * MB
