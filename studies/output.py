"""The command line and the files that every study shares."""

import argparse
from pathlib import Path

import matplotlib as mpl

mpl.use("Agg")


def arguments(description, name, **options):
    """Each option is (default, help). One without a default is a required path."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("results") / name, help="folder for tables and figures")
    for option, (default, text) in options.items():
        if default is None:
            parser.add_argument(option, type=Path, help=text)
        else:
            parser.add_argument(
                f"--{option}",
                type=type(default),
                default=default,
                help=f"{text} (default: {default})".replace("%", "%%"),
            )
    parsed = parser.parse_args()
    parsed.out.mkdir(parents=True, exist_ok=True)
    return parsed


def table(frame, folder, name, index=True):
    frame.to_csv(folder / f"{name}.csv", index=index)
    print(f"\n{name}\n{frame.to_string(float_format='{:.5g}'.format, index=index)}", flush=True)


def figure(picture, folder, name):
    from matplotlib import pyplot

    picture.savefig(folder / f"{name}.png", dpi=110)
    pyplot.close(picture)
