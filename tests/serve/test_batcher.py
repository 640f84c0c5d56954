"""The queue, with a translator whose every batch the test sees and lets through."""

import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import Queue

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.serve.batcher import MAX_WAITING_CHARACTERS, Batcher, Overloaded
from fairseq_emmt.translate.requests import Request, Result


class Shouter:
    def __init__(self, mark="", held=False):
        self.mark, self.batches, self.gate = mark, Queue(), threading.Event()
        if not held:
            self.gate.set()

    def run(self, requests):
        self.batches.put(texts := [request.text for request in requests])
        assert self.gate.wait(30) and "poison" not in texts
        return [Result(self.mark + text.upper(), 1.0, (), None) for text in texts]


def ask(batcher, translator, texts, *more):
    return [result.translation for result in batcher.run(translator, [Request(text) for text in texts], *more)]


def queue_up(pool, batcher, translator, texts, *more):
    """Ask from another thread, and return once the request is in the queue. The translator must be held."""
    before, answer = len(batcher._jobs), pool.submit(ask, batcher, translator, texts, *more)
    while len(batcher._jobs) == before and not answer.done():
        time.sleep(0.001)
    return answer


@pytest.fixture
def busy():
    """A batcher whose translator is held in its first batch."""
    with ThreadPoolExecutor(40) as pool, Batcher() as batcher:
        pool.submit(ask, batcher, translator := Shouter(held=True), ["first"])
        assert translator.batches.get(timeout=30) == ["first"]
        yield pool, batcher, translator
        translator.gate.set()


@given(st.lists(st.tuples(st.sampled_from("AB"), st.lists(st.integers(0, 5000), min_size=1, max_size=6)), max_size=12))
def test_each_request_gets_its_own_texts_in_order_from_its_own_translator(requests):
    translators = {mark: Shouter(mark) for mark in "AB"}
    asked = [
        (mark, [f"{n}.{m}" + "x" * size for m, size in enumerate(sizes)]) for n, (mark, sizes) in enumerate(requests)
    ]
    with ThreadPoolExecutor(12) as pool, Batcher() as batcher:
        answers = list(pool.map(lambda one: ask(batcher, translators[one[0]], one[1]), asked))
    assert answers == [[mark + text.upper() for text in texts] for mark, texts in asked]


def test_waiting_requests_share_a_batch_and_a_long_list_does_not_hold_them_up(busy):
    long = queue_up(*busy, [f"{n} {'x' * 100}" for n in range(500)])
    short = [queue_up(*busy, [f"text {n}"]) for n in range(32)]
    busy[2].gate.set()
    batch = busy[2].batches.get(timeout=30)
    assert {f"text {n}" for n in range(32)} < set(batch) and len(batch) < 200
    assert [answer.result() for answer in short] == [[f"TEXT {n}"] for n in range(32)] and len(long.result()) == 500


def test_a_fault_fails_only_the_request_that_causes_it(busy):
    before, bad, after = (queue_up(*busy, texts) for texts in (["a"], ["b", "poison"], ["c", "d"]))
    busy[2].gate.set()
    assert (before.result(), after.result()) == (["A"], ["C", "D"]) and isinstance(bad.exception(), AssertionError)
    assert ask(busy[1], busy[2], ["e"]) == ["E"]


def test_a_request_whose_client_has_gone_is_not_translated(busy):
    gone, kept = queue_up(*busy, ["gone"], lambda: True), queue_up(*busy, ["kept"])
    busy[2].gate.set()
    assert kept.result() == ["KEPT"] and list(busy[2].batches.queue) == [["kept"]]
    assert isinstance(gone.exception(), CancelledError)


def test_the_queue_takes_only_so_many_characters_and_then_has_room_again(busy):
    texts = ["x" * (MAX_WAITING_CHARACTERS // 2)]
    taken = queue_up(*busy, texts)
    with pytest.raises(Overloaded):
        ask(busy[1], busy[2], texts)
    busy[2].gate.set()
    assert taken.result() == ask(busy[1], busy[2], texts)
