"""The verdict on sound and on damaged scans: ACDC's 20 validation patients, and 5 unseen phantoms."""

from collections import Counter
from itertools import chain

import cmrlab
from benchmarks.common import data_folder
from benchmarks.damage import DAMAGES, damaged
from cmrlab.workflows.cases import find_cases
from cmrlab.workflows.tables import Table

COLUMNS = ("Refused", "Wrong, caught", "Wrong, missed", "Right, passed", "Right, failed")


def is_wrong(found: dict, sound: dict) -> bool:
    """Beside the undamaged scan: no measures, or off by 15 % in EDV or mass, 8 points in EF, or 4 in strain."""
    limits = {
        "edv_ml": 0.15 * sound["edv_ml"],
        "mass_g": 0.15 * sound["mass_g"],
        "ef_percent": 8,
        "gcs_percent": 4,
    }
    return any(found[name] is None or abs(found[name] - sound[name]) > limit for name, limit in limits.items())


def main() -> None:
    counts: dict[str, Counter[str]] = {name: Counter() for name in DAMAGES}
    for case in chain(find_cases(data_folder() / "acdc" / "training"), find_cases("phantoms", 5)):
        for name, count in counts.items():
            try:
                tracking = cmrlab.track(damaged(case.study, name))
            except cmrlab.InputError:
                count["Refused"] += 1
                continue
            if name == "sound":
                sound = tracking.summary()
            passed = tracking.quality().passed
            count[COLUMNS[1 + passed] if is_wrong(tracking.summary(), sound) else COLUMNS[4 - passed]] += 1
    table = Table("The verdict on 25 hearts")
    for name, count in counts.items():
        table.add(name, {column: count[column] for column in COLUMNS})
    print(table)


if __name__ == "__main__":
    main()
