"""The entry point of `spe-spark COMMAND` and of jobs/COMMAND.py."""

import importlib
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

from spe_spark.cli.arguments import parse
from spe_spark.cli.failures import explanation, safe_traceback
from spe_spark.errors import InputError, SpeSparkError
from spe_spark.settings.jobs import JOBS
from spe_spark.settings.secrets import Redactor, redacted_name


def main(command: str | None = None) -> NoReturn:
    redactor = Redactor()
    sys.excepthook = lambda _, error, __: print(safe_traceback(error, redactor), end="", file=sys.stderr)
    sys.exit(run([command, *sys.argv[1:]] if command else sys.argv[1:], redactor))


def run(arguments: Sequence[str], redactor: Redactor | None = None) -> int:
    """Run a command and return its exit code. An active Spark session is used and left running.

    `redactor` is told the job's settings, so that the caller can print an unexpected error safely.
    """
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: spe-spark COMMAND [--help] ...\n")
        print("\n".join(f"  {name:<10} {job.__doc__}" for name, job in JOBS.items()))
        return 0
    command, redactor = arguments[0], redactor or Redactor()
    try:
        if command not in JOBS:
            raise InputError(
                f"There is no command {redacted_name(command)!r}. The commands are {', '.join(JOBS)}."
            )
        job = parse(command, JOBS[command], arguments[1:])
        redactor.add(job.locations(), getattr(job, "read_option", ()))
        # Only now, so that --help and a mistyped flag do not wait for Spark and Numba.
        from spe_spark.reports.console import Console
        from spe_spark.spark.launching import job_session

        with ThreadPoolExecutor(1) as meanwhile:  # The imports take seconds, and so does Spark's start.
            module = meanwhile.submit(importlib.import_module, f"spe_spark.jobs.{command}")
            with (
                job_session(f"spe-spark {command}") as (spark, terminal),
                Console(terminal, redactor) as console,
            ):
                summary = module.result().run(spark, job, console)
    except Exception as error:
        if (message := explanation(error, redactor)) is None:
            raise
        print(f"Error: {message}", file=sys.stderr)
        return error.exit_code if isinstance(error, SpeSparkError) else 1
    print(f"\n{redactor.own(summary)}")  # After Spark has stopped, so that nothing follows it.
    return 0
