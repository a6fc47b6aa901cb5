"""The job that exports vectors."""

from pyspark.sql import SparkSession

from spe_spark.cli.console import Console
from spe_spark.cli.results import Destination
from spe_spark.ml.runs import Runs
from spe_spark.runtime.block import Side
from spe_spark.scoring.recommending import index_vectors
from spe_spark.settings.jobs import ExportJob


def run(spark: SparkSession, job: ExportJob, console: Console) -> str:
    destination, source = Destination(spark, job), Runs(spark, job.model_dir).resolve()
    with console.stage(f"Exporting run {source.id}"):
        vectors = index_vectors(source.model().trained, Side.USER if job.side == "users" else Side.ITEM)
        rows = destination.write(vectors, {"run_id": source.id})
    return f"Wrote the vectors of {rows:,} {job.side} from run {source.id} to {job.output}."
