import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import images, members, network

from tta_plugins import CLESPPlus, UserError, adapt

pytestmark = pytest.mark.filterwarnings("ignore:The predictions have|Adapting probably|The export is")
LEARNING = dict(sharpness=0, watch_skew=False, passes=3, lr=0.1)


def reloaded(content, **options):
    torch.save(content, buffer := io.BytesIO())
    buffer.seek(0)
    return torch.load(buffer, **options)


def tensors_in(state):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(dict(state)) if isinstance(leaf, torch.Tensor)]


@pytest.mark.parametrize("bare", [False, True])
def test_threads_that_predict_leave_the_learned_weights_alone(bare):
    method = CLESPPlus(members(1), sharpness=0, watch_skew=False, passes=3) if bare else adapt(members(1), **LEARNING)
    method(images(64))
    learned, expected = [weight.clone() for weight in method.parameters()], method.predict(images(seed=1))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(method.predict, [images(seed=1)] * 60))
    assert all(map(torch.equal, learned, method.parameters())) and all(map(expected.equal, answers))


def test_concurrent_calls_give_what_calls_in_turn_do():
    together, in_turn = (adapt(members(1)[0], "tent", lr=0.1) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(together, [images()] * 20))
    for _ in range(20):
        in_turn(images())
    assert together.health() == in_turn.health() and together.predict(images()).equal(in_turn.predict(images()))


@pytest.mark.parametrize("name", ["clesp_plus", "tent", "rotta", "lame"])
def test_a_method_survives_pickling_and_loading_under_inference_mode(name):
    method, loaded, without_images = (adapt(members(1), name) for _ in range(3))
    method(images(70))
    with torch.inference_mode():
        loaded.reset()
        loaded.load_state_dict(reloaded(method.state_dict(images=True)))
        without_images.load_state_dict(reloaded(method.state_dict()))
    answers = []
    for each in (reloaded(method, weights_only=False), without_images, loaded, method):
        torch.manual_seed(0)
        answers.append([each(images(70, seed)) for seed in (1, 2)][-1])
    assert answers[0].equal(answers[1]) and answers[2].equal(answers[3])
    assert name == "clesp_plus" or answers[0].equal(answers[3])  # whose latest features are not saved by default


def test_the_state_of_another_model_is_refused():
    model = network()
    method, same, other = adapt(model, "source"), adapt(model, "source"), adapt(network(), "source")
    with warnings.catch_warnings(action="error"):
        method.load_state_dict(same.state_dict())
    with pytest.raises(UserError, match="saved from other models"):
        method.load_state_dict(other.state_dict())
    method.reset()
    assert method(images()).equal(model.eval()(images()))


@pytest.mark.parametrize(("name", "options"), [("clesp_plus", LEARNING), ("rotta", {}), ("tent", {"window": 16})])
def test_a_state_holds_no_images_unless_asked(name, options):
    def holds_images(state):
        return any(tensor.shape[-3:] == (3, 11, 11) and tensor.dim() for tensor in tensors_in(state))

    method, resumed = (adapt(members(1), name, **options) for _ in range(2))
    for count in (64, 20):
        method(images(count, side=11))
    state = method.state_dict()
    assert holds_images(method.state_dict(images=True)) and not holds_images(state)
    resumed.load_state_dict(reloaded(state))
    assert all(map(torch.equal, resumed.parameters(), method.parameters()))
    with pytest.raises(UserError, match="nothing to export"):
        resumed.export()
    assert resumed(images(64, side=11)).isfinite().all()


@pytest.mark.parametrize(("name", "options"), [("clesp_plus", LEARNING), ("rotta", {}), ("tent", {"window": 16})])
def test_sizes_that_alternate_are_learned_from(name, options):
    model = members(1)[0]
    method = adapt(model, name, **options)
    for seed in range(70):
        method(images(1, seed, side=8 + 4 * (seed % 2)))
    assert not method.method.networks()[0].network[1].bias.equal(model[1].bias)
