import os
import sys
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("spark")
    settings = {
        "spark.driver.memory": "2g",
        # Tests are many short jobs, which the JVM's quick compiler serves best.
        "spark.driver.extraJavaOptions": f"-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m "
        f"-Dderby.system.home={scratch}",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
    }
    session = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("ERROR")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def real_data():
    if "SPE_SPARK_DATA" not in os.environ:
        pytest.skip("real ratings cannot be redistributed; set SPE_SPARK_DATA to a folder of them")
    return Path(os.environ["SPE_SPARK_DATA"])
