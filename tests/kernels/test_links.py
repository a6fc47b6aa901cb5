import numpy as np
import oracles
import pytest
from scipy import sparse

from spe_spark.kernels.links import Links, largest_terms, strongest, strongest_sums
from spe_spark.kernels.sparse import SparseRows

KEYS = np.arange(1, 51, dtype=np.uint64) << np.uint64(16)
BFLOAT16 = 2**-7


def sample(rows, columns, seed):
    random = np.random.default_rng(seed)
    return random.lognormal(size=(rows, columns)) * (random.random((rows, columns)) < 0.4)


def pairs_of(dense):
    rows = sparse.csr_matrix(dense)
    bounds = rows.indptr.astype(np.int64)
    return SparseRows(bounds[:-1], bounds[1:], rows.indices), rows.data


def check_keeps_the_best(cells, whole, merits, most):
    for found, row, merit in zip(oracles.linked(cells, KEYS), whole, merits, strict=True):
        kept = found > 0
        assert kept.sum() == min(most, np.count_nonzero(merit))
        assert found[kept] == pytest.approx(row[kept], rel=BFLOAT16)
        assert merit[kept].min(initial=np.inf) >= merit[~kept].max() * (1 - BFLOAT16)


@pytest.mark.parametrize("most", [1, 7, 100])
def test_a_row_keeps_its_heaviest_pairs(most):
    dense = sample(30, 50, 0) * (np.arange(30)[:, None] != 3)
    pairs, weights = pairs_of(dense)
    check_keeps_the_best(strongest(pairs, KEYS, weights, most), dense, dense, most)


@pytest.mark.parametrize("most", [1, 7, 100])
def test_a_product_keeps_its_best_entries_by_priority_and_never_the_row_itself(most):
    left, cells, priorities = sample(50, 30, 0), oracles.cells(sample(30, 50, 1)), np.linspace(0.2, 1, 50)
    product = left @ oracles.linked(cells, KEYS) * (1 - np.eye(50))
    found = strongest_sums(*pairs_of(left), Links.of(cells), priorities, KEYS, 100, most)
    check_keeps_the_best(found, product, product * priorities, most)


def test_a_sampled_row_is_scaled_up_to_all_its_pairs():
    right = Links.of(oracles.cells(np.ones((64, 50))))
    found = strongest_sums(*pairs_of(np.ones((1, 64))), right, np.ones(50), KEYS[:1], 8, 100)
    assert oracles.linked(found, KEYS).tolist() == [[0] + [64] * 49]


def test_the_two_largest_terms_are_named_in_order():
    left, right = np.array([[1, 0, 2, 4], [0, 1, 0, 0]]), np.array([[8, 9, 1, 1], [0, 0, 0, 3]])
    found = largest_terms(
        *(Links.of(oracles.cells(each)) for each in (left, right)), *np.divmod(np.arange(4), 2)
    )
    assert found.tolist() == [[1, 4], [4, 0], [2, 0], [0, 0]]


def test_links_to_more_items_than_the_first_table_holds_are_read_back():
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 2**48, 30_000, np.uint64)[rng.integers(0, 30_000, 50_000)]
    links = Links.of(np.array([((keys << 16) | 0x3FC0).astype("<u8").tobytes()], object))
    assert links.items.tolist() == sorted(set(keys.tolist()))
    assert links.items[links.columns].tolist() == keys.tolist()
    assert set(links.weights) == {1.5}
