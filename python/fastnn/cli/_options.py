"""The command's arguments."""

from __future__ import annotations

import argparse
import csv
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import fastnn as nn
from fastnn.cli._console import say
from fastnn.cli._images import DATA_SETS, OPTIMIZERS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="fastnn", description="Train and use dense neural networks.")
    parser.add_argument("--version", action="version", version=f"fastnn {nn.__version__}")
    commands = parser.add_subparsers(required=True, dest="command")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about)

    train = command("train", "train on a table or on images, and print held-out scores")
    for_tables = _add_training(train)
    _add_use(command("evaluate", "score a table's model on a file that has the target"))
    predict = command("predict", "write a prediction for each row of a file, as CSV")
    _add_use(predict)
    option = predict.add_argument
    option("--out", metavar="FILE", help="a CSV, TSV or Parquet file (default: standard output)")
    option("--proba", action="store_true", help="add each class's probability")
    option("--keep", **_COLUMNS, help="copy these columns to the output")
    command("info", "show the version, instruction set, threads, data folder and GPU")

    arguments = parser.parse_args(argv)
    if arguments.command == "train" and arguments.target is None:
        for action in for_tables:
            if getattr(arguments, action.dest) != action.default:
                train.error(f"{action.option_strings[0]} is for a table, which needs --target")
    elif arguments.command == "train":
        if arguments.data is None:
            train.error("--target needs a CSV, TSV or Parquet file")
        if arguments.optimizer:
            train.error("--optimizer is for images: a table is trained with AdamW")
    return arguments


def _add_training(train: argparse.ArgumentParser) -> list[argparse.Action]:
    """Returns the options that only a table takes."""
    option = train.add_argument
    option(
        "data",
        nargs="?",
        help=f"a CSV, TSV or Parquet file; {', '.join(DATA_SETS)}; or a folder of IDX files named "
        "as MNIST's are (default: mnist, or digits where MNIST cannot be had)",
    )
    option(
        "--hidden",
        type=_widths,
        metavar="N[,N...]",
        help="widths of the relu layers, or 0 for none (default: 128; 64,64 for a table)",
    )
    option(
        "--epochs",
        type=_count,
        metavar="N",
        help="passes over the data (default: 5; 40 for digits; at most 200 for a table)",
    )
    option("--batch-size", type=_count, metavar="N", help="(default: 32; by its size for a table)")
    option("--optimizer", type=str.lower, choices=OPTIMIZERS, help="for images (default: adam)")
    option("--lr", type=_rate, help="(default: 0.001 for adam, 0.01 for sgd, 0.005 for a table)")
    option("--seed", type=_seed, default=0, metavar="N", help="of weights and order (default: 0)")
    option("--device", **_DEVICE)

    option = train.add_argument_group("tables").add_argument
    return [
        option("--target", metavar="COLUMN", help="the column to predict"),
        option("--out", metavar="MODEL", help="where to save the model, as safetensors"),
        option("--task", choices=["classification", "regression"], help="(default: by the target)"),
        option("--drop", **_COLUMNS, help="leave these out"),
        option("--categories", **_COLUMNS, help="read these as categories"),
        option("--numbers", **_COLUMNS, help="read these as numbers, and keep them"),
        option("--cv", type=_folds, metavar="K", help="score by K-fold cross-validation"),
        option("--plots", metavar="DIR", help="draw the training and the scores in this folder"),
        *_add_layout(train),
    ]


def _add_use(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file from fastnn train --out")
    parser.add_argument("data", help="a CSV, TSV or Parquet file")
    parser.add_argument("--device", **_DEVICE)
    _add_layout(parser)


def _add_layout(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    option = parser.add_argument_group("where a table's file is unclear").add_argument
    return [
        option("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16"),
        option("--delimiter", type=_delimiter, metavar="CHAR", help="between cells; may be 'tab'"),
        option("--skip-rows", type=_seed, metavar="N", help="the lines above the header"),
        option("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','"),
        option("--date-order", choices=["dmy", "mdy"], help="day or month first"),
    ]


def _columns(text: str) -> list[str]:
    return [name for name in next(csv.reader([" ".join(text.splitlines())]), []) if name.strip()]


def _delimiter(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text) != 1 or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"{text!r} is not one character that can part cells")
    return text


def _folds(text: str) -> int:
    return _whole_number(text, 2, 2**31 - 1)


def _whole_number(text: str, least: int, most: int) -> int:
    if not (text.strip().isdecimal() and least <= int(text) <= most):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def _count(text: str) -> int:
    return _whole_number(text, 1, 2**31 - 1)


def _seed(text: str) -> int:
    return _whole_number(text, 0, 2**63 - 1)


def _widths(text: str) -> list[int]:
    return [] if text == "0" else [_count(width) for width in text.split(",")]


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


_COLUMNS: dict[str, Any] = {"type": _columns, "action": "extend", "default": [], "metavar": "A[,B]"}
_DEVICE: dict[str, Any] = {"default": "cpu", "help": "cpu, cuda or cuda:N (default: cpu)"}
