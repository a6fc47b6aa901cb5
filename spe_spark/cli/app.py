"""The entry point of `spe-spark COMMAND` and of jobs/COMMAND.py."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from spe_spark.cli.arguments import parse
from spe_spark.errors import InputError, SpeSparkError
from spe_spark.settings.jobs import JOBS


def main(command: str | None = None) -> NoReturn:
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run a command and return its exit code. An active Spark session is used and left running."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: spe-spark COMMAND [--help] ...\n")
        print("\n".join(f"  {name:<10} {job.__doc__}" for name, job in JOBS.items()))
        return 0
    command = arguments[0]
    try:
        if command not in JOBS:
            raise InputError(f"There is no command {command!r}. The commands are {', '.join(JOBS)}.")
        job = parse(command, JOBS[command], arguments[1:])
        # Only now, so that --help and a mistyped flag do not wait for Spark and Numba.
        from spe_spark.cli.console import Console
        from spe_spark.runtime.launching import job_session

        with job_session(f"spe-spark {command}") as (spark, terminal), Console(terminal) as console:
            summary = importlib.import_module(f"spe_spark.cli.{command}").run(spark, job, console)
    except SpeSparkError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    print(f"\n{summary}")  # After Spark has stopped, so that nothing follows it.
    return 0
