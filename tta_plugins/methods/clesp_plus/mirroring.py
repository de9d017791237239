"""Finding out, from a stream's first images, whether a mirror image has another class, as with digits and text."""

from torch import Tensor

from tta_plugins.methods.clesp_plus.memory import Memory

WATCHED = 192  # images
SURE, CONTRADICTIONS, SHARE = 0.7, 8, 0.25


def mirror_misleads(memory: Memory) -> bool:
    _, sure, contradicted = memory.values.get("mirror", (0, 0, 0))
    return contradicted >= max(CONTRADICTIONS, SHARE * sure)


def notice_misleading_mirror(mirrored: Tensor, unmirrored: Tensor, memory: Memory) -> bool:
    """True once: when two views' logits have too often been sure of different classes. A confident score hides that."""
    seen, sure, contradicted = memory.values.get("mirror", (0, 0, 0))
    if seen >= WATCHED or mirror_misleads(memory):
        return False
    first, second = (logits.softmax(2).mean(0).max(1) for logits in (mirrored, unmirrored))
    both_sure = first.values.minimum(second.values) > SURE
    differ = both_sure & (first.indices != second.indices)
    memory.values["mirror"] = seen + len(differ), sure + int(both_sure.sum()), contradicted + int(differ.sum())
    return mirror_misleads(memory)
