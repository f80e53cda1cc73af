import resource
import threading

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import loader
from tests.fakes import flat
from tests.soak import soak, soak_changing, soak_collections

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("run", "epochs", "count"), [(soak, 15, 300), (soak_changing, 4, 100), (soak_collections, 2, 100)]
)
def test_every_id_is_accounted_for_and_threads_and_files_stay_flat(tmp_path, run, epochs, count):
    threads, files = threading.active_count(), psutil.Process().num_fds()
    *during, after = run(tmp_path, seed=1, epochs=epochs, count=count)
    assert max(usage[0] for usage in during) <= threads + 6
    assert max(usage[1] for usage in during) <= files + 20
    assert after[0] <= threads
    assert after[1] <= files


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(400):
        pq.write_table(
            pa.table({"x": np.arange(10 * number, 10 * number + 10)}), folder / f"{number:04}.parquet"
        )
    return folder


@pytest.mark.parametrize(("threads", "chunk_size"), [(0, None), (4, None), (4, 700)])
def test_400_files_under_a_limit_of_256_open_ones(many_files, threads, chunk_size):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        table = loader.Table(many_files)
        table._kind.block_size = 6  # Several blocks a file, so that cursors stay open between them.
        with loader.BatchLoader(table, 0.2, threads=threads, chunk_size=chunk_size) as batches:
            seen = [*batches, *batches.validation]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(flat(seen)) == list(range(4000))
    assert all(batch.features[:, 0].tolist() == batch.ids.tolist() for batch in seen)
