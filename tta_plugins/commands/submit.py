"""Pack finished runs into a submission."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from tta_plugins.errors import UserError, choose
from tta_plugins.files import user_path
from tta_plugins.results import robustbench_export, submission, tracks
from tta_plugins.results.collection import collect
from tta_plugins.results.grid import printable


def print_entries(entries: Iterable[dict[str, Any]]) -> None:
    for entry in entries:
        verdict = "departs from" if entry["departures"] else "meets"
        summary = f"{entry['mean_error']:.2f}% over {len(entry['seeds'])} seed(s); {verdict} the track {entry['track']}"
        print(
            printable(f"{entry['name']}: {summary}"),
            *(f"  {printable(line)}" for line in entry["departures"]),
            sep="\n",
        )


def main(arguments: Namespace) -> None:
    out = user_path(arguments.out)
    out = out / "submission.zip" if out.is_dir() else out
    if out.exists():
        raise UserError(f"{out} exists already. Give --out the name of a new file, such as submission.zip.")
    track = arguments.track and choose("track", arguments.track, tracks.TRACKS)
    credits = {name: getattr(arguments, name) for name in ("authors", "paper", "link", "venue")}
    runs, problems = collect(user_path(arguments.dir), submissions=False)
    for problem in problems:
        print(printable(problem))
    if arguments.robustbench:
        if len(runs) > 1:
            raise UserError(
                f"RobustBench's format holds one run, and {arguments.dir} has {len(runs)}. Name its folder."
            )
        robustbench_export.model_info(runs[0].record, credits)  # refuses too little before anything is written
    print_entries(submission.pack(runs, out, track, credits))
    print(f"Wrote {out}" + ("" if arguments.authors and arguments.paper else ", without --authors or --paper"))
    if arguments.robustbench:
        folder = robustbench_export.export(runs[0].record, credits, user_path(arguments.robustbench))
        print(f"Wrote RobustBench's format in {folder}. Its rules exclude models with an optimisation loop.")
