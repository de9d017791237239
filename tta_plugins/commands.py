"""What each command does. Each imports what it needs, so that those which read records never load torch."""

import itertools
import re
import textwrap
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from typing import Any

from tta_plugins import names
from tta_plugins.config.files import find_config, packaged_configs, read_overrides
from tta_plugins.errors import UserError, choose
from tta_plugins.utils.files import usable_cpus, user_path

MOST_CROPS = 100


def _config(arguments: Namespace) -> Any:
    from tta_plugins.config.loading import load_config

    return load_config(arguments.cfg, read_overrides(arguments.overrides))


def _listed(text: str) -> list[str]:
    """A row's name may hold commas in brackets."""
    return [item.strip() for item in re.findall(r"(?:\([^)]*\)|[^,])+", text) if item.strip()]


def _workers(arguments: Namespace) -> Any:
    from tta_plugins.sweep import workers

    flags = ("partition", "account", "gpus", "cpus", "mem", "time", "sbatch")
    given = {name: getattr(arguments, name) for name in flags if getattr(arguments, name) is not None}
    if arguments.slurm:
        return partial(workers.run_on_slurm, options=workers.sbatch_options(**given), at_once=arguments.jobs)
    if given:
        raise UserError(f"--{', --'.join(given)} and the like go with --slurm.")
    return partial(workers.run_here, workers=arguments.jobs)


def run(arguments: Namespace) -> None:
    """Run one test-time adaptation method on one stream."""
    from tta_plugins.run import plan, runner

    if arguments.dry_run:
        print(plan.dry_run(_config(arguments)))
    else:
        runner.run_and_print(_config(arguments), arguments.force)


def predict(arguments: Namespace) -> None:
    """Classify or segment a folder of images or a video with your model, adapted by the default method."""
    from tta_plugins.predict.command import predict

    predict(arguments)


def sweep(arguments: Namespace) -> None:
    """Run configs over a grid of keys, here or on SLURM."""
    from tta_plugins.sweep import grid, launch

    run_all = _workers(arguments)
    jobs, failures = grid.plan_sweep(arguments.file, read_overrides(arguments.overrides))
    if arguments.dry_run:
        launch.list_jobs(jobs)
    else:
        jobs, failed = launch.complete(jobs, run_all, arguments.force)
        failures |= failed
        launch.print_tables(jobs, failures)
    launch.raise_failures(failures)


def reproduce(arguments: Namespace) -> None:
    """Run a setting of the literature, and set our errors beside the published ones."""
    from tta_plugins.sweep.reproduce import describe, plan, run

    run_all, methods = _workers(arguments), arguments.methods.replace(",", " ").split()
    planned = plan(arguments.name, read_overrides(arguments.overrides), methods)
    if arguments.dry_run:
        describe(planned)
    else:
        run(planned, run_all, arguments.force)


def tune(arguments: Namespace) -> None:
    """Choose hyperparameters from a sweep's grid, on data apart from the test stream."""
    from tta_plugins.sweep import launch
    from tta_plugins.sweep.tune import Wishes, decide, plan, require_ours

    run_all, wishes = _workers(arguments), Wishes(arguments.by, arguments.on, arguments.trials)
    searches = plan(arguments.file, read_overrides(arguments.overrides), user_path(arguments.out), wishes)
    require_ours(searches)
    print(*dict.fromkeys(search.split.describe() for search in searches), sep="\n", flush=True)
    jobs = list({job.folder: job for search in searches for job in search.jobs}.values())
    if arguments.dry_run:
        return launch.list_jobs(jobs)
    current, failures = launch.complete(jobs, run_all, arguments.force)
    undecided = [search for search in searches if not decide(search, current, failures, arguments.by)]
    open_runs = [job.folder.name for search in undecided for job in search.jobs]
    launch.raise_failures({name: failures[name] for name in open_runs if name in failures})


