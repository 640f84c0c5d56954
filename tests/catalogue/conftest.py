import pytest

from fairseq_emmt.translate.requests import Result


class Shouter:
    """Translates into capitals, and flags a question. `sent` has every text that it was given."""

    languages, needs_images, fingerprint = ("en", "de"), False, "shouter"

    def __init__(self):
        self.sent = []

    def run(self, requests):
        self.sent += (texts := [request.text for request in requests])
        return [
            Result("", 0, (), "it failed")
            if text == "fail"
            else Result(text.upper(), 1, ("uncertain",) * ("?" in text))
            for text in texts
        ]


@pytest.fixture(scope="session")
def shouter():
    return Shouter
