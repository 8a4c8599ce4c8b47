import numpy as np
import pytest
import torch
from scipy import ndimage

from weebill.nets.augment import PAPER, Augmentation, Augmenter, hue_matrices
from weebill.nets.batches import ImageBatches
from weebill.nets.warp import warp

PIXELS = np.random.default_rng(0).integers(0, 256, (120, 12, 20, 3), np.uint8)
LABELS = np.repeat([0, 1, 2], [100, 16, 4])
ROWS = np.arange(120)


def augmented(amounts, pixels, turns=0.0):
    augmenter, count = Augmenter(amounts, PIXELS, seed=0), len(pixels)
    random = np.random.default_rng(1)
    motions = augmenter.motions(random, np.zeros(count, bool))
    return augmenter(pixels, random, motions, np.full(count, turns))


def test_warp_agrees_with_scipy():
    random = np.random.default_rng(2)
    motions = (np.eye(2, 3) + random.normal(0, [0.4, 0.4, 4], (6, 2, 3))).astype(np.float32)
    colors = (np.eye(3, 4) + random.normal(0, 0.2, (6, 3, 4))).astype(np.float32)
    results = warp(PIXELS[:6], motions, colors)
    for image, motion, color, result in zip(PIXELS, motions, colors, results, strict=False):
        options = {"offset": motion[::-1, 2], "order": 1, "mode": "nearest"}
        planes = image.transpose(2, 0, 1).astype(float)
        moved = np.dstack(
            [ndimage.affine_transform(p, motion[::-1, 1::-1], **options) for p in planes]
        )
        expected = (moved @ color[:, :3].T + color[:, 3] * image.mean()).clip(0, 255)
        np.testing.assert_allclose(result, expected, atol=0.02)


def test_no_amounts_change_nothing():
    np.testing.assert_allclose(augmented(Augmentation(), PIXELS), PIXELS, atol=1e-3)


@pytest.mark.parametrize("change", vars(Augmentation()))
def test_each_change_acts_and_stays_in_range(change):
    images = augmented(Augmentation(**{change: 10 if change == "degrees" else 0.9}), PIXELS)
    assert images.shape == PIXELS.shape
    assert 0 <= images.min() <= images.max() <= 255.001
    assert (np.abs(images - PIXELS).max(axis=(1, 2, 3)) > 1).mean() > 0.15


def test_colour_changes_keep_the_hue():
    red = np.broadcast_to(np.uint8([120, 40, 40]), PIXELS.shape).copy()
    means = augmented(Augmentation(brightness=0.5, contrast=0.5, saturation=0.5), red).mean((1, 2))
    assert (means[:, 0] > means[:, 1]).all()
    np.testing.assert_allclose(means[:, 1], means[:, 2], atol=1e-2)


def test_a_third_of_a_turn_takes_red_to_green():
    np.testing.assert_allclose(hue_matrices(np.array([1 / 3]))[0] @ [1, 0, 0], [0, 1, 0], atol=1e-9)


@pytest.mark.parametrize(("balance", "expected"), [(1, [40, 40, 40]), (0, [100, 16, 4])])
def test_an_epoch_has_the_shares_asked_for(balance, expected):
    batches = ImageBatches(PIXELS, LABELS, ROWS, PAPER, batch_size=20, balance=balance)
    rows = torch.cat([batches.draw(step).rows for step in range(len(batches))]).numpy()
    assert np.bincount(LABELS[rows]).tolist() == expected
    assert len(set(rows[LABELS[rows] == 0])) == expected[0]


def test_oversampling_never_reaches_held_out_images():
    batches = ImageBatches(PIXELS, LABELS, ROWS[::2], PAPER, batch_size=20)
    drawn = [batches.draw(step) for step in range(60)]
    assert set(torch.cat([batch.rows for batch in drawn]).tolist()) == set(ROWS[::2])
    assert all((LABELS[batch.rows] == batch.labels.numpy()).all() for batch in drawn)


def test_a_step_always_gives_the_same_batch():
    first, second = (ImageBatches(PIXELS, LABELS, ROWS, PAPER, batch_size=20) for _ in range(2))
    earlier = [first.draw(step) for step in range(9)]
    assert torch.equal(earlier[8].inputs, second.draw(8).inputs)
    assert not torch.equal(earlier[8].inputs, earlier[2].inputs)


def test_only_the_classes_that_allow_it_are_mirrored_or_turned():
    batches = ImageBatches(PIXELS, LABELS, ROWS, Augmentation(), batch_size=120)
    batches.mirror[0] = batches.hue[1] = True
    images, labels, rows, _ = (tensor.numpy() for tensor in batches.draw(0))
    same = np.abs(images - PIXELS[rows]).max(axis=(1, 2, 3)) < 0.01
    mirrored = np.abs(images - PIXELS[rows, :, ::-1]).max(axis=(1, 2, 3)) < 0.01
    assert set(labels[mirrored]) == {0}
    assert set(labels[~same & ~mirrored]) == {1}
