"""What every method must do. A method that is registered is tested here, with its `example` settings."""

import numpy as np
import oracles
import pytest
from pydantic.alias_generators import to_camel
from pyspark.sql import functions as F

from spe_spark import DebiasedMF, DebiasedMFModel
from spe_spark.methods.registry import METHODS
from spe_spark.model.summary import stored_name
from spe_spark.runs.checkpoints import Checkpoint
from spe_spark.settings.model import ModelSettings

BROADCAST = pytest.param("broadcast", marks=pytest.mark.classic)


@pytest.fixture(scope="module", params=METHODS, ids=lambda method: method.name)
def method(request):
    return request.param


def estimator(method, **params):
    example = {to_camel(name): value for name, value in method.example.items()}
    return DebiasedMF(**{"rank": 3, "maxIter": 2, "tol": 0} | example | params)


def unsearched(method):
    """Params that fix the settings which the method would search."""
    ladders = method(ModelSettings(**method.example)).ladders()
    return {to_camel(name): ladder.first for name, ladder in ladders.items()}


@pytest.fixture(scope="module")
def fitted(method, ratings):
    return estimator(method, maxIter=12).fit(ratings.where("user != 20"))


def test_its_example_chooses_it_and_its_predictions_follow_the_ratings(method, fitted, ratings):
    assert type(fitted.factor_model.summary.method) is method
    if fitted.getImplicitPrefs():  # What it predicts is which pairs have an event.
        pairs = ratings.select("user").distinct().crossJoin(ratings.select("item").distinct())
        ratings = pairs.join(ratings, ["user", "item"], "left").withColumn(
            "rating", F.col("rating").isNotNull().cast("int")
        )
    scored = fitted.transform(ratings).toPandas()
    assert np.corrcoef(scored["prediction"], scored["rating"])[0, 1] > 0.2


def test_a_saved_model_has_the_declared_fields_and_is_the_same_when_loaded(fitted, ratings, tmp_path):
    fitted.save(str(tmp_path))
    loaded = DebiasedMFModel.load(str(tmp_path))
    for field in loaded.factor_model.summary.method.fields():
        assert (stored_name(field.name) in loaded.factor_model.tables[0].schema.names) == field.saved
    new = ratings.where("user = 20")
    for one, other in ((loaded, fitted), (loaded.foldInUsers(new), fitted.foldInUsers(new))):
        assert oracles.predictions(one, ratings) == pytest.approx(
            oracles.predictions(other, ratings), abs=1e-6
        )


@pytest.mark.parametrize("side", ["user", "item"])
def test_a_folded_in_twin_is_predicted_like_the_original(fitted, ratings, side):
    own = ratings.where(f"{side} = 5 and user != 20")
    twin = own.withColumn(side, F.lit(1000))
    folded = getattr(fitted, f"foldIn{side.title()}s")(twin)
    original = oracles.predictions(fitted, own)
    assert oracles.predictions(folded, own).tolist() == original.tolist()
    assert np.abs(oracles.predictions(folded, twin) - original).mean() < 0.5 * original.std()


def test_a_warm_start_drops_gone_ids_learns_new_ones_and_keeps_its_head_start(method, fitted, ratings):
    tonight = ratings.where("user != 30")
    cold, warm = (
        estimator(method, maxIter=1, **unsearched(method)).setInitialModel(start).fit(tonight)
        for start in (None, fitted)
    )
    assert {20, 30} & oracles.factors(warm)[0].keys() == {20}
    assert warm.history.iterations[0].loss < cold.history.iterations[0].loss


@pytest.mark.classic
def test_an_interrupted_job_resumes(method, train, source, tmp_path, monkeypatch, capsys):
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in method.example.items()
    ]
    flags += ["--rank=2", "--max-iter=4", "--tol=0", "--checkpoint-seconds=0", "--no-gate", "--test", source]
    save, losses = Checkpoint.save_if_due, []

    def interrupt(checkpoint, fit):
        losses[:] = [each.loss for each in fit.history.iterations]
        save(checkpoint, fit) if len(losses) < 4 else 1 / 0

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save_if_due", interrupt)
        with pytest.raises(ZeroDivisionError):
            train(source, tmp_path, *flags)
    _, metrics = train(source, tmp_path, *flags)
    assert "Resuming after iteration 3" in capsys.readouterr().err
    # Learned priors resume without the users' last refit, so they gain less in the next iteration.
    tolerance = 0.07 if method.name == "learned priors" else 0.05
    found = [each["loss"] for each in metrics["training"]["iterations"]]
    assert found == pytest.approx(losses, rel=tolerance)


@pytest.mark.parametrize("exchange", [BROADCAST, "routed"])
def test_predictions_depend_on_neither_exchange_nor_partitioning(method, ratings, exchange):
    blocks = estimator(method).getSgdGrid() if method.example.get("solver") == "sgd" else 5
    fixed = unsearched(method)
    expected = oracles.predictions(
        estimator(method, exchange="local", blocks=blocks, **fixed).fit(ratings.coalesce(1)), ratings
    )
    model = estimator(method, exchange=exchange, blocks=2, **fixed).fit(ratings.repartition(3))
    assert oracles.predictions(model, ratings) == pytest.approx(expected, abs=2e-4)
