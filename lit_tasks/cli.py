"""The ``lit-tasks`` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_ROOT = PACKAGE if (PACKAGE / "configs").is_dir() else PACKAGE.parent
TRAINER_COMMANDS = {
    "fit": "train, or resume the run in the run folder",
    "validate": "score a checkpoint on the validation split",
    "test": "score a checkpoint on the test split",
}


def main(args: Sequence[str] | None = None) -> None:
    """Run a command, from ``args`` or else from the command line."""
    args = list(sys.argv[1:] if args is None else args)
    if args and args[0] in TRAINER_COMMANDS:
        # Importing torch takes seconds, which --help and configs need not spend.
        from lit_tasks.core.task_cli import run

        run(_with_shipped_configs(args))
        return
    if args[:1] == ["prepare"]:
        _prepare(args[1:])
        return
    name = _parser().parse_args(args).name
    shipped = _shipped_configs()
    if name is None:
        for known, path in shipped.items():
            title = path.read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")
            print(f"{known:<44}{title}")
    elif name in shipped:
        print(shipped[name].read_text(encoding="utf-8"), end="")
    else:
        sys.exit(f"error: {name} is not a shipped config; `lit-tasks configs` lists them.")


def _prepare(args: list[str]) -> None:
    from jsonargparse import auto_cli

    from lit_tasks import face, gait
    from lit_tasks.core.console import command_output

    conversions = {
        "pack": face.pack_faces,
        "pairs": face.make_pair_list,
        "bin": face.make_pair_bin,
        "silhouettes": gait.pack_silhouettes,
    }
    with command_output():
        auto_cli(conversions, args, as_positional=False, prog="lit-tasks prepare")  # type: ignore[arg-type]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lit-tasks",
        description="Face recognition, pose, gait and image classification on Lightning.",
        epilog="Try: lit-tasks fit --config configs/face/demo.yaml",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command, summary in TRAINER_COMMANDS.items():
        commands.add_parser(command, help=summary)
    commands.add_parser("prepare", help="convert data: pack faces, make pairs, align silhouettes")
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
