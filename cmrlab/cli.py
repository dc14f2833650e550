"""The command line: thin shells over the library."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Sequence

import cmrlab
from cmrlab.errors import InputError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cmrlab", description="3D heart motion from cine cardiac MRI.")
    parser.add_argument("--version", action="version", version=cmrlab.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    info = commands.add_parser("info", help="say which views a scan holds, and what is left out")
    info.add_argument("path", help="a DICOM folder, an ACDC folder, or a NIfTI file or folder")
    info.add_argument(
        "--view",
        action="append",
        default=[],
        metavar="VIEW=NAME",
        help="choose a view by series number, folder or file name, as in 4ch=Se6; 4ch= drops it",
    )
    info.set_defaults(run=_info)

    demo = commands.add_parser("demo", help="track a simulated heart, and compare with its true motion")
    demo.add_argument("--kind", default="normal", help="normal, dilated, hypertrophic, infarct or dyssynchrony")
    demo.add_argument("--seed", type=int, default=0)
    demo.add_argument("-o", "--out", help="a new folder to save the tracking in")
    demo.set_defaults(run=_demo)

    arguments = parser.parse_args(argv)
    try:
        arguments.run(arguments)
    except (InputError, OSError) as error:
        print(f"cmrlab: {error}", file=sys.stderr)
        return 2
    return 0


def _info(arguments: argparse.Namespace) -> None:
    views = {}
    for choice in arguments.view:
        view, equals, name = choice.partition("=")
        if not equals:
            raise InputError(f"--view takes VIEW=NAME, as in 4ch=Se6; got {choice!r}")
        views[view.lower()] = name or None
    print(cmrlab.load(arguments.path, views=views).describe())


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