def report(arguments: Namespace) -> None:
    """Compare finished runs and submissions: tables, statistics and plots."""
    from tta_plugins.report import comparison, published, write
    from tta_plugins.report.collect import collect

    runs, problems = collect(user_path(arguments.dir), submissions=True)
    comparisons, rows = comparison.compare(runs, arguments.combine), _listed(arguments.rows)
    comparison.rename(comparisons, arguments.rename)
    comparisons = comparison.with_rows(comparisons, rows) if rows else comparisons
    comparisons = list(map(published.with_published_rows, comparisons)) if arguments.published else comparisons
    made = write.Report(comparisons, arguments.baseline, _listed(arguments.columns))
    print(made.text(problems))
    if arguments.out:
        made.write(out := user_path(arguments.out), problems, rows, plots=not arguments.no_plots)
        print(f"\nWrote report.md, report.tex, report.csv, report.html and tables/ in {out}")


def submit(arguments: Namespace) -> None:
    """Pack finished runs into one archive for a leaderboard."""
    from tta_plugins.leaderboard import robustbench, submission, tracks
    from tta_plugins.report.collect import collect
    from tta_plugins.report.formats import printable
    from tta_plugins.report.summary import entry_lines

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
            raise UserError(f"RobustBench's format holds one run, and there are {len(runs)}. Name its folder.")
        robustbench.model_info(runs[0].record, credits)  # refuses too little before anything is written
    print(entry_lines(submission.pack(runs, out, track, credits)))
    print(f"Wrote {out}" + ("" if arguments.authors and arguments.paper else ", without --authors or --paper"))
    if arguments.robustbench:
        folder = robustbench.export(runs[0].record, credits, user_path(arguments.robustbench))
        print(f"Wrote RobustBench's format in {folder}. Its rules exclude models with an optimisation loop.")


def verify(arguments: Namespace) -> None:
    """Check all that can be derived of a submission, and say what cannot."""
    from tta_plugins.leaderboard import submission
    from tta_plugins.leaderboard.verify import CHECKED
    from tta_plugins.report.summary import entry_lines

    data_dir = user_path(arguments.data_dir) if arguments.data_dir else None
    manifest, runs = submission.verify(user_path(arguments.path), data_dir)
    print(entry_lines(manifest["entries"]))
    print(f"Verified {len(runs)} run(s). Checked:", *CHECKED, sep="\n  ")
    if data_dir:
        print("  that the labels match the local data, and which images each seed draws from it")
    print("Not checked:", *dict.fromkeys(item for each in runs for item in each.unchecked), sep="\n  ")


def fetch(arguments: Namespace) -> None:
    """Download and check what a config needs."""
    from tta_plugins.run.inputs import Inputs
    from tta_plugins.run.outputs import clean_accuracies

    inputs = Inputs(_config(arguments))
    domains = len({domain for stage in inputs.stages for domain in stage.domains})
    print(f"Ready: {len(inputs.members)} member(s) and {domains} domain(s) of {inputs.dataset.title}.")
    if arguments.check:
        print(clean_accuracies(inputs).to_text())


def list_all(arguments: Namespace) -> None:
    """Show the methods, members, data sets, settings and configs."""
    from tta_plugins.config import registry
    from tta_plugins.data.registry import DATASETS
    from tta_plugins.leaderboard.tracks import TRACKS
    from tta_plugins.models.hubs import zoo
    from tta_plugins.models.providers import PROVIDERS
    from tta_plugins.utils.robustbench import has_robustbench

    methods, problems = registry.working_methods()
    families = [kind.family for kind in DATASETS.values() if kind.family and kind.severities and has_robustbench()]
    lists = {
        "methods": [*methods, "python:MODULE:CLASS"],
        "members": [f"{prefix}:{name}" for prefix, provider in PROVIDERS.items() for name in provider.usage],
        **{f"robustbench members, {family}": list(zoo(family)) for family in families},
        "data sets": [*DATASETS, "python:MODULE:CLASS"],
        "corruptions": [*names.CORRUPTIONS, *names.EXTRA_CORRUPTIONS, names.HELD_OUT, names.CLEAN],
        "settings": [*names.SETTINGS, "episodic"],
        "tracks": list(TRACKS),
        **packaged_configs(),
    }
    for title, items in lists.items():
        print(f"{title}:", *textwrap.wrap(", ".join(items), 100, break_on_hyphens=False), sep="\n  ")
    for problem in problems:
        print(problem)


