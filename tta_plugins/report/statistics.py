"""Uncertainty of a difference between methods. Arrays are (runs, corruptions)."""

import numpy as np
from scipy import special

RESAMPLES = 10_000


def paired_test(errors: np.ndarray, baseline: np.ndarray) -> tuple[float, float, float] | None:
    """Student's paired t-test over corruptions, each averaged over its runs: the 95% interval's ends, and p."""
    differences = errors.mean(0) - baseline.mean(0)
    count, mean = len(differences), differences.mean()
    if count < 2:
        return None
    standard_error = differences.std(ddof=1) / np.sqrt(count)
    half_width = special.stdtrit(count - 1, 0.975) * standard_error
    p_value = 2 * special.stdtr(count - 1, -abs(mean) / standard_error) if standard_error else float(mean == 0)
    return mean - half_width, mean + half_width, p_value


def paired_bootstrap(differences: np.ndarray) -> tuple[float, float]:
    """The 95% interval of differences on the same seeds. Seeds are drawn whole, as are corruptions."""
    generator = np.random.default_rng(0)
    seeds, corruptions = (generator.multinomial(n, np.full(n, 1 / n), RESAMPLES) / n for n in differences.shape)
    return interval(((seeds @ differences) * corruptions).sum(1))


class Bootstrap:
    """The CLESP paper's hierarchical bootstrap: draw corruptions, then for each draw runs, both with replacement.

    Every call uses the same corruptions, so subtracting two results gives the resamples of a paired difference.
    """

    def __init__(self, corruptions: int) -> None:
        self._generator = np.random.default_rng(0)
        self._corruptions = self._generator.integers(corruptions, size=(RESAMPLES, corruptions))
        self._weights: dict[tuple[int, bool], np.ndarray] = {}

    def means(self, values: np.ndarray, independent: bool = False) -> np.ndarray:
        """One mean per resample. An `independent` call draws other runs than the rest do."""
        runs, corruptions = values.shape
        if (runs, independent) not in self._weights:
            drawn = self._generator.integers(runs, size=(runs, RESAMPLES, corruptions))
            cells = np.arange(RESAMPLES)[:, None] * values.size + drawn * corruptions + self._corruptions
            counts = np.bincount(cells.ravel(), minlength=RESAMPLES * values.size)
            self._weights[runs, independent] = counts.reshape(RESAMPLES, -1) / values.size
        return self._weights[runs, independent] @ values.ravel()


def interval(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return low, high
