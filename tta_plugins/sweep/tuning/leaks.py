"""A trial may read clean source images. Those must not be the test stream's images in another guise."""

import warnings

from tta_plugins.config.loading import Config
from tta_plugins.data.batches import Samples
from tta_plugins.data.dataset import Dataset
from tta_plugins.errors import UserError
from tta_plugins.protocols import streams
from tta_plugins.protocols.ordering import order_stage
from tta_plugins.run import plan
from tta_plugins.run.source_images import choose_source, in_stream


def _stream(config: Config, dataset: Dataset) -> list[Samples]:
    stream, found = plan.stream_of(config), []
    for stage in streams.plan(stream, config.dataset.domain_names(plan.request_of(config))):
        sources = [dataset.domain(*domain) for domain in stage.domains]
        found.append(Samples(sources, *order_stage([source.labels for source in sources], stream, dataset.classes)))
    return found


def reads_test_images(trial: Config, test: Config) -> bool:
    """For a method that takes source images. With their labels, it is refused."""
    dataset, with_labels = plan.dataset_of(test), trial.method.needs_source_labels
    source = choose_source(dataset, _stream(trial, dataset), trial.values["SOURCE.NUM_SAMPLES"], with_labels)
    if not (leaked := in_stream(source.sources[0], dataset, _stream(test, dataset))[source.indices].sum()):
        return False
    what = f"In tuning, {trial.values['MODEL.ADAPTATION']} would read the clean versions of {leaked} test images"
    if with_labels:
        raise UserError(f"{what}, with their labels. Name other clean images in CLEAN_DIR.")
    warnings.warn(f"{what}, so its winner counts as tuned on test data. Name others in CLEAN_DIR.", stacklevel=1)
    return True
