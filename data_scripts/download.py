"""Download the two public sets of real scans that the lessons, tests and benchmarks can use.

    python data_scripts/download.py data [--sets bivme]

Each file comes from a pinned commit, and is kept only if its checksum is right. Run it again to resume.
"""

from __future__ import annotations

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pooch
from tqdm.auto import tqdm

GITHUB = "https://raw.githubusercontent.com"
CHECKSUMS = Path(__file__).with_name("checksums")


class DataSet(NamedTuple):
    url: str
    folders: dict[str, str]  # from each folder there to its place here
    credit: str


SETS = {
    "bivme": DataSet(
        f"{GITHUB}/UOA-Heart-Mechanics-Research/biv-me/d01024f8d824a7600cab3daf24b63d202f127d87",
        {"example/dicoms/": "dicoms/", "example/guidepoints/default/patient1/": "guidepoints/"},
        "Apache-2.0. Cite Dillon et al., FIMH 2025, doi:10.1007/978-3-031-94562-5_34.",
    ),
    "sunnybrook": DataSet(
        f"{GITHUB}/kwu93/image-segmentation/932d305f5a4ebdf7f2873cc6723a4e5e919efad7",
        {
            "final_data/dicoms/SCD0000101/": "SCD0000101/dicoms/",
            "final_data/dicoms/SCD0000201/": "SCD0000201/dicoms/",
            "final_data/contourfiles/SC-HF-I-1/": "SCD0000101/contours/",
            "final_data/contourfiles/SC-HF-I-2/": "SCD0000201/contours/",
        },
        "CC0. Cite Radau et al., MIDAS Journal, hdl.handle.net/10380/3070.",
    ),
}


def registry(data_set: DataSet, checksums: Path) -> dict[str, tuple[str, str]]:
    """Each file's name here, with its path there and its SHA-256."""
    lines = map(str.split, checksums.read_text(encoding="utf-8").splitlines())
    return {
        here + path.removeprefix(there): (path, sha256)
        for path, sha256 in lines
        for there, here in data_set.folders.items()
        if path.startswith(there)
    }


def download(data_set: DataSet, checksums: Path, folder: Path) -> None:
    """Fetch the files that `folder` lacks. One that is there but differs may be the user's, so it is refused."""
    files = registry(data_set, checksums)
    for name, (_, sha256) in files.items():
        if (folder / name).exists() and pooch.file_hash(folder / name) != sha256:
            raise ValueError(f"{folder / name} differs from the published file; move it, or give another folder")

    def fetch(name: str) -> None:
        path, sha256 = files[name]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(f"{data_set.url}/{path}", sha256, name, folder)

    pooch.get_logger().setLevel("WARNING")
    with ThreadPoolExecutor(8) as pool:
        list(tqdm(pool.map(fetch, files), folder.name, len(files)))


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="each set gets a folder of its name in here")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    arguments = parser.parse_args(argv)
    for name in arguments.sets:
        folder = arguments.folder.expanduser() / name
        try:
            download(SETS[name], CHECKSUMS / f"{name}.txt", folder)
        except (OSError, ValueError) as error:
            print(f"{name} is incomplete: {error}", file=sys.stderr)
            return 2
        print(f"{folder} is complete. {SETS[name].credit}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
