"""Draw the error along the drifting stream, from logs/reference/results.csv: python -m benchmarks.drift_figure"""

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.update_tables import RESULTS, ROOT

PART = 30.08  # thousand images, as in benchmarks/tables/drift.yaml


def main() -> None:
    lines = pd.read_csv(RESULTS).query("folder == 'drift'")
    figure = Figure(figsize=(7.2, 3.4), layout="constrained")
    axes = figure.subplots()
    worst_first = lines.groupby("row")["value"].mean().sort_values(ascending=False)
    for (row, mean), marker in zip(worst_first.items(), "osv^DPX", strict=False):
        errors = lines.loc[lines["row"] == row, "value"]
        middles = [PART * (part + 0.5) for part in range(len(errors))]
        axes.plot(middles, errors, marker=marker, markersize=4, label=f"{row} ({mean:.1f})")
    axes.set(xlabel="images (thousands)", ylabel="error (%)", xlim=(0, 10 * PART))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", title="Method (mean)", frameon=False)
    figure.savefig(ROOT / "docs/pictures/drift.png", dpi=110)


if __name__ == "__main__":
    main()
