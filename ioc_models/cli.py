"""The `ioc` command."""

import argparse
import io
import os
import re
import runpy
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import ioc_models as ioc
from ioc_models.data.readers.joining import expanded
from ioc_models.fitting import LAST_ITERATE
from ioc_models.storage.writing import Output, require_replaceable, write_output

_METHODS = {
    "default": None,
    "anio": ioc.ANIO(),
    "nop": ioc.NOP(),
    "suboptimality": ioc.Suboptimality(),
    "kkt": ioc.KKTResidual(),
    "one-level": ioc.OneLevel(),
    "bilevel": ioc.Bilevel(),
    "projection": ioc.Projection(),
}
_OUTPUTS: dict[str, Output] = {
    "estimates": "table of estimates",
    "save": "saved fit",
    "report": "report",
    "output": "prediction",
}
_READING = ("trial", "labels", "degrees", "radians", "rate", "sheet", "header", "transpose", "decimal", "encoding")


def _pair(text: str) -> tuple[str, str]:
    name, separator, value = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    reading = argparse.ArgumentParser(add_help=False)
    group = reading.add_argument_group("reading the data")
    group.add_argument(
        "--column", action="append", default=[], type=_pair, metavar="FILE_NAME=MODEL_NAME", help="rename a column"
    )
    group.add_argument(
        "--scale", action="append", default=[], type=_pair, metavar="NAME=FACTOR", help="multiply a column"
    )
    group.add_argument("--trial", action="append", default=[], metavar="NAME", help="a column that identifies a trial")
    group.add_argument("--degrees", action="append", default=[], metavar="NAME", help="a column to convert to radians")
    group.add_argument("--radians", action="append", default=[], metavar="NAME", help="an angle to keep as it is")
    group.add_argument("--sheet", help="the sheet of a workbook")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, where it is ambiguous")
    group.add_argument("--encoding", help="of text files that are not in UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--labels", metavar="PATTERN", help="columns from each path, as in {subject}/{condition}_*")
    group.add_argument("--rate", type=float, metavar="HZ", help="of files without a time column")
    group.add_argument("--header", type=lambda text: text.split(","), metavar="NAME,...", help="of files without one")
    group.add_argument("--transpose", action="store_true", help="each row is a signal")
    reading.add_argument("--force", action="store_true", help="replace a file that is no earlier output of its kind")
    parser = argparse.ArgumentParser("ioc", description="Recover the cost that explains recordings.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    fit = commands.add_parser("fit", parents=[reading], help="fit a model and print the summary")
    fit.add_argument("source", metavar="MODEL.py", help="a Python file that declares a model, which is run")
    fit.add_argument("data", metavar="DATA", nargs="+")
    fit.add_argument("--method", choices=list(_METHODS), default="default")
    fit.add_argument(
        "--noise", action="append", default=[], metavar="[NAME=]DEVIATION", help="of all columns, or of one"
    )
    fit.add_argument("--estimates", metavar="FILE.csv", help="write the estimates and their intervals")
    fit.add_argument("--by", metavar="COLUMN", help="the independent groups of those intervals, such as subject")
    fit.add_argument("--save", metavar="FILE.ioc", help="write the fit")
    fit.add_argument("--report", metavar="FILE.html", help="write a report")
    fit.set_defaults(run=_fit)
    predict = commands.add_parser("predict", parents=[reading], help="predict with a saved fit")
    predict.add_argument("source", metavar="FIT.ioc")
    predict.add_argument("data", metavar="DATA", nargs="+")
    predict.add_argument("--output", "-o", metavar="FILE.csv", help="default: the standard output")
    predict.set_defaults(run=_predict)
    return parser


def _check_outputs(arguments: argparse.Namespace) -> None:
    taken = [file for path in (arguments.source, *arguments.data) for file in expanded(path)]
    for output, kind in (
        (Path(path), kind) for name, kind in _OUTPUTS.items() if (path := getattr(arguments, name, None))
    ):
        if any(
            output.resolve() == path.resolve() or (output.exists() and path.exists() and output.samefile(path))
            for path in taken
        ):
            raise ioc.DataError(
                f"{output} is also an input, or another output, and would be overwritten. Choose another name."
            )
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise ioc.DataError(f"{output} cannot be written: it is a folder, or its folder does not exist.")
        if output.suffix.lower() in (".xlsx", ".xls", ".ods"):
            raise ioc.DataError(f"{output} would not be a workbook. Tables are written as CSV, so name it .csv.")
        if not arguments.force:
            require_replaceable(output, kind)
        taken.append(output)


def _model(path: str) -> ioc.Model:
    if Path(path).suffix != ".py":
        raise ioc.ModelError(f"{path} is not a .py file. The order is: ioc fit MODEL.py DATA...")
    sys.path.insert(0, str(Path(path).resolve().parent))  # as when the file is run by Python
    try:
        names = runpy.run_path(path)
    except Exception as error:  # the user's own code may raise anything
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        raise ioc.ModelError(
            f"{path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
        ) from None
    finally:
        sys.path.pop(0)
    models = {id(value): value for value in names.values() if isinstance(value, ioc.Model)}
    model = names.get("model") if isinstance(names.get("model"), ioc.Model) else next(iter(models.values()), None)
    if model is None or (len(models) > 1 and model is not names.get("model")):
        raise ioc.ModelError(f"{path} declares {len(models)} models at its top level. Name the one to fit `model`.")
    return model


def _number(text: str, option: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ioc.DataError(f"{option} needs a number, not {text!r}.") from None


def _table(arguments: argparse.Namespace, model: ioc.Model) -> pd.DataFrame:
    options = {name: getattr(arguments, name) for name in _READING}
    scale = {name: _number(factor, "--scale") for name, factor in arguments.scale}
    return ioc.read(arguments.data, model, columns=dict(arguments.column), scale=scale, check=True, **options)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _csv(table: pd.DataFrame) -> str:
    texts = {name: table[name].map(_as_text) for name in table.columns if table[name].dtype.kind == "O"}
    return table.assign(**texts).rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def _fit(arguments: argparse.Namespace) -> None:
    if arguments.by and not arguments.estimates:
        raise ioc.ModelError("--by sets the groups of the intervals that --estimates writes. Add --estimates FILE.csv.")
    model = _model(arguments.source)
    table = _table(arguments, model)
    stated = {name: _number(value, "--noise") for name, _, value in (text.rpartition("=") for text in arguments.noise)}
    noise = (dict.fromkeys(model.declaration().columns, stated.pop("")) if "" in stated else {}) | stated
    fit = ioc.fit(model, table, _METHODS[arguments.method], noise=noise or None)
    if arguments.estimates:
        # Without --by, the summary gives the same warning.
        with warnings.catch_warnings(action="always" if arguments.by else "ignore", category=ioc.TrustWarning):
            intervals = fit.intervals(by=arguments.by)
        estimates = pd.concat([fit.estimates, intervals], axis=1).rename_axis("name").reset_index()
        write_output(arguments.estimates, _csv(estimates).encode(), "table of estimates", overwrite=arguments.force)
    if arguments.save:
        fit.save(arguments.save, overwrite=arguments.force)
    if arguments.report:
        fit.report(arguments.report, overwrite=arguments.force)
    print(fit)


def _predict(arguments: argparse.Namespace) -> None:
    fit = ioc.load(arguments.source)
    if not fit.ok:
        raise ioc.FitError(
            f"{arguments.source} holds a fit that failed verification. {' '.join(fit.diagnostics.problems)}"
        )
    text = _csv(fit.predict(_table(arguments, fit.model)))
    if arguments.output:
        marked = re.sub(r',([^",\n]+)\n', r',"\1"\n', text, count=1)
        write_output(arguments.output, marked.encode(), "prediction", overwrite=arguments.force)
    else:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows console cannot show every name
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        _check_outputs(arguments)
        with warnings.catch_warnings(record=True, action="always", category=ioc.TrustWarning) as caught:
            arguments.run(arguments)
        for warning in caught:
            print(f"ioc: warning: {warning.message}", file=sys.stderr)
    except KeyboardInterrupt:
        print("ioc: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as when the output goes to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ioc.ModelError, ioc.DataError, ioc.FitError, ioc.SolverError, OSError) as error:
        hint = f" On the command line: {error.flag}" if isinstance(error, ioc.DataError) and error.flag else ""
        print(f"ioc: {str(error).removesuffix(LAST_ITERATE)}{hint}", file=sys.stderr)
        return 1
    return 0
