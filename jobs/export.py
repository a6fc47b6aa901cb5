from spe_spark.cli.app import main

main("export")
