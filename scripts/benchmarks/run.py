"""Time spe-spark against MLlib's ALS, and print a Markdown table. Run nothing else meanwhile."""

import argparse
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

import csv_read
import events
import features
import psutil
import serving
import traffic
from fitting import Contest, Row
from processes import peak_memory, whole_job
from pyspark.sql import SparkSession


class Benchmark:
    """Each public method gives some rows of the table."""

    def __init__(self, spark: SparkSession, folder: Path, ratings: int, shape: list[int]) -> None:
        self._spark, self._folder, self._scale, self._shape = spark, folder, ratings / 10_000_000, shape

    def _contest(self, users: int, items: int, text: bool = False) -> Contest:
        side = self._scale**0.5
        return Contest(
            self._spark, self._folder, int(users * side), int(items * side), int(1e7 * self._scale), text
        )

    @cached_property
    def _main(self) -> Contest:
        return self._contest(*self._shape)

    def fit(self) -> Iterable[Row]:
        yield self._main.fit(20, "broadcast")

    def rank64(self) -> Iterable[Row]:
        yield self._main.fit(64, "broadcast")

    def cmfrec(self) -> Iterable[Row]:
        """Only after `pip install cmfrec`."""
        return (self._main.cmfrec(rank) for rank in (20, 64) if importlib.util.find_spec("cmfrec"))

    def routed(self) -> Iterable[Row]:
        return (self._main.fit(rank, "routed", 1) for rank in (20, 64))

    def blocks(self) -> Iterable[Row]:
        return map(self._main.fit_in_blocks, (32, 128))

    def default(self) -> Iterable[Row]:
        yield self._main.variant("The default fit and its list score, `broadcast`")

    def solvers(self) -> Iterable[Row]:
        for name, value in (("solver", "sgd"), ("objective", "dr"), ("objective", "mrdr")):
            yield self._main.variant(
                f"Fit with `{value}`, 10 iterations, `broadcast`", maxIter=10, tol=0, **{name: value}
            )

    def implicit(self) -> Iterable[Row]:
        return events.rows(self._main)

    def top(self) -> Iterable[Row]:
        return (self._main.top_ten(gamma) for gamma in (0.0, 1.0))

    def transform(self) -> Iterable[Row]:
        yield self._main.transform()

    def csv(self) -> Iterable[Row]:
        found = csv_read.measure(self._spark, self._main.read(), self._folder)
        yield Row("CSV with every row check, against Spark's typed read", found["ours"], found["theirs"])

    def wide(self) -> Iterable[Row]:
        contest = self._contest(200_000, 100_000)
        for gamma in (0.0, 1.0):
            with peak_memory(psutil.Process(), 1.0) as peak:
                row = contest.top_ten(gamma, compared=False)
            yield row._replace(
                work=row.work + ", 200,000 x 100,000", note=f"peak {peak[0]:.1f} GiB with the JVM"
            )

    def serving(self) -> Iterable[Row]:
        return serving.rows(Contest(self._spark, self._folder, 50_000, 100_000, 3_000_000), self._folder)

    def sparse(self) -> Iterable[Row]:
        yield self._contest(2_000_000, 200_000, text=True).fit(20, "broadcast")

    def jobs(self) -> Iterable[Row]:
        if data := os.environ.get("SPE_SPARK_DATA"):
            for name, file in (("ML-100K", "ml-100k/u.data"), ("ML-1M", "ml-1m/ratings.dat.gz")):
                yield whole_job(f"The whole `jobs/train.py` on {name}", Path(data, file), self._folder)

    def memory(self) -> Iterable[Row]:
        flags = ("--reg-param", "0.05", "--max-iter", "10", "--exchange", "broadcast")
        work = "Peak GiB of the whole job's processes, rank 20"
        yield whole_job(work, self._main.folder / "part=0", self._folder, *flags, watch=True, repeats=1)


def _print_rows(benchmark: Benchmark, names: list[str]) -> None:
    print("| Work | Ours | Theirs | Ratio | |\n|---|---|---|---|---|")
    for name in names:
        rows: Callable[[], Iterable[Row]] = getattr(benchmark, name)
        for row in rows():
            theirs = f"{row.theirs:.1f} | {row.theirs / row.ours:.1f}x" if row.theirs else "|"
            print(f"| {row.work} | {row.ours:.1f} | {theirs} | {row.note} |", flush=True)


def main() -> None:
    names = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", default=names, help=f"any of: {', '.join(names)}; default: all")
    parser.add_argument(
        "--features", action="store_true", help="time every feature of ours at three sizes instead"
    )
    parser.add_argument("--ratings", type=int, default=10_000_000, help="training ratings to simulate")
    parser.add_argument(
        "--traffic", action="store_true", help="count jobs, tasks and bytes at 32 to 512 blocks instead"
    )
    parser.add_argument(
        "--shape",
        type=int,
        nargs=2,
        default=[70_000, 10_700],
        metavar=("USERS", "ITEMS"),
        help="at 10 million ratings",
    )
    parser.add_argument("--plain", action="store_true", help="keep Spark's default serialiser and sockets")
    parser.add_argument("--master", default="local[2]", help="such as local-cluster[2,1,3072]")
    parser.add_argument("--folder", type=Path, help="keep the simulated ratings here for later runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"no such rows: {', '.join(unknown)}")

    settings = {
        "spark.driver.memory": "8g" if "cluster" not in arguments.master else "4g",
        "spark.driver.maxResultSize": "4g",
        "spark.executor.memory": "3g",
        "spark.log.level": "ERROR",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "4",
    }
    if not arguments.plain:
        settings |= {
            "spark.python.unix.domain.socket.enabled": "true",
            "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
            "spark.kryoserializer.buffer.max": "1g",
        }
    spark = SparkSession.builder.master(arguments.master).config(map=settings).getOrCreate()
    blas = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if blas != "JNIBLAS":
        raise SystemExit("MLlib has no native BLAS, so this would flatter us. Install libopenblas0-pthread.")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        benchmark = Benchmark(spark, folder, arguments.ratings, arguments.shape)
        print(f"Spark {spark.version}, {arguments.master}, {arguments.ratings:,} ratings\n")
        if arguments.features:
            print(features.measure(spark, folder, [arguments.ratings // step for step in (100, 10, 1)]))
        elif arguments.traffic:
            print(traffic.measure(benchmark._main))
        else:
            Contest(spark, folder, 10_000, 3_000, 1_000_000).warm_up()
            _print_rows(benchmark, arguments.rows)
    spark.stop()


if __name__ == "__main__":
    main()
