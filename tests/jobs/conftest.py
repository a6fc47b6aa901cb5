import json

import pytest

from spe_spark.cli.app import run


@pytest.fixture(scope="session")
def job(spark):
    """Runs a command in the tests' own session, and returns its exit code."""
    return lambda *arguments: run([*map(str, arguments)])


@pytest.fixture(scope="session")
def train(job):
    """Trains a small model, and returns the published run's folder and metrics."""

    def train(source, output, *flags):
        assert job("train", "--input", source, "--output", output, *flags) == 0
        folder = output / (output / "LATEST").read_text().strip()
        return folder, json.loads((folder / "metrics.json").read_text())

    return train


@pytest.fixture(scope="session")
def source(world, tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "ratings.csv"
    world[0].to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def trained(train, source, tmp_path_factory):
    return train(source, tmp_path_factory.mktemp("runs"), "--rank", 3)
