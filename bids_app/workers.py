"""Nipype's MultiProc plugin, made to notice a dead worker and to wake as soon as a step ends."""

import gc
import multiprocessing
import os
import signal
import threading
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from traceback import format_exception
from typing import Any

from nipype.pipeline.plugins.multiproc import MultiProcPlugin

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


def _start_worker(verbosity: int) -> None:
    """A worker must not outlive a killed run: it would write into the next one's files."""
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
    """Processes that serve one workflow after another, so that compiled kernels are loaded once."""

    def __init__(self, count: int, verbosity: int) -> None:
        self.pool: Executor = _ThisProcess()
        if count > 1:
            self.pool = ProcessPoolExecutor(count, worker_context(), _start_worker, (verbosity,))

    def stop(self, at_once: bool) -> None:
        for process in multiprocessing.active_children() if at_once else ():
            process.terminate()
        self.pool.shutdown(cancel_futures=True)


class WatchfulPlugin(MultiProcPlugin):
    def __init__(self, workers: Workers, plugin_args: dict[str, Any]) -> None:
        super().__init__(plugin_args | {"raise_insufficient": False})
        self.pool = workers.pool  # Nipype's own has started no process yet.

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
        if all(node.n_procs == 1 for node in graph):
            self.processors *= 2  # The pool alone limits the cores, so each worker's next step can wait in its queue.

    def _postrun_check(self) -> None:
        """The pool stays up for the next workflow."""
        gc.unfreeze()
