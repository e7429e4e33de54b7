"""What was learnt from a training set: small groups of arrays, each under its recipe."""

from collections.abc import Callable, Mapping

from knndist.rows import Array
from knndist.storage import files
from knndist.storage.arrays import create_array, create_group, own_facts, record_facts, reopen


def remembered(
    url: str, name: str, recipe: str, learn: Callable[[], Mapping[str, Array]]
) -> dict[str, Array]:
    """The arrays that the group `name` holds for this recipe, which are learnt if it has none."""
    place = f"{url}/{name}"
    facts = own_facts(found[0]) if (found := reopen(place)) else {}
    if facts.get("recipe") == recipe and (found := reopen(place, *facts["arrays"])):
        return {key: array.read() for key, array in zip(facts["arrays"], found[1], strict=True)}
    learnt = dict(learn())
    if reopen(url) is None:
        files.remove(url)
        create_group(url)
    files.remove(place)
    group = create_group(place)
    for key, values in learnt.items():
        dtype = str if values.dtype.kind == "T" else values.dtype
        create_array(group, key, values.shape, dtype).write(values)
    record_facts(group, recipe=recipe, arrays=list(learnt))  # last, so that a torn group has none
    return learnt
