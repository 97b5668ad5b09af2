"""A pool of subprocesses, with one thread to drive each."""

import weakref
from concurrent.futures import ThreadPoolExecutor

from ..execution.subprocess_pool import SubprocessPool


class SubprocessThreads:
    """Its subprocesses start on demand, and are killed when it is closed or garbage-collected."""

    def __init__(self, process_count: int) -> None:
        # The threads are long-lived, since Linux kills a subprocess when its parent thread exits.
        self.threads, self.pool = ThreadPoolExecutor(process_count), SubprocessPool()
        self.close = weakref.finalize(self, _shut_down, self.threads, self.pool)


def _shut_down(threads: ThreadPoolExecutor, pool: SubprocessPool) -> None:
    pool.close()
    threads.shutdown(wait=False, cancel_futures=True)
