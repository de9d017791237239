import numpy as np
import pytest
import torch
from helpers import images, members
from scipy import special, stats

from tta_plugins import adapt


@pytest.mark.parametrize("kept", [2, -1])
def test_it_answers_by_the_mean_unit_feature_of_each_classs_surest(kept):
    (model,) = members(1)
    weight, bias = (each.detach().numpy() for each in model[-1].parameters())
    method, supports = adapt(model, "t3a", supports_per_class=kept), weight
    for seed in range(3):
        features = model[:-1](images(seed=seed)).detach().numpy()
        supports = np.concatenate([supports, features])
        logits, templates = supports @ weight.T + bias, np.zeros_like(weight)
        for label in np.unique(logits.argmax(1)):
            own = np.flatnonzero(logits.argmax(1) == label)
            own = own[np.argsort(stats.entropy(special.softmax(logits[own], 1), axis=1))][: kept if kept > 0 else None]
            total = (supports[own] / np.linalg.norm(supports[own], axis=1, keepdims=True)).sum(0)
            templates[label] = total / np.linalg.norm(total)
        np.testing.assert_allclose(method(images(seed=seed)), features @ templates.T, atol=1e-5)
    torch.testing.assert_close(method.export()(images()), method.predict(images()))