def host(arguments: Namespace) -> None:
    """Run a method inside another framework's checkout."""
    from tta_plugins.sweep import marsden

    marsden.run(marsden.find_checkout(arguments.dir), _config(arguments))


def speed(arguments: Namespace) -> None:
    """Measure images per second and peak memory."""
    from tta_plugins.sweep.marsden import find_checkout
    from tta_plugins.sweep.speed import speed_table

    first, overrides = find_config(arguments.cfg), read_overrides(arguments.overrides)
    paths = [find_config(f"{name.lower()}.yaml", first.parent) for name in _listed(arguments.methods or "")] or [first]
    sizes = [{"TEST.BATCH_SIZE": size} for size in _listed(arguments.batch_sizes or "")] or [{}]
    precisions = [choose("precision", name, ("float32", "bfloat16")) for name in arguments.precisions.split(",")]
    checkout = arguments.marsden and find_checkout(arguments.marsden)
    cases = [(path, [overrides, size]) for path, size in itertools.product(paths, sizes)]
    print(speed_table(cases, precisions, arguments.steps, arguments.trials, checkout).to_text())


def _chosen(what: str, words: list[str], known: list[str]) -> list[str]:
    chosen = [choose(what, name, known) for name in " ".join(words).replace(",", " ").strip("[]").split()]
    if not chosen:
        raise UserError(f"No {what} is named.")
    return list(dict.fromkeys(chosen))


def corrupt(arguments: Namespace) -> None:
    """Write the standard corruptions of your own clean images, as a folder data set."""
    from tta_plugins.data.corrupt import LEAST_SIDE, Recipe, domains_of, write_corruptions
    from tta_plugins.data.listing import describe_passed_over, list_domain, list_unlabelled, subfolders
    from tta_plugins.data.masks import masks_of

    standard = [*names.CORRUPTIONS, *names.EXTRA_CORRUPTIONS]
    corruptions = _chosen("corruption", arguments.corruptions or standard, [*standard, names.CLEAN])
    severities = [int(level) for level in _chosen("severity", arguments.severities, list("12345"))]
    if not LEAST_SIDE <= arguments.size <= 4096 and (arguments.size or arguments.crop or arguments.crops):
        raise UserError(f"--size must be from {LEAST_SIDE} to 4096, or 0 without --crop.")
    if arguments.crops > MOST_CROPS or (arguments.crops and arguments.crop):
        raise UserError(f"--crops takes at most {MOST_CROPS} random squares, and does not go with --crop.")
    if find_spec("imagecorruptions") is None:
        raise UserError('corrupt needs imagecorruptions-imaug: install our extra, pip install ".[corrupt]".')
    source, out = user_path(arguments.images), user_path(arguments.out)
    found, masks = list_domain(source), {}
    if subfolders(source) == ["images", "masks"]:
        names_in = list_unlabelled(source / "images", any_depth=True).names
        found = found._replace(names=[f"images/{name}" for name in names_in])
        masks, arguments.size = dict(zip(found.names, masks_of(source, names_in), strict=True)), 0
        if arguments.crop or arguments.crops or "elastic_transform" in (corruptions if arguments.corruptions else ()):
            raise UserError("--crop, --crops and elastic_transform would move the pixels away from their masks.")
        corruptions = [name for name in corruptions if name != "elastic_transform"]
    print(f"{len(found.names)} images in {source}. {describe_passed_over(found.passed_over)}", flush=True)
    domains, severity = domains_of(corruptions, severities), severities[0] if len(severities) == 1 else 0
    recipe = Recipe(arguments.seed, arguments.size, arguments.crop, severity, arguments.crops, arguments.jpeg)
    written = write_corruptions(source, found.names, out, domains, recipe, arguments.jobs or usable_cpus(), masks)
    configs = "cfgs/segmentation_folder" if masks else "cfgs/folder"
    print(f"Wrote {written} file(s). {out} holds {len(domains)} domain(s), for the configs in {configs}.")
