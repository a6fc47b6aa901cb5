"""The plain MLlib script that jobs/train.py replaces: read, split, fit, score and save."""

import sys

from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

source, output = sys.argv[1:]
spark = SparkSession.builder.config("spark.log.level", "WARN").getOrCreate()
if separator := next(
    (sep for end, sep in ((".data", "\t"), (".dat", "::")) if source.removesuffix(".gz").endswith(end)), None
):
    ratings = spark.read.csv(source, "user int, item int, rating float, time long", sep=separator)
else:
    ratings = spark.read.parquet(source)
training, test = ratings.randomSplit([0.9, 0.1], 0)
als = ALS(rank=20, maxIter=10, regParam=0.1, coldStartStrategy="drop")
model = als.setNumBlocks(spark.sparkContext.defaultParallelism).fit(training)
print(RegressionEvaluator(labelCol="rating").evaluate(model.transform(test)))
model.write().overwrite().save(output)
