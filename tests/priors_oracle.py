"""The learned priors, one row and one coordinate at a time in float64. The symbols are docs/methods.md's.

A vector has `rank` coordinates and then, in a biased model, its bias.
"""

from typing import NamedTuple

import numpy as np

DOUBT = 0.88
IMAGINED_RATINGS = {"user": 50, "item": 80}


class Prior(NamedTuple):
    """A row's vector has the mean z W and the variances tau2. `precisions[j]` is W's (vector, bias) ridge."""

    tau2: np.ndarray
    W: np.ndarray
    precisions: np.ndarray


class Rows(NamedTuple):
    """A side's means and variances, and its trust. Row n has the n-th smallest id."""

    x: np.ndarray
    v: np.ndarray
    trust: np.ndarray


def half_step(ratings, side, facing, z, prior, noise, trust, rank, mean):
    """A side's new `Rows`, and their expected squared error, in which each rating counts by both its trusts.

    `ratings` has row numbers in `user` and `item`, a `rating` and a `weight`.
    """
    solved, total_error = [], 0.0
    for row, own in ratings.groupby(side):
        partners = own["item" if side == "user" else "user"].to_numpy()
        y, v_y = facing.x[partners], DOUBT * facing.v[partners]
        w, t, v_t = own["weight"].to_numpy() * facing.trust[partners], own["rating"].to_numpy(), 0.0
        if y.shape[1] > rank:  # The partner's bias moves to the target, and our own faces a certain 1.
            t, v_t = t - mean - y[:, rank], v_y[:, rank].copy()
            y[:, rank], v_y[:, rank] = 1, 0
        s2 = noise / trust[row]
        data = sum(w[n] * (np.outer(y[n], y[n]) + np.diag(v_y[n])) for n in range(len(own)))
        covariance = s2 * np.linalg.inv(data + np.diag(s2 / prior.tau2))
        x = covariance @ (y.T @ (w * t) / s2 + z[row] @ prior.W / prior.tau2)

        error = w @ ((t - y @ x) ** 2 + v_y @ x**2 + v_t) + np.trace(data @ covariance)
        new_trust = (IMAGINED_RATINGS[side] + len(own)) / (IMAGINED_RATINGS[side] + error / noise)
        solved.append((x, np.diag(covariance), new_trust))
        total_error += new_trust * error
    return Rows(*map(np.array, zip(*solved, strict=True))), total_error


def refit(prior, rows, z, groups, rank, sd):
    """The prior that suits a side's new rows. `groups` labels the columns of z after its constant."""
    count, width = rows.x.shape
    start = np.array([0.13 * sd / (1 + (k / 20) ** 2) if k < rank else 0.15 * sd**2 for k in range(width)])
    imagined = np.where(np.arange(width) < rank, 30, 100)
    squares = ((rows.x - z @ prior.W) ** 2 + rows.v).sum(axis=0)
    tau2 = (squares + imagined * start) / (count + imagined)

    coefficients, determined = np.zeros((2, *prior.W.shape))
    for k in range(width):
        ridge = np.diag(prior.precisions[:, int(k == rank)] * prior.tau2[k] / start[k])
        coefficients[:, k] = np.linalg.solve(z.T @ z + ridge, z.T @ rows.x[:, k])
        # A row is evidence about W only as far as its ratings have narrowed its prior.
        evidence = np.clip(1 - rows.v[:, k].mean() / prior.tau2[k], 1e-6, 1) * z.T @ z
        determined[:, k] = np.diag(np.linalg.solve(evidence + ridge, evidence))

    # MacKay's rule, with three imagined coefficients of squared size 0.002.
    precisions = prior.precisions.copy()
    for is_bias in range(1 + (width > rank)):
        for group in set(groups):
            columns = 1 + np.flatnonzero(np.array(groups) == group)
            cells = np.ix_(columns, (np.arange(width) == rank) == is_bias)
            size = (coefficients**2 / start)[cells].sum()
            precisions[columns, is_bias] = (determined[cells].sum() + 3) / (size + 3 * 0.002)
    return Prior(tau2, coefficients, precisions)


def over_relaxed(old, new):
    tau2 = np.exp(1.7 * np.log(new.tau2) - 0.7 * np.log(old.tau2))
    return Prior(tau2, 1.6 * new.W - 0.6 * old.W, new.precisions)


def loss(error, sides, ratings):
    """From the users' error, and each side's (`Rows`, the `Prior` that they were solved under)."""
    learned = sum(np.log(prior.tau2 / rows.v).sum() for rows, prior in sides)
    return error / ratings * np.exp(learned / ratings)
