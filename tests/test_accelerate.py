"""A loader under Hugging Face's accelerate."""

import itertools

import pytest
from accelerate import Accelerator

import loader
from tests.fakes import ids_of, numbers

pytestmark = pytest.mark.slow


def prepared():
    accelerator = Accelerator(cpu=True)
    batches = accelerator.prepare(loader.BatchLoader(numbers(40), batch_size=4, chunk_size=16))
    accelerator.register_for_checkpointing(batches)
    return accelerator, batches


def test_a_registered_loader_goes_on_where_the_checkpoint_was_saved(tmp_path):
    accelerator, batches = prepared()
    loop = iter(batches)
    list(itertools.islice(loop, 3))
    accelerator.save_state(tmp_path)
    expected = [ids_of(loop), ids_of(batches)]
    accelerator, batches = prepared()
    accelerator.load_state(tmp_path)
    assert [ids_of(batches), ids_of(batches)] == expected
    assert len(expected[0]) == 7


def test_skip_first_batches_names_the_way_that_works():
    accelerator, batches = prepared()
    with pytest.raises(AttributeError, match="register_for_checkpointing"):
        accelerator.skip_first_batches(batches, 3)
    assert not hasattr(batches, "dataset")
