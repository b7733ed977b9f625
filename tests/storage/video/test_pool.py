"""The LRU pool of readers."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest.mock import Mock

from annotator.storage.video import ReaderPool
from annotator.storage.video.pool import DEFAULT_POOL_SIZE
from tests.storage.video.frame_checks import read_pattern_index


def list_closed_indices(readers):
    return [index for index, reader in enumerate(readers) if reader.close.called]


def test_pool_closes_least_recently_used_reader():
    pool = ReaderPool(lambda source: Mock())
    readers = [pool(source) for source in range(DEFAULT_POOL_SIZE)]
    assert pool(0) is readers[0]
    pool("another")
    assert list_closed_indices(readers) == [1]
    pool.close()
    assert all(reader.close.call_count == 1 for reader in readers)


def test_pool_grows_and_shrinks_with_size():
    pool = ReaderPool(lambda source: Mock())
    pool.size = 5
    readers = [pool(source) for source in range(5)]
    assert list_closed_indices(readers) == []
    pool.size = 2
    assert pool(0) is readers[0]
    assert list_closed_indices(readers) == [1, 2, 3]


def test_pool_shares_one_reader_between_concurrent_openers():
    barrier = Barrier(2, timeout=60)
    opened_readers = []

    def open_after_barrier(source):
        barrier.wait()
        opened_readers.append(reader := Mock())
        return reader

    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(ReaderPool(open_after_barrier), ["clip", "clip"])
    assert first is second
    assert [reader for reader in opened_readers if not reader.close.called] == [first]


def test_pool_and_readers_remain_usable_after_close(corpus_directory, probe_video):
    source = probe_video(corpus_directory / "h264_bframes.mp4")
    pool = ReaderPool()
    reader = pool(source)
    images = reader.frames(range(3))
    assert read_pattern_index(next(images)) == 0
    assert read_pattern_index(reader.frame(40)) == 40
    pool.close()
    assert [read_pattern_index(image) for image in images] == [1, 2]
    assert read_pattern_index(reader.frame(41)) == 41
    assert read_pattern_index(pool(source).frame(9)) == 9
