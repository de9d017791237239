"""Losses per sample. Arguments are logits, with the classes last."""

from torch import Tensor


def cross_entropy(student: Tensor, target: Tensor) -> Tensor:
    return -(target.float().softmax(-1) * student.float().log_softmax(-1)).sum(-1)


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def kl_divergence(student: Tensor, target: Tensor) -> Tensor:
    return cross_entropy(student, target) - entropy(target)


def symmetric_cross_entropy(student: Tensor, target: Tensor) -> Tensor:
    return (cross_entropy(student, target) + cross_entropy(target, student)) / 2


TO_TARGET = {"cross_entropy": cross_entropy, "kl": kl_divergence, "symmetric": symmetric_cross_entropy}
