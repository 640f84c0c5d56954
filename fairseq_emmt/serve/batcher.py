"""Dynamic batching: many threads ask for translations, and one gives their texts to the model together."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from fairseq_emmt.translate.requests import Request, Result
from fairseq_emmt.translate.translator import Translator

MAX_WAITING_REQUESTS = 128
MAX_WAITING_CHARACTERS = 1_000_000

_BATCH_CHARACTERS = 8000  # about 128 captions; a short request waits for no more than this, or one longer text
_PATIENCE = 0.2  # the share of a batch's time for which the next one waits for the same clients


class Overloaded(Exception):
    """The queue is full."""


@dataclass(eq=False)
class _Job:
    translator: Translator
    unsent: deque[Request]
    abandoned: Callable[[], bool]
    results: list[Result] = field(default_factory=list)
    answer: Future[list[Result]] = field(default_factory=Future)


class Batcher:
    """One queue for all translators, served by one thread from `with` until its end.

    Requests take turns, a text each, so a long list does not hold up a short one.
    """

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._waiting = self._characters = 0
        self._changed = threading.Condition()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="batcher", daemon=True)

    def __enter__(self) -> "Batcher":
        self._worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            for job in self._jobs:
                job.answer.cancel()
            self._changed.notify()
        self._worker.join()

    def run(
        self, translator: Translator, requests: Sequence[Request], abandoned: Callable[[], bool] = lambda: False
    ) -> list[Result]:
        """As `translator.run`, for one request or more. Raises `CancelledError` once `abandoned()`, or if closed."""
        job, size = _Job(translator, deque(requests), abandoned), sum(len(request.text) for request in requests)
        with self._changed:
            if self._waiting >= MAX_WAITING_REQUESTS or self._characters + size > MAX_WAITING_CHARACTERS:
                raise Overloaded
            if self._closed:
                job.answer.cancel()
            self._waiting, self._characters = self._waiting + 1, self._characters + size
            self._jobs.append(job)
            self._changed.notify()
        try:
            return job.answer.result()
        finally:
            with self._changed:
                self._waiting, self._characters = self._waiting - 1, self._characters - size

    def _work(self) -> None:
        clients, deadline = 0, 0.0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                # Clients that were just answered tend to ask again at once. Starting without them would split them
                # into two groups for good, and halve every batch. A lone client is never waited for.
                while len(self._jobs) < clients and not self._closed and time.monotonic() < deadline:
                    self._changed.wait(deadline - time.monotonic())
                if self._closed:
                    return
                batch = self._take()
                clients = len({*self._jobs, *(job for job, _ in batch)})
            if batch:
                start = time.monotonic()
                self._translate(batch)
                deadline = start + (1 + _PATIENCE) * (time.monotonic() - start)

    def _take(self) -> list[tuple[_Job, Request]]:
        """Texts for the translator of the job whose turn it is. The jobs that gave some go to the back."""
        for job in [job for job in self._jobs if job.answer.done() or job.abandoned()]:
            self._jobs.remove(job)
            job.answer.cancel()
        turns = deque(job for job in self._jobs if job.translator is self._jobs[0].translator)
        batch, size = [], 0
        while turns and size < _BATCH_CHARACTERS:
            job = turns.popleft()
            batch.append((job, request := job.unsent.popleft()))
            size += len(request.text)
            self._jobs.remove(job)
            if job.unsent:
                turns.append(job)
                self._jobs.append(job)
        return batch

    def _translate(self, batch: list[tuple[_Job, Request]]) -> None:
        jobs = dict.fromkeys(job for job, _ in batch)
        try:
            answered = list(zip(batch, batch[0][0].translator.run([request for _, request in batch]), strict=True))
        except Exception as error:
            for job in jobs:
                if len(jobs) > 1:  # only the request that causes a fault should suffer it
                    self._translate([entry for entry in batch if entry[0] is job])
                else:
                    job.answer.set_exception(error)
            return
        for (job, _), result in answered:
            job.results.append(result)
        for job in jobs:
            if not job.unsent:
                job.answer.set_result(job.results)
