import numpy as np
import pytest
import torch
from helpers import corrupted_digits

from tta_plugins.methods.clesp_plus.conditions import Conditions, group, signatures

CLEAN, NOISY = (corrupted_digits(name)[0] for name in ("clean", "gaussian_noise"))
FADED = 0.4 + 0.15 * CLEAN


def routed(stream, batch, conditions=None):
    conditions = conditions or Conditions()
    return np.concatenate([conditions.route(part) for part in stream.split(batch)])


def test_fading_moves_the_levels_and_the_contrast_and_leaves_the_ratios_of_detail():
    gap = (signatures(FADED) - signatures(CLEAN)).mean(0)
    assert gap[3] == pytest.approx(np.log(0.15) / 0.45, abs=0.1) and np.abs(gap[4:]).max() < 1


def test_groups_are_the_clouds_that_lie_apart():
    generator = np.random.default_rng(0)
    centres, counts = 8 * np.eye(10)[:3], [300, 40, 5]
    means, sizes = group(np.repeat(centres, counts, axis=0) + generator.normal(size=(345, 10)))
    order = np.argsort(-sizes)
    assert sizes[order].tolist() == counts and np.abs(means[order] - centres).max() < 1.5


@pytest.mark.parametrize("batch", [1, 64])
def test_cameras_that_take_turns_each_get_a_condition(batch):
    cameras = torch.stack([CLEAN[:96], FADED[96:192], NOISY[192:288]], dim=1).flatten(0, 1)
    by_camera = routed(cameras, batch)[30:].reshape(-1, 3).T
    commonest = [np.bincount(each).argmax() for each in by_camera]
    assert len(set(commonest)) == 3 and (commonest == by_camera.T).mean() > 0.97


def test_a_steady_stream_is_one_condition_and_a_black_frame_is_not_of_it():
    stream = FADED.clone()
    stream[100] = 0
    numbers = routed(stream, 64)
    assert (numbers == numbers[0]).mean() > 0.97 and (numbers == numbers[100]).sum() == 1


def test_a_condition_that_returns_has_its_old_number():
    numbers = routed(torch.cat([NOISY[:256], FADED, CLEAN, NOISY[256:512]]), 64)
    assert len({numbers[0], numbers[500], numbers[1500]}) == 3 and (numbers[-256:] == numbers[0]).all()


def test_stray_frames_are_bounded_and_push_out_no_real_condition():
    conditions = Conditions()
    first = routed(NOISY[:128], 64, conditions)[0]
    generator = torch.Generator().manual_seed(0)
    for _ in range(40):
        level, contrast, blur = torch.rand(3, generator=generator).tolist()
        odd = torch.nn.functional.avg_pool2d(NOISY[:1], 1 + 2 * int(4 * blur), 1, int(4 * blur))
        conditions.route(torch.cat([CLEAN[:31], level + 0.001**contrast * (odd - 0.5)]).clamp(0, 1))
        assert len(conditions.known.rows) <= 16
    assert (routed(NOISY[128:192], 64, conditions) == first).all()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (4, 3, 50)])
def test_any_shape_has_a_signature(shape):
    assert np.isfinite(signatures(torch.rand(3, *shape))).all()
