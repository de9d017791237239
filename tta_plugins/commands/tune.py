"""Choose hyperparameters from a sweep's grid, on data apart from the test stream."""

from argparse import ArgumentParser, Namespace

from tta_plugins.catalogue import TUNING_RULES
from tta_plugins.commands import flags, workers


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="a file with CFGS and GRID, such as cfgs/sweeps/tune_demo.yaml")
    add("--out", required=True, metavar="DIR", help="where to write one config per method, and the trials")
    add("--by", choices=TUNING_RULES, default="error", type=str.lower, help="only error (the default) needs labels")
    add("--on", metavar="A,B", help="tune on these domains (default: the held-out corruptions, or other images)")
    add("--trials", type=flags.positive, metavar="N", help="give each method N points of its grid, drawn at random")
    workers.add_flags(parser)
    flags.add_dry_run(parser)
    flags.add_force(parser)
    flags.add_overrides(parser)


def main(arguments: Namespace) -> None:
    from tta_plugins.config.reading import read_overrides
    from tta_plugins.sweep import running
    from tta_plugins.sweep.tuning import searches, winners
    from tta_plugins.utils.files import user_path

    run_all, out = workers.chosen(arguments), user_path(arguments.out)
    wishes = searches.Wishes(arguments.by, arguments.on, arguments.trials)
    planned = searches.plan(arguments.file, read_overrides(arguments.overrides), out, wishes)
    winners.require_ours(planned)
    print(*dict.fromkeys(search.split.describe() for search in planned), sep="\n", flush=True)
    jobs = list({job.folder: job for search in planned for job in search.jobs}.values())
    if arguments.dry_run:
        running.list_jobs(jobs)
        return
    current, failures = running.complete(jobs, run_all, arguments.force)
    undecided = [search for search in planned if not winners.decide(search, current, failures, arguments.by)]
    running.raise_failures(
        {job.folder.name: failures[job.folder.name] for s in undecided for job in s.jobs if job.folder.name in failures}
    )
