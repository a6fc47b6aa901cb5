"""An Airflow 3 DAG for the nightly jobs. A retry repeats the run id, so it resumes or does nothing."""

from datetime import datetime

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import DAG

HOME, RUNS = "/opt/spe-spark", "hdfs:///runs"
ARGUMENTS = {
    "train": ["--input", "hdfs:///ratings", "--output", RUNS, "--warm-start", RUNS, "--run-id", "{{ ds }}"],
    "recommend": ["--model-dir", RUNS, "--output", "hdfs:///lists"],
}

with DAG("spe_spark", schedule="30 2 * * *", start_date=datetime(2027, 1, 1), catchup=False):
    train, recommend = (
        SparkSubmitOperator(
            task_id=job,
            application=f"{HOME}/jobs/{job}.py",
            application_args=arguments,
            properties_file=f"{HOME}/conf/cluster.conf",
            archives=f"{HOME}/dist/environment.tar.gz#environment",
            retries=2,
        )
        for job, arguments in ARGUMENTS.items()
    )
    train >> recommend
