"""What was learned from a training set: small groups of arrays, each under its recipe."""

from collections.abc import Callable, Mapping

from knndist.rows.blocks import Array
from knndist.storage import files
from knndist.storage.arrays import create_array, create_group, own_metadata, record_metadata, reopen


def cached_arrays(
    url: str, name: str, recipe: str, learn: Callable[[], Mapping[str, Array]]
) -> dict[str, Array]:
    """The arrays that the group `name` holds for this recipe, which are learned if it has none."""
    place = f"{url}/{name}"
    facts = own_metadata(found[0]) if (found := reopen(place)) else {}
    if facts.get("recipe") == recipe and (found := reopen(place, *facts["arrays"])):
        return {key: array.read() for key, array in zip(facts["arrays"], found[1], strict=True)}
    learned = dict(learn())
    if reopen(url) is None:
        files.remove(url)
        create_group(url)
    files.remove(place)
    group = create_group(place)
    for key, values in learned.items():
        dtype = str if values.dtype.kind == "T" else values.dtype
        create_array(group, key, values.shape, dtype).write(values)
    record_metadata(
        group, recipe=recipe, arrays=list(learned)
    )  # last, so that a torn group has none
    return learned
