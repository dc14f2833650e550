"""The command line: thin shells over the library."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import cmrlab
from cmrlab.errors import InputError, check_choice
from cmrlab.teaching.commands import add_commands

ALIGN_HELP = "how to line up the slices: jumps (the default), collinear or none"
TRAINING_CHANGES: dict[str, tuple[type, str]] = {
    "network": (str, "compact, paper, unet3d, vit-vnet, vit-vnet-paper, voxelmorph or segmenter"),
    "loss": (str, "paper; or tissue or in-plane for mesh networks, and mm for registration networks"),
    "start": (str, "weights to fine-tune: a file, or shipped"),
    "segmenter": (str, "a file of your own segmenter's weights, to prepare the subjects with"),
    "align": (str, "how to line up the slices: jumps, collinear or none"),
    "views": (str, "the views to read, as in sax,4ch"),
    "phantoms": (int, "how many phantoms to train on, beside any data"),
    "subjects": (int, "the most subjects of the data to train on; quick takes 10, the others all"),
    "steps": (int, "how long to train"),
    "epochs": (int, "the same, in passes over the subjects"),
    "validate_every": (int, "the steps between checkpoints; with epochs, there is one after each"),
    "batch_size": (int, "for each process"),
    "learning_rate": (float, "the highest"),
    "mixed_precision": (str, "no, bf16, fp16 or auto"),
    "seed": (int, "of the split, the first weights and the samples"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cmrlab", description="3D heart motion from cine cardiac MRI.")
    parser.add_argument("--version", action="version", version=cmrlab.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    _add_track(commands.add_parser("track", help="track one scan or a cohort, and write results and reports"))

    info = commands.add_parser("info", help="say which views a scan holds, and what is left out")
    info.add_argument("path", help="a DICOM, ACDC or NIfTI folder, a zip of one, or a NIfTI file")
    _add_view(info)
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="track a simulated heart, and compare with its true motion")
    demo.add_argument("--kind", default="normal", help="normal, dilated, hypertrophic, infarct or dyssynchrony")
    demo.add_argument("--seed", type=int, default=0)
    demo.add_argument("-o", "--out", help="a new folder to save the tracking in")
    demo.set_defaults(run=_demo)

    _add_train(commands.add_parser("train", help="train a network on phantoms or on your own scans"))
    _add_evaluate(commands.add_parser("evaluate", help="score the trackers as the two papers do"))

    lessons = commands.add_parser("lessons", help="copy the course's notebooks into a folder")
    lessons.add_argument("folder", metavar="DIR", help="lessons that it already holds stay as they are")
    lessons.set_defaults(run=_lessons)
    add_commands(commands)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (InputError, OSError, FloatingPointError) as error:
        print(f"cmrlab: {error}", file=sys.stderr)
        return 2
    return 0


def _add_view(command: argparse._ActionsContainer) -> None:
    meaning = "choose a view by series number, folder or file name, as in 4ch=Se6; 4ch= drops it"
    command.add_argument("--view", action="append", default=[], metavar="VIEW=NAME", help=meaning)


def _add_track(track: argparse.ArgumentParser) -> None:
    track.epilog = "Run the same command again to resume: only what has changed is redone."
    track.add_argument(
        "paths", nargs="+", metavar="PATH", help="scans, or one CSV file with the columns id and path"
    )
    track.add_argument("-o", "--out", required=True, help="the folder for the results")
    track.add_argument(
        "--method", default="fit", help="fit, mesh-net, vit-vnet, voxelmorph, unet3d, demons, ffd, ..."
    )
    track.add_argument(
        "--labels", default="ed", help="which of a scan's labels to use: ed (the default), none or all"
    )
    track.add_argument("--align", default="jumps", help=ALIGN_HELP)
    track.add_argument("--weights", nargs="+", help="your own, for the method's network or the segmenter")
    track.add_argument("--device", help="where to track, such as cuda; by default the CPU")
    track.add_argument("--movie", choices=["png", "gif", "mp4"], help="also render the mesh; this needs OpenGL")
    track.add_argument(
        "--overwrite",
        action="store_true",
        help="redo all, without edited labels, and replace other scans' results",
    )
    one = track.add_argument_group("for one scan; a cohort's CSV has columns for these")
    _add_view(one)
    one.add_argument("--ed", type=int, help="the end-diastolic frame, counting from 0")
    one.add_argument("--label-file", type=Path, help="NIfTI labels; if they are of one frame, give its --ed")
    many = track.add_argument_group("for a cohort")
    many.add_argument("--jobs", type=int, help="how many processes; by default up to one for each core")
    many.add_argument("--dask", metavar="ADDRESS", help="run on this Dask scheduler's workers")
    track.set_defaults(run=_track)


def _add_train(train: argparse.ArgumentParser) -> None:
    train.epilog = "Run the same command again to resume. For several processes: torchrun ... -m cmrlab train ..."
    train.add_argument("data", nargs="*", help="folders that hold a folder for each subject; by default, phantoms")
    train.add_argument("-o", "--out", required=True, help="the folder for checkpoints and history")
    train.add_argument("--recipe", default="quick", help="quick (the default), shipped or paper")
    train.add_argument("--cache", help="where to keep prepared subjects; by default OUT/cache")
    train.add_argument("--grid-search", action="store_true", help="try the paper's 18 weightings of its loss")
    changes = train.add_argument_group("changes to the recipe")
    for flag, (kind, meaning) in TRAINING_CHANGES.items():
        changes.add_argument(f"--{flag.replace('_', '-')}", type=kind, help=meaning)
    train.set_defaults(run=_train)


def _add_evaluate(evaluate: argparse.ArgumentParser) -> None:
    evaluate.add_argument(
        "data",
        nargs="*",
        default=["phantoms"],
        help="phantoms (the default), ACDC's training folder, biv-me's example, or a folder of labelled subjects",
    )
    evaluate.add_argument(
        "--table",
        default="methods",
        choices=["methods", "views", "losses", "gold", "silver"],
        help="Meng et al.'s three tables, or Upendra et al.'s two standards",
    )
    evaluate.add_argument("--methods", nargs="*", help="by default ffd, demons and the table's networks")
    evaluate.add_argument("--align", help=ALIGN_HELP)
    evaluate.add_argument(
        "--t-tests",
        metavar="ROW",
        help="test this row against the others; in gold and silver, by default the last",
    )
    evaluate.add_argument("--plot", type=Path, metavar="FILE", help="a new .png, .pdf or .svg file for box plots")
    evaluate.add_argument(
        "--weights", nargs="+", default=[], help="your own networks, which each get a row, or your segmenter"
    )
    evaluate.add_argument("--device", help="where to track, such as cuda; by default the CPU")
    evaluate.add_argument("--count", type=int, help="score only this many subjects")
    evaluate.add_argument("--runs", help="for views and losses: the folder in which to train their networks")
    evaluate.add_argument("--steps", type=int, help="for views and losses: the steps to train each network for")
    evaluate.set_defaults(run=_evaluate)


def _views(choices: list[str]) -> dict[str, str | None]:
    views = {}
    for choice in choices:
        view, equals, name = choice.partition("=")
        if not equals:
            raise InputError(f"--view takes VIEW=NAME, as in 4ch=Se6; got {choice!r}")
        views[view.lower()] = name or None
    return views


def _info(arguments: argparse.Namespace) -> None:
    print(cmrlab.load(arguments.path, views=_views(arguments.view)).describe())


def _track(arguments: argparse.Namespace) -> None:
    from cmrlab.workflows.export import REPORT
    from cmrlab.workflows.process import Settings, add_movie, process
    from cmrlab.workflows.subjects import Subject, is_table

    out, (first, *others) = Path(arguments.out).expanduser(), [Path(path).expanduser() for path in arguments.paths]
    settings = {field.name: getattr(arguments, field.name) for field in fields(Settings)}
    if others or is_table(first):
        if arguments.view or arguments.ed is not None or arguments.label_file:
            raise InputError("--view, --ed and --label-file are for one scan; a cohort's CSV has columns for them")
        rows = cmrlab.track_cohort(arguments.paths, out, arguments.jobs, arguments.dask, **settings)
        for row, path in zip(rows, arguments.paths if others else []):  # only the terminal says which is which
            print(f"{row['id']} is {path}")
        tracked, passed = sum(row["severity"] is not None for row in rows), sum(row["passed"] for row in rows)
        print(f"{tracked} of {len(rows)} subjects were tracked, and {passed} passed. Open {out / 'index.html'}")
        if not tracked:
            raise InputError("no subject could be tracked")
        return
    if arguments.jobs is not None or arguments.dask:
        raise InputError("--jobs and --dask are for a cohort")
    label_file = arguments.label_file and arguments.label_file.expanduser()
    summary = process(
        Subject("", first, label_file, arguments.ed, _views(arguments.view)), out, Settings(**settings)
    )
    for name in ("edv_ml", "ef_percent", "mass_g", "gcs_percent", "gls_percent", "grs_percent"):
        print(
            f"{name:<12}",
            f"None: {summary['reasons'][name]}" if summary[name] is None else f"{summary[name]:6.1f}",
        )
    print(f"Quality {summary['quality']['verdict']}. Open {out / REPORT}", *summary["notes"], sep="\n")
    add_movie(out, Settings(**settings))


def _demo(arguments: argparse.Namespace) -> None:
    study = cmrlab.phantom(arguments.kind, arguments.seed)
    print(study)
    start = time.perf_counter()
    tracking = cmrlab.track(study, labels="none")
    print(f"\n{tracking}, from the images alone in {time.perf_counter() - start:.1f} s\n{tracking.summary()}")

    at_ed = tracking.vertices[tracking.ed]
    truth = study.truth.move(at_ed, tracking.es)
    error, still = ((points - truth).norm(dim=1).mean() for points in (tracking.vertices[tracking.es], at_ed))
    print(f"\nMean vertex error at ES: {error:.1f} mm (with no motion: {still:.1f} mm)")
    if arguments.out:
        tracking.save(arguments.out)
        print(f"Saved to {arguments.out}")


def _lessons(arguments: argparse.Namespace) -> None:
    from cmrlab.teaching.lessons import copy_lessons, shipped_lessons

    copied, count = len(copy_lessons(arguments.folder)), len(shipped_lessons())
    kept = f" The other {count - copied} were there, and are unchanged." * (copied < count)
    print(f"Copied {copied} lessons to {arguments.folder}.{kept} Start with {shipped_lessons()[0].name}")


def _train(arguments: argparse.Namespace) -> None:
    from cmrlab.training.recipes import NETWORKS, make_plan
    from cmrlab.training.runs import grid_search, train_plan

    plan = make_plan(arguments.recipe, **{name: getattr(arguments, name) for name in TRAINING_CHANGES})
    if arguments.grid_search:
        for name, score in grid_search(plan, arguments.out, arguments.data, arguments.cache).items():
            print(f"{name:<28}{score:8.3f}")
        return
    best = max(train_plan(plan, arguments.out, arguments.data, arguments.cache), key=lambda entry: entry["score"])
    print(f"The best validation score was {best['score']:.3f}, at step {best['step']}.")
    method = NETWORKS[plan.network].method
    print(f"Use it as cmrlab.track(study, {method!r}, weights={str(Path(arguments.out, 'best.safetensors'))!r})")


def _evaluate(arguments: argparse.Namespace) -> None:
    from cmrlab.workflows import evaluation

    if plot := arguments.plot and arguments.plot.expanduser():
        check_choice("--plot's ending", plot.suffix.lower(), (".png", ".pdf", ".svg"))
        if plot.exists() or not plot.parent.is_dir() or len(arguments.data) > 1:
            raise InputError(f"--plot takes a new file in a folder that exists, and one set of data; got {plot}")
    for data in arguments.data:
        if arguments.table in evaluation.TABLES:
            if arguments.runs or arguments.steps:
                raise InputError("--runs and --steps belong to --table views and --table losses")
            options = {
                name: getattr(arguments, name) for name in ("methods", "weights", "count", "device", "table")
            }
            table = evaluation.evaluate(data, **options, align=arguments.align or "jumps")
        elif (
            arguments.runs is None
            or data != "phantoms"
            or arguments.weights
            or arguments.methods
            or arguments.align
        ):
            raise InputError(
                f"--table {arguments.table} needs --runs FOLDER, and takes no data, methods, weights or align"
            )
        else:
            steps = evaluation.ABLATION_STEPS if arguments.steps is None else arguments.steps
            table = evaluation.ablate(arguments.table, arguments.runs, steps, arguments.count, arguments.device)
        print(table, flush=True)
        if plot:
            table.plot().savefig(plot, dpi=150)
        if arguments.t_tests or (
            arguments.table in ("gold", "silver") and min(len(table), len(table["none"])) > 1
        ):
            print(table.t_tests(arguments.t_tests or list(table)[-1]), flush=True)
