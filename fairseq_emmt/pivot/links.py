"""Which captions of the two languages are about the same thing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

MAX_CAPTIONS = 20  # of one image in one language. More are a sign of a placeholder, and mining compares all with all


class Link(NamedTuple):
    """The captions of an image in each language, by their places from 0."""

    sources: list[int]
    targets: list[int]


def captions_by_image(images: Sequence[str | None]) -> dict[str, list[int]]:
    found = defaultdict[str, list[int]](list)
    for number, image in enumerate(images):
        if image is not None and len(found[image]) < MAX_CAPTIONS:
            found[image].append(number)
    return dict(found)


def link(
    source_images: Sequence[str | None], target_images: Sequence[str | None], alike: Iterable[Sequence[str]] = ()
) -> list[Link]:
    """A link for each image that both sides name, and for each source and target image that are `alike`."""
    sources, targets = captions_by_image(source_images), captions_by_image(target_images)
    shared = [(image, image) for image in sources if image in targets]
    return [Link(sources[source], targets[target]) for source, target in [*shared, *alike]]
