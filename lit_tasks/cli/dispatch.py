"""Choosing the command, and finding the shipped configs."""

import argparse
import gc
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_ROOT = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parent
COMMANDS = {
    "fit": "train, or resume the run in the run folder",
    "validate": "score a checkpoint on the validation split",
    "test": "score a checkpoint on the test split",
    "predict": "run a checkpoint on a photo, a video or a folder",
    "export": "write a checkpoint as an ONNX model or as bare weights",
    "inspect": "read a data set as training would, and report on it",
    "prepare": "convert data: pack faces, make pairs, make silhouettes",
}


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, from ``args`` or else from the command line."""
    owns_process = args is None
    args = list(sys.argv[1:] if args is None else args)
    if args and args[0] in COMMANDS:
        if owns_process:
            _import_once_and_for_all()
        _run(args[0], _with_shipped_configs(args[1:]))
        return
    name = _parser().parse_args(args).name
    shipped = _shipped_configs()
    if name is None:
        for known, path in shipped.items():
            title = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            print(f"{known:<48} {title}")
    elif name in shipped:
        print(shipped[name].read_text(encoding="utf-8"), end="")
    else:
        sys.exit(f"error: {name} is not a shipped config; `lit-tasks configs` lists them.")


def _import_once_and_for_all() -> None:
    """torch's million objects are never garbage, yet each collection would look through them."""
    gc.disable()
    importlib.import_module("lit_tasks.core")
    gc.freeze()
    gc.enable()


def _run(command: str, args: list[str]) -> None:
    # Importing torch takes seconds, which --help and configs need not spend.
    from lit_tasks.cli.console import command_output
    from lit_tasks.core.nn.distributed import ranks_end_with_leader

    with command_output(), ranks_end_with_leader():
        if command == "inspect":
            from lit_tasks.cli import inspecting

            inspecting.run(args)
        elif command == "prepare":
            from jsonargparse import auto_cli

            from lit_tasks import face, gait

            conversions = {
                "pack": face.pack_faces,
                "pairs": face.make_pair_list,
                "bin": face.make_pair_bin,
                "silhouettes": gait.pack_silhouettes,
            }
            auto_cli(conversions, args, as_positional=False, prog="lit-tasks prepare")  # type: ignore[arg-type]
        elif command in ("predict", "export"):
            from lit_tasks import inference
            from lit_tasks.runs.hardware import keep_freed_memory

            keep_freed_memory()
            _call(getattr(inference, command), args)
        else:
            from lit_tasks.cli import training

            training.run([command, *args])


def _call(function: Any, args: list[str]) -> None:
    """Like ``auto_cli``, which would take ``--config`` for its own."""
    from lit_tasks.runs.parser import ShortErrorParser

    summary = COMMANDS[function.__name__].capitalize()
    parser = ShortErrorParser(prog=f"lit-tasks {function.__name__}", description=summary)
    # Its type in Python would let the command line build a module.
    parser.add_argument("--ckpt_path", required=True, help="A checkpoint, or a file of weights.")
    parser.add_function_arguments(function, skip={"ckpt_path"}, as_group=False)
    function(**parser.parse_args(args).as_dict())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lit-tasks",
        description="Face recognition, pose, gait and image classification on Lightning.",
        epilog="Try: lit-tasks fit --config configs/face/demo.yaml",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, summary in COMMANDS.items():
        commands.add_parser(command, help=summary)
    configs = commands.add_parser("configs", help="list the shipped configs, or print one")
    configs.add_argument("name", nargs="?", help="such as configs/face/demo.yaml")
    return parser


def _shipped_configs() -> dict[str, Path]:
    paths = sorted(SHIPPED_ROOT.glob("configs/*/*.yaml"))
    return {path.relative_to(SHIPPED_ROOT).as_posix(): path for path in paths}


def _with_shipped_configs(args: list[str]) -> list[str]:
    """Point each ``--config`` that is not at hand to the installed copy."""
    shipped = _shipped_configs()
    located: list[str] = []
    for arg in args:
        if arg.startswith("--config="):
            located.append("--config")
            arg = arg.removeprefix("--config=")
        if located[-1:] in (["--config"], ["-c"]) and not Path(arg).exists():
            arg = str(shipped.get(Path(arg).as_posix(), arg))
        located.append(arg)
    return located
