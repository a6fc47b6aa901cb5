import numpy as np
import oracles
import pandas as pd
import pytest
from pyspark.sql import functions as F

from spe_spark import DebiasedMF, InputError
from spe_spark.data.simulator import simulate
from spe_spark.settings.simulation import SimulationSettings


def test_rescaled_ratings_give_rescaled_predictions(spark, ratings, model):
    pairs = ratings.select("user", "item").union(spark.createDataFrame([(-1, 3), (3, -1), (-1, -1)]))
    rescaled = DebiasedMF(rank=4, maxIter=8).fit(ratings.withColumn("rating", 10 * F.col("rating") - 30))
    assert oracles.predictions(rescaled, pairs) == pytest.approx(
        10 * oracles.predictions(model, pairs) - 30, abs=5e-3
    )


def test_an_item_with_attributes_and_no_ratings_gets_a_real_vector(spark):
    random = np.random.default_rng(0)
    taste, genre = random.choice([-1, 1], 150), np.arange(62) % 2
    users, items = np.nonzero(random.random((150, 60)) < 0.3)
    values = 3 + taste[users] * (2 * genre[items] - 1) + random.normal(0, 0.3, len(users))
    ratings = spark.createDataFrame(pd.DataFrame({"user": users, "item": items, "rating": values}))
    table = spark.createDataFrame(
        pd.DataFrame({"item": np.arange(62), "genres": np.array(["drama|old", "comedy"])[genre]})
    )
    model = DebiasedMF(rank=3).setItemAttributes(table).fit(ratings)

    unrated = spark.createDataFrame(
        [(user, item) for user in range(150) for item in (60, 61)], "user long, item long"
    )
    expected = 3 + np.outer(taste, [-1, 1]).ravel()
    assert np.abs(oracles.predictions(model, unrated) - expected).mean() < 0.3


def test_the_selection_prior_learns_taste_from_what_was_chosen(spark):
    """Each user rates a few items of one half of the catalogue, and likes item 0 if it is the first half."""
    random = np.random.default_rng(0)
    chosen = [
        (u, int(i) + 1 + 20 * (u % 2), random.normal(3, 0.3))
        for u in range(600)
        for i in random.choice(20, 6, replace=False)
    ]
    probes = [(u, 0, 5.0 - 4 * (u % 2)) for u in range(600)]
    training, test = (
        spark.createDataFrame(rows, "user int, item int, rating double")
        for rows in (chosen + probes[:400], probes[400:])
    )
    with_prior, without = (
        oracles.rmse(DebiasedMF(rank=2, selectionPrior=on).fit(training), test) for on in (True, False)
    )
    assert with_prior < 1 < without


def test_a_new_user_is_predicted_like_the_users_with_the_fewest_ratings(world, model):
    users, items = oracles.factors(model)
    likeness = world[0]["user"].value_counts()[list(users)] ** -2.0
    users["typical"] = np.average([*users.values()], axis=0, weights=likeness)
    for item, vector in items.items():
        assert vector[-1] == pytest.approx(oracles.unclipped(users, items, 0, "typical", item), abs=0.25)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"regParam": 0.0},
        {"model": "lfm"},
        {"solver": "sgd"},
        {"objective": "mrdr"},
        {"propensity": "logistic"},
    ],
)
@pytest.mark.parametrize(
    "rows",
    [
        [(1, 1, 4.0)],
        [(1, item, float(item)) for item in range(-2, 3)],
        [(user, 1, float(user)) for user in range(5)],
        [(user, item, float(user == item == 0)) for user in range(4) for item in range(3)],
    ],
    ids=["one rating", "one user", "one item", "all but one equal"],
)
def test_degenerate_ratings_give_predictions_on_their_scale(spark, rows, params):
    frame, values = (
        spark.createDataFrame(pd.DataFrame(rows, columns=["user", "item", "rating"])),
        [row[2] for row in rows],
    )
    model = DebiasedMF(rank=8, maxIter=5, **params).fit(frame)
    pairs = pd.DataFrame([*rows, (99, 1, 0.0), (1, 99, 0.0), (99, 99, 0.0)], columns=frame.columns)
    predictions = oracles.predictions(model, spark.createDataFrame(pairs))
    assert len(predictions) == len(pairs)
    assert ((min(values) <= predictions) & (predictions <= max(values))).all()
    # Clipping would hide a vector that is not finite.
    assert all(np.isfinite(each.toPandas()["vector"].tolist()).all() for each in model.exportVectors())


def test_no_ratings_is_an_error(ratings):
    with pytest.raises(InputError, match="no ratings"):
        DebiasedMF().fit(ratings.limit(0))


@pytest.mark.parametrize("params", [{}, {"regParam": 0.05}], ids=["learned", "fixed"])
def test_right_propensities_cut_the_error_on_random_ratings_by_a_quarter(spark, params):
    reference = SimulationSettings(
        users=943, items=1682, ratings=79_306, random_ratings=20_000, user_skew=0, item_skew=0
    )
    chosen, random = (draw.rows(np.arange(943)).to_pandas() for draw in simulate(reference))
    random = random.sample(frac=1, random_state=0)
    training, sample, test = map(spark.createDataFrame, (chosen, random[:1000], random[1000:]))
    errors = {
        name: oracles.rmse(DebiasedMF(propensity=name, **params).setRandomRatings(sample).fit(training), test)
        ** 2
        for name in ("none", "column", "naive-bayes")
    }
    assert max(errors["column"], errors["naive-bayes"]) < min(
        0.75 * errors["none"], random["rating"][1000:].var()
    )


def test_an_unknown_user_is_taken_for_one_of_those_who_arrived_lately(spark):
    random = np.random.default_rng(0)
    users, items = np.nonzero(random.random((330, 60)) < 0.4)
    is_late = users >= 305
    rows = pd.DataFrame({"user": users, "item": items, "timestamp": random.integers(0, 1000, len(users))})
    rows["timestamp"] += 1000 * is_late
    rows["rating"] = 2.5 + 1.5 * is_late + random.normal(0, 0.3, len(users))
    unknown = spark.range(60).selectExpr("-1L user", "id item")
    timed, untimed = (
        oracles.predictions(
            DebiasedMF(rank=2, timestampCol=column).fit(spark.createDataFrame(rows)), unknown
        ).mean()
        for column in ("timestamp", None)
    )
    assert untimed == pytest.approx(rows["rating"].mean(), abs=0.1)
    assert timed > untimed + 0.2


def test_training_stops_once_further_iterations_would_hardly_move_the_predictions(ratings):
    stopped, whole = (DebiasedMF(rank=4, maxIter=80, tol=tol).fit(ratings) for tol in (3e-4, 0))
    found, final = (
        model.transform(ratings).toPandas().sort_values(["user", "item"]) for model in (stopped, whole)
    )
    assert len(stopped.history.iterations) < 30
    assert stopped.history.stopped_by == "convergence"
    moved = np.mean((found["prediction"].to_numpy() - final["prediction"].to_numpy()) ** 2)
    assert moved < 0.003 * np.mean((final["prediction"] - final["rating"]) ** 2)
