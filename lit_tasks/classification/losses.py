"""The weights of classes in the cross-entropy."""

from collections.abc import Mapping, Sequence

from lit_tasks.core.errors import InputError, some_of


def class_weight_list(
    weights: Sequence[float] | Mapping[str, float], names: Sequence[str] | None, count: int
) -> list[float]:
    """One weight for each label, from a list of them or from some by name."""
    if isinstance(weights, Mapping):
        by_name = {str(name): weight for name, weight in weights.items()}
        names = names or list(map(str, range(count)))
        if unknown := by_name.keys() - set(names):
            raise InputError(
                f"class_weights names {some_of(unknown)}. Use some of: {some_of(names, 20)}."
            )
        weights = [by_name.get(name, 1.0) for name in names]
    if len(weights) != count or min(weights) <= 0:
        raise InputError(f"class_weights is {weights}. Give {count} numbers above 0.")
    return list(map(float, weights))
