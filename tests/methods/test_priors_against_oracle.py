"""The learned priors against their dense twin, seen only through saved models.

A saved model has its last items, the items' prior as refitted to them, and the users' prior before its
refit. Its users were solved afresh at the end, so the users of the last iteration are not in it. The twin
therefore runs from a warm start, which takes its users from the saved model.
"""

from types import SimpleNamespace

import numpy as np
import oracles
import priors_oracle as dense
import pytest

from spe_spark import DebiasedMF

RANK, SIDES = 3, ("user", "item")


def matrix(column):
    return np.array(column.tolist(), float)


def uncentred(vectors, centring, side):
    """Undoes the shift that makes 0 the typical newcomer's vector."""
    if vectors.shape[1] == RANK:
        return vectors
    origins, coordinates = np.array(centring["origins"]), vectors[:, :RANK]
    bias = vectors[:, RANK] - centring["constants"][side] - coordinates @ origins[1 - side]
    return np.column_stack([coordinates + origins[side], bias])


def opened(model, folder):
    summary, tables = oracles.saved(model, folder)
    priors, sides = summary["priors"], []
    for side, table in enumerate(tables):
        scaling, prior = summary["sides"][side]["scaling"], priors["sides"][side]
        raw = np.column_stack([np.log1p(table["count"]), table["reach"], matrix(table["singular"])])
        vectors = uncentred(matrix(table["vector"]), priors["centring"][side], side)
        sides.append(
            SimpleNamespace(
                ids=table.index,
                rows=dense.Rows(vectors, matrix(table["variance"]) / dense.DOUBT, matrix(table["trust"])),
                prior=dense.Prior(
                    *(np.array(prior[key]) for key in ("variances", "coefficients", "precisions"))
                ),
                z=np.column_stack([np.ones(len(raw)), (raw - scaling["centre"]) * scaling["gain"]]),
                groups=scaling["groups"],
            )
        )
    return sides, priors["noise"]


def assert_close(found, expected):
    for name, values in expected._asdict().items():
        assert getattr(found, name) == pytest.approx(values, rel=2e-3, abs=2e-4 * np.abs(values).max()), name


@pytest.mark.parametrize("kind", ["biassvd", "lfm"])
def test_two_iterations_and_the_closing_step_equal_dense_ones(ratings, world, tmp_path, kind):
    estimator = DebiasedMF(model=kind, rank=RANK, maxIter=2, tol=0)
    earlier = estimator.fit(ratings)
    model = estimator.setInitialModel(earlier).fit(ratings)
    (start, noise), (found, found_noise) = opened(earlier, tmp_path / "a"), opened(model, tmp_path / "b")

    data = world[0].assign(weight=oracles.weights(oracles.spe(world[0])))
    data = data.assign(**{name: found[side].ids.get_indexer(data[name]) for side, name in enumerate(SIDES)})
    mean, sd = np.average(data["rating"], weights=data["weight"]), data["rating"].std(ddof=0)
    rows, priors = [each.rows for each in start], [each.prior for each in start]

    def solve(side, trust):
        z = found[side].z
        return dense.half_step(data, SIDES[side], rows[1 - side], z, priors[side], noise, trust, RANK, mean)

    def refit(side):
        return dense.refit(priors[side], rows[side], found[side].z, found[side].groups, RANK, sd)

    priors = [priors[side]._replace(W=refit(side).W) for side in (0, 1)]  # A warm start refits only W.
    losses = []
    for iteration in range(2):
        solved = []
        for side in (1, 0):
            rows[side], error = solve(side, rows[side].trust)
            solved.append((rows[side], priors[side]))
            if (iteration, side) != (1, 0):  # The model keeps what the last users were solved under.
                priors[side], noise = dense.over_relaxed(priors[side], refit(side)), error / len(data)
        losses.append(dense.loss(error, solved, len(data)))
    # The closing step forgets the users' trust, and finds it again in a first pass.
    rows[0], _ = solve(0, solve(0, np.ones(len(found[0].ids)))[0].trust)

    assert [each.loss for each in model.history.iterations] == pytest.approx(losses, rel=1e-4)
    assert found_noise == pytest.approx(noise, rel=1e-4)
    for side in (1, 0):
        assert_close(found[side].rows, rows[side])
        assert_close(found[side].prior, priors[side])
