"""What decides an iteration's time on a cluster, which two cores cannot show: counts from Spark's own metrics."""

import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

from fitting import Contest
from pyspark import SparkContext

_BLOCKS = (32, 128, 512)


def _count(context: SparkContext, fit: Callable[[], object]) -> Counter[str]:
    """The driver's traffic is what tasks return, and what Python broadcasts."""
    found, broadcast, group = Counter[str](), context.broadcast, os.urandom(8).hex()

    def weighed(value: object) -> Any:
        made = broadcast(value)
        found["MB through the driver"] += os.path.getsize(made._path) / 1e6
        return made

    context.setJobGroup(group, "counted")
    with patch.object(context, "broadcast", weighed):
        fit()
    context.setLocalProperty("spark.jobGroup.id", None)
    context._jsc.sc().listenerBus().waitUntilEmpty(600_000)
    tracker, store = context.statusTracker(), context._jsc.sc().statusStore()
    jobs = tracker.getJobIdsForGroup(group)
    found["jobs"] = len(jobs)
    for number in {stage for job in jobs for stage in tracker.getJobInfo(job).stageIds}:
        stage = store.lastStageAttempt(number)
        found["tasks"] += stage.numCompleteTasks()
        found["shuffled MB"] += stage.shuffleWriteBytes() / 1e6
        found["shuffle pieces"] += stage.shuffleLocalBlocksFetched() + stage.shuffleRemoteBlocksFetched()
        found["MB through the driver"] += stage.resultSize() / 1e6
    return found


def measure(contest: Contest) -> str:
    """A Markdown table. An iteration is the difference between a fit of two and a fit of one."""
    names = ("jobs", "tasks", "shuffled MB", "shuffle pieces", "MB through the driver")
    rows = [["Blocks; ours / MLlib's", *names], ["---"] * (len(names) + 1)]
    for blocks in _BLOCKS:
        ours = partial(contest.ours, rank=20, regParam=0.05, tol=0, exchange="routed", blocks=blocks)
        fits = (lambda n, fit=ours: fit(maxIter=n), partial(contest.theirs, 20, 0.05, blocks))
        each = [[_count(contest.spark.sparkContext, partial(fit, n)) for n in (1, 2)] for fit in fits]
        cells = (" / ".join(f"{round(two[name] - one[name], 1):,g}" for one, two in each) for name in names)
        rows.append([str(blocks), *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
