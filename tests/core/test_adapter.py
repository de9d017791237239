import torch
from helpers import adapter, images, members

from tta_plugins.methods.tent import Tent


def test_the_window_judges_with_recent_images_and_learns_when_they_are_all_new():
    windowed, batched = adapter(Tent(members(1)[0]), window=4), Tent(members(1)[0])
    stream = images(6)
    answers = torch.cat([windowed(image[None])[0] for image in stream])
    torch.testing.assert_close(answers[3], batched(stream[:4])[-1])
    torch.testing.assert_close(answers[5], batched.predict(stream[2:])[-1])


def test_reset_before_each_batch_predicts_after_learning_and_forgets():
    schedule, once = adapter(Tent(members(1)[0]), reset_each_batch=True), Tent(members(1)[0])
    schedule(images(seed=1))
    once(images())
    torch.testing.assert_close(schedule(images())[0], once.predict(images()), atol=0, rtol=0)


def test_reset_after_a_number_of_updates():
    schedule = adapter(Tent(members(1)[0]), reset_after=2)
    first, second, third = (schedule(images()) for _ in range(3))
    assert torch.equal(first, third) and not torch.equal(first, second)
