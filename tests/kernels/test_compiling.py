import os
import shutil
import subprocess
import sys

from spe_spark.kernels import compiling

HEAD = "from spe_spark.kernels.compiling import compiled\n"
CALLER = HEAD + "from spe_spark.kernels.callee import inner\n@compiled\ndef outer(): return inner()\n"
PROGRAM = "from spe_spark.kernels.caller import outer; print(outer(), len(outer.stats.cache_hits))"


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    kernels = tmp_path / "spe_spark" / "kernels"
    kernels.mkdir(parents=True)
    shutil.copy(compiling.__file__, kernels)
    (kernels.parent / "__init__.py").touch()
    (kernels / "__init__.py").touch()
    (kernels / "caller.py").write_text(CALLER)

    def result_and_hits(value):
        (kernels / "callee.py").write_text(f"{HEAD}@compiled\ndef inner(): return {value}\n")
        return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True).split()

    assert [result_and_hits(value) for value in (1, 1, 22)] == [["1", "0"], ["1", "1"], ["22", "0"]]


def test_the_tile_for_narrow_registers_multiplies_rightly(tmp_path):
    script = """
import numba, numpy as np
from spe_spark.kernels import tiles
assert tiles._ROWS == 4
left, right = np.random.default_rng(0).random((2, 5, 32), np.float32)
out = np.ones((8, 32), np.float32)
numba.njit(lambda a, b, c: tiles.wide_product((a, 0, 32), (b, 0, 32), 5, (c, 0, 32), True))(left, right, out)
np.testing.assert_allclose(out, 1 + left[:, :8].T @ right, rtol=1e-5)
"""
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "-avx512f",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", script], env=os.environ | generic, check=True)
