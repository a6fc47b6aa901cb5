"""The Spark session of a job."""

import os
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession


@contextmanager
def job_session(name: str) -> Iterator[tuple[SparkSession, bool]]:
    """The session, and whether output reaches a terminal. The user's own Spark settings always win."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # Jobs pass it only Arrow.
    if active := SparkSession.getActiveSession():
        yield active, sys.stderr.isatty()
        return
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    defaults = {"spark.log.level": "WARN", "spark.ui.showConsoleProgress": "false"}
    if submitted:
        SparkContext._ensure_initialized()
    else:
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= {
            "spark.driver.memory": "4g",
            "spark.driver.maxResultSize": "2g",
            "spark.ui.enabled": "false",
        }
    conf = SparkConf()
    for key, value in defaults.items():
        conf.setIfMissing(key, value)
    spark = SparkSession.builder.config(conf=conf).appName(name).getOrCreate()
    try:
        with ThreadPoolExecutor(1) as meanwhile:
            # The first query loads classes for seconds, on one core. On a cluster it might wait for executors.
            if conf.get("spark.master", "local[*]").startswith("local["):
                meanwhile.submit(lambda: spark.range(1).selectExpr("count(*)").toArrow())
            yield spark, _jvm_has_terminal(spark) if submitted else sys.stderr.isatty()
    finally:
        spark.stop()


def _jvm_has_terminal(spark: SparkSession) -> bool:
    """spark-submit pipes our output through the JVM, so only the JVM knows where it ends."""
    jvm: Any = spark._jvm
    console = jvm.System.console()
    return console is not None and (jvm.Runtime.version().feature() < 22 or console.isTerminal())
