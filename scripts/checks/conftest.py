import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Jobs:
    """Runs the jobs through spark-submit."""

    def command(self, name, *flags, spark=()):
        return [
            *map(
                str,
                (
                    "spark-submit",
                    "--properties-file",
                    ROOT / "conf/local.conf",
                    *spark,
                    ROOT / f"jobs/{name}.py",
                    *flags,
                ),
            )
        ]

    def start(self, name, *flags, spark=(), **options):
        command = self.command(name, *flags, spark=spark)
        return subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
        )

    def run(self, name, *flags, spark=(), **options):
        process = self.start(name, *flags, spark=spark, **options)
        output = process.communicate()[0]
        assert process.returncode == 0, "\n".join(
            line for line in output.splitlines() if "\tat " not in line
        )[-5000:]
        return output

    def metrics(self, folder):
        return json.loads((folder / (folder / "LATEST").read_text().strip() / "metrics.json").read_text())


@pytest.fixture(scope="session")
def jobs():
    return Jobs()


@pytest.fixture(scope="session")
def source(jobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    jobs.run("simulate", "--output", folder)
    return folder / "ratings"
