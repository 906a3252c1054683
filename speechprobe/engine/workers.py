"""Where tasks run: threads or processes on this machine, or a Ray cluster. A task is a pure function of its item."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any
from urllib.parse import urlsplit

import loky
import psutil

from speechprobe.errors import InputError, SpeechprobeError, first_line
from speechprobe.progress import stop_signal

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Needs:
    """What a kind of task needs from this machine.

    Tasks that hold Python's lock run in processes, unless there are fewer than ``worth_a_process`` of them. The others
    run in threads, at most ``at_once``, which lets them share one model. ``torch`` tasks divide the cores among them.
    """

    worth_a_process: int | None = None
    torch: bool = False
    at_once: int | None = None
    batch: int = 1
    gpus: int = 0  # the threads take these CUDA devices in turn
    local: bool = False  # writes to this machine, so never goes to a cluster


class Workers:
    def __init__(self, jobs: int | None = None, ray: str | None = None, device: str | None = None):
        if jobs is not None and jobs < 1:
            raise InputError(f"--jobs must be at least 1, not {jobs}.")
        self.jobs = jobs or loky.cpu_count(only_physical_cores=True)
        self._may_use_gpus = device != "cpu"
        self._cleanup = ExitStack()
        self._processes: Executor | None = None
        self._ray = self._connect(ray) if ray else None

    def close(self) -> None:
        self._cleanup.close()
        self._processes = self._ray = None  # results that outlive the job repair the cache on this machine

    def map(self, task: Callable[[Any], Any], items: Iterable[Any], count: int, needs: Needs) -> Iterator[Any]:
        """Results as they finish. Items are drawn only as workers come free, so they may be large."""
        if self._ray and not needs.local:
            yield from self._on_cluster(task, iter(items), needs)
        elif needs.worth_a_process is None:
            at_once = min(self.jobs, count, needs.at_once or self.jobs)
            with _threads(at_once, self.jobs // at_once if needs.torch else None, needs.gpus) as executor:
                yield from _as_finished(executor, task, iter(items), at_once + 1)
        elif self.jobs == 1 or count * needs.batch < needs.worth_a_process:
            yield from map(task, items)
        else:
            try:
                yield from _as_finished(self._process_pool(), task, iter(items), 2 * self.jobs)
            except BrokenExecutor as error:
                raise SpeechprobeError(
                    "A worker process died, perhaps for want of memory. Try fewer --jobs."
                ) from error

    def _process_pool(self) -> Executor:
        if self._processes is None:
            pool = loky.ProcessPoolExecutor(
                self.jobs, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD
            )
            self._cleanup.callback(pool.shutdown, kill_workers=True)
            self._processes = pool
        return self._processes

    def _connect(self, address: str) -> Any:
        try:
            import ray
        except ImportError as error:
            raise InputError("--ray needs the ray extra: pip install '.[ray]' in speechprobe's folder.") from error
        if not ray.is_initialized():
            try:
                if (place := urlsplit(address if "//" in address else f"//{address}")).port:
                    socket.create_connection((place.hostname, place.port), 10).close()  # Ray would retry for minutes
                ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError) as error:
                raise InputError(f"No Ray cluster answers at {address}: {first_line(error)}") from error
            self._cleanup.callback(ray.shutdown)
        return ray

    def _on_cluster(self, task: Callable[[Any], Any], items: Iterator[Any], needs: Needs) -> Iterator[Any]:
        ray: Any = self._ray
        resources = ray.cluster_resources()
        gpus = int(needs.torch and self._may_use_gpus and "GPU" in resources)
        # max_calls=0 keeps a worker, and so its model, between tasks. Ray repeats the tasks of a worker that dies.
        remote = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0, max_retries=5)(_call)
        shared_task, pending = ray.put(task), list[Any]()
        ahead = 2 * int(resources.get("GPU" if gpus else "CPU", 1))
        try:
            while pending := pending + [
                remote.remote(shared_task, item) for item in islice(items, ahead - len(pending))
            ]:
                (done,), pending = ray.wait(pending)
                yield ray.get(done)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        finally:
            for reference in pending:
                ray.cancel(reference)


def _call(task: Callable[[Any], Any], item: Any) -> Any:
    return task(item)


def _as_finished(executor: Executor, task: Callable[[Any], Any], items: Iterator[Any], ahead: int) -> Iterator[Any]:
    pending: set[Future] = set()
    while pending := pending | {executor.submit(task, item) for item in islice(items, ahead - len(pending))}:
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        yield from (future.result() for future in done)


@contextmanager
def _threads(count: int, torch_threads: int | None, gpus: int) -> Iterator[Executor]:
    stop, turns = threading.Event(), cycle(range(gpus))

    def prepare() -> None:
        stop_signal.set(stop)
        if torch_threads:
            import torch

            torch.get_num_threads()  # a thread's first call would otherwise reset it to the process's latest setting
            torch.set_num_threads(torch_threads)
            if gpus > 1:
                torch.cuda.set_device(next(turns))

    with ExitStack() as cleanup:
        if torch_threads:
            from speechprobe.compute import threads

            cleanup.enter_context(threads(torch_threads))
        executor = ThreadPoolExecutor(count, initializer=prepare)
        cleanup.callback(executor.shutdown, cancel_futures=True)
        cleanup.callback(stop.set)
        yield executor


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while psutil.pid_exists(parent) and (os.name == "nt" or os.getppid() == parent):
            time.sleep(0.3)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
