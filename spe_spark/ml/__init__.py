"""The pyspark.ml classes and their saved format."""
