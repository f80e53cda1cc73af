import resource
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import flat
from tests.soak import soak, soak_changing

pytestmark = pytest.mark.slow


def test_every_id_is_accounted_for_and_threads_and_files_stay_flat(tmp_path):
    threads, files = threading.active_count(), psutil.Process().num_fds()
    *during, after = soak(tmp_path, seed=1, epochs=30, count=600)
    assert max(usage[0] for usage in during) <= threads + 6
    assert max(usage[1] for usage in during) <= files + 20
    assert after[0] <= threads
    assert after[1] <= files


def test_augmented_and_resampled_epochs_survive_pickling_and_other_ranks_and_batch_sizes(tmp_path):
    threads, files = threading.active_count(), psutil.Process().num_fds()
    *during, after = soak_changing(tmp_path, seed=1, epochs=4, count=200)
    assert max(usage[0] for usage in during) <= threads + 6
    assert max(usage[1] for usage in during) <= files + 20
    assert after[0] <= threads
    assert after[1] <= files


@pytest.fixture(scope="module")
def thousand_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(1000):
        pq.write_table(
            pa.table({"x": np.arange(10 * number, 10 * number + 10)}), folder / f"{number:04}.parquet"
        )
    return folder


@pytest.mark.parametrize(("threads", "chunk_size"), [(0, None), (4, None), (4, 700)])
def test_a_thousand_files_under_a_limit_of_256_open_ones(thousand_files, threads, chunk_size):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        table = loader.Table(thousand_files)
        table._kind.block_size = 6  # Several blocks a file, so that cursors stay open between them.
        with loader.BatchLoader(table, 0.2, threads=threads, chunk_size=chunk_size) as batches:
            seen = [*batches, *batches.validation]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(flat(seen)) == list(range(10_000))
    assert all(batch.features[:, 0].tolist() == batch.ids.tolist() for batch in seen)
