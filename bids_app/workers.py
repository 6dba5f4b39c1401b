"""Nipype's MultiProc plugin, made to notice a dead worker, to wake as soon as a step ends, and to share out GPUs."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import count
from traceback import format_exception
from typing import Any

from nipype.pipeline.plugins.multiproc import MultiProcPlugin

from ..interfaces.base import Step
from .machine import worker_context


def set_nipype_logging(verbosity: int) -> None:
    from nipype import logging

    for logger in logging.loggers.values():
        logger.setLevel(("CRITICAL", "INFO", "DEBUG")[min(verbosity, 2)])


def _follow_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _start_worker(verbosity: int, card: str | None = None) -> None:
    """A worker must not outlive a killed run: it would write into the next one's files."""
    if card is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = card
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # All that it holds so far is modules.
    set_nipype_logging(verbosity)
    threading.Thread(target=_follow_parent, daemon=True).start()


class _ThisProcess(Executor):
    """The pool for one core, where a worker would only repeat this process's imports."""

    def submit(self, run_node: Any, /, *arguments: Any, **_: Any) -> Future:
        """Nipype's ``run_node`` is passed over, since it would take an interrupt for a failed step."""
        node, updatehash, _taskid = arguments
        future: Future = Future()
        try:
            future.set_result({"result": node.run(updatehash), "traceback": None})
        except Exception as error:
            future.set_exception(error)
        # Nipype collects garbage before every step. What outlives this one, such as a loaded kernel, is spared that.
        gc.collect()
        gc.freeze()
        return future


class Workers:
    """Processes that serve one workflow after another, so that compiled kernels are loaded once.

    Each of ``cards`` gets one more, which sees that card alone. No other opens a GPU, as that takes its memory.
    """

    def __init__(self, cores: int, verbosity: int, cards: Sequence[str] = ()) -> None:
        self.pool: Executor = _ThisProcess()
        self.card_pools: list[Executor] = []
        if cores > 1:
            self.pool = ProcessPoolExecutor(cores, worker_context(), _start_worker, (verbosity,))
            self.card_pools = [ProcessPoolExecutor(1, worker_context(), _start_worker, (verbosity, c)) for c in cards]

    def stop(self, at_once: bool) -> None:
        for process in multiprocessing.active_children() if at_once else ():
            process.terminate()
        for pool in (self.pool, *self.card_pools):
            pool.shutdown(cancel_futures=True)


def _wants_gpu(node: Any) -> bool:
    if not isinstance(node.interface, Step):
        return False
    with suppress(Exception):  # Nipype meets the same error when it starts the node, and reports it.
        node._get_inputs()
    return node.interface.wants_gpu(node.inputs)


class WatchfulPlugin(MultiProcPlugin):
    def __init__(self, workers: Workers, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args | {"raise_insufficient": False})
        self.workers = workers
        self.pool = workers.pool  # Nipype's own has started no process yet.
        self.n_gpu_procs = sys.maxsize  # Nipype would count a step's threads as cards.
        self.wants_gpu = functools.cache(lambda job: _wants_gpu(self.procs[job]))
        self.on_cards: dict[Executor, Future] = {}

    def free_cards(self) -> list[Executor]:
        return [pool for pool in self.workers.card_pools if pool not in self.on_cards or self.on_cards[pool].done()]

    def _sort_jobs(self, jobids: Any, scheduler: str = "tsort") -> list[int]:
        """By their folders, so that sessions end one after another and not all at the last moment.

        A step that finds no free card is held back, so that it keeps no core from the others.
        """
        jobids = sorted(jobids, key=lambda job: self.procs[job].output_dir())
        jobs, free, asked = super()._sort_jobs(jobids, scheduler), len(self.free_cards()), count(1)
        return [job for job in jobs if not (self.workers.card_pools and self.wants_gpu(job)) or next(asked) <= free]

    def _submit_job(self, node: Any, updatehash: bool = False) -> int:
        on_card = self.workers.card_pools and _wants_gpu(node)
        self.pool = self.free_cards()[0] if on_card else self.workers.pool
        taskid = super()._submit_job(node, updatehash)
        if on_card:
            self.on_cards[self.pool] = self._task_obj[taskid]
        return taskid

    def _async_callback(self, future: Any) -> None:
        """Results are read from the futures, where a failure is not lost as it is in a callback."""

    def _get_result(self, taskid: int) -> Any:
        future = self._task_obj[taskid]
        if not future.done() or isinstance(future.exception(), BrokenProcessPool):
            return None
        if error := future.exception():
            return {"result": None, "traceback": format_exception(error)}
        return future.result()

    def _send_procs_to_workers(self, updatehash: bool = False, graph: Any = None) -> None:
        before = self.proc_done.sum(), len(self.procs)
        try:
            super()._send_procs_to_workers(updatehash, graph)
            futures = [self._task_obj[taskid] for taskid, _ in self.pending_tasks]
            if before == (self.proc_done.sum(), len(self.procs)):
                for future in wait(futures, return_when=FIRST_COMPLETED).done:
                    if isinstance(error := future.exception(), BrokenProcessPool):
                        raise error
        except BrokenProcessPool as error:
            steps = ", ".join(self.procs[job].fullname for job in self.proc_pending.nonzero()[0])
            raise ChildProcessError(
                f"a worker was killed, perhaps for lack of memory, during {steps}. Run the same command again "
                "to resume, with more memory or a lower --nprocs"
            ) from error

    def _prerun_check(self, graph: Any) -> None:
        gc.freeze()  # Nipype collects garbage before every step; this spares it the modules and the graph.
        if all(node.n_procs == 1 for node in graph) and not self.workers.card_pools:
            self.processors *= 2  # The pool alone limits the cores, so each worker's next step can wait in its queue.

    def _postrun_check(self) -> None:
        """The pool stays up for the next workflow."""
        gc.unfreeze()
