import threading

from threadpoolctl import threadpool_info, threadpool_limits

from unbraid import parallel


def get_blas_thread_count():
    return min(info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas")


def test_nested_imap_preserves_order_without_deadlock():
    with threadpool_limits(2):
        sums = parallel.imap(lambda n: sum(parallel.imap(abs, range(n))), range(30))
        assert list(sums) == [sum(range(n)) for n in range(30)]


def test_map_shares_preserves_order_and_runs_first_share_in_calling_thread():
    with threadpool_limits(2):
        results = parallel.map_shares(lambda n: (n, threading.current_thread()), range(5))
        nested = parallel.imap(lambda n: parallel.map_shares(abs, range(n)), range(4))
        assert list(nested) == [list(range(n)) for n in range(4)]
    assert [n for n, _ in results] == list(range(5))
    assert [thread is threading.current_thread() for _, thread in results] == [1, 1, 1, 0, 0]


def test_imap_runs_in_calling_thread_if_blas_has_one_thread():
    with threadpool_limits(1):
        threads = set(parallel.imap(lambda _: threading.current_thread(), range(5)))
    assert threads == {threading.current_thread()}


def test_blas_thread_count_is_restored_when_last_iterator_closes():
    with threadpool_limits(2):
        first, second = parallel.imap(abs, range(9)), parallel.imap(abs, range(9))
        next(first), next(second)
        first.close()
        assert get_blas_thread_count() == 1
        second.close()
        assert get_blas_thread_count() == 2


def test_thread_count_follows_environment_if_blas_is_not_controllable(monkeypatch):
    monkeypatch.setattr(parallel, "_find_blas_libraries", list)  # as with Apple's Accelerate
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with parallel.limit_blas_threads() as thread_count:
        assert thread_count == 3
