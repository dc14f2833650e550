"""The silver standard: the segmenter's ED labels carried to every frame, against its own labels there."""

import cmrlab
from benchmarks.common import chosen_methods, data_folder


def main() -> None:
    methods = chosen_methods(__doc__, ("ffd", "demons", "voxelmorph", "vit-vnet"))
    for data in (data_folder() / "sunnybrook", data_folder() / "bivme"):
        print(data.name, cmrlab.evaluate(data, methods, table="silver"), flush=True)
    # elastix would take half an hour on these.
    table = cmrlab.evaluate("phantoms", [name for name in methods if "ffd" not in name], count=5, table="silver")
    print("phantoms", table, table.t_tests(list(table)[-1]), sep="\n")


if __name__ == "__main__":
    main()
