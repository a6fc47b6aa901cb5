# Sourced by the other scripts: sets up .venv, uses it, and keeps Spark on the loopback address.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
"$root/scripts/setup"
unset SPARK_HOME PYSPARK_DRIVER_PYTHON
export PATH="$root/.venv/bin:$PATH" PYSPARK_PYTHON="$root/.venv/bin/python" SPARK_LOCAL_IP=127.0.0.1
