"""The size of the video reader pool on a shared server."""

from annotator.storage.video import ReaderPool
from annotator.team.active_users import IDLE_TIMEOUT_SECONDS, ActiveUsers


def test_reader_pool_grows_per_active_user_and_shrinks_after_timeout():
    pool, current_time = ReaderPool(), 0
    initial_size = pool.size
    active_users = ActiveUsers(pool, timer=lambda: current_time)
    active_users.record_request("ann")
    assert pool.size == initial_size
    for name in ("bob", "ann", "cleo"):
        active_users.record_request(name)
    assert pool.size == initial_size + 2
    current_time = IDLE_TIMEOUT_SECONDS - 1
    active_users.record_request("bob")
    current_time = IDLE_TIMEOUT_SECONDS + 1
    active_users.record_request("ann")
    assert pool.size == initial_size + 1


def test_acting_as_leaves_reader_pool_unchanged(project):
    initial_size = project.context.reader_pool.size
    for name in ("ann", "bob", "cleo"):
        project.acting_as(name)
    assert project.context.reader_pool.size == initial_size
