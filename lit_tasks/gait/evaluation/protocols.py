"""Protocols: which sequences are probes and gallery, and how matches are counted."""

import glob
import logging
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import yaml
from jsonargparse import ArgumentError, ArgumentParser

from lit_tasks.core.errors import InputError, some_of
from lit_tasks.core.io.files import read_text
from lit_tasks.core.io.folders import natural_order
from lit_tasks.core.io.paths import typed_path
from lit_tasks.gait.formats.tree import NO_VIEW

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("protocols.yaml")
LIST_OF = {"probes": "PROBE_SET", "gallery": "GALLERY_SET"}


@dataclass
class Condition:
    """Patterns such as ``nm-0[1-4]`` for a type, or ``*/nm-01/090`` for subject, type and view.

    Args:
        probes: Patterns, "partition" for the partition file's PROBE_SET, or "rest" for all that
            are not in the gallery.
        gallery: Patterns, "partition" for its GALLERY_SET, or "rest" for all that are not probes.
    """

    probes: list[str] | Literal["partition", "rest"]
    gallery: list[str] | Literal["partition", "rest"] = "rest"


@dataclass
class Protocol:
    """How to score embeddings.

    Args:
        conditions: Probes and gallery by name.
        gallery: per_view matches against each view alone, and scores the view matrix; one ranks
            the whole gallery, and adds mAP and mINP; submission only writes the nearest subjects.
        ranks: Each k of rank-k.
        skip_own_view: Whether one gallery leaves out a probe's mates in the probe's own view.
        mean_over_views: Whether one gallery's scores are the mean over the probes' views.
        skip_mateless: Whether a probe with no mate is left out, and not counted as a miss.
        view_until: The view is the folder's name up to this text.
        headline: The condition that gives the plain scores; by default the mean of all.
    """

    conditions: dict[str, Condition]
    gallery: Literal["per_view", "one", "submission"] = "per_view"
    ranks: list[int] = field(default_factory=lambda: [1, 5])
    skip_own_view: bool = False
    mean_over_views: bool = False
    skip_mateless: bool = False
    view_until: str | None = None
    headline: str | None = None


class ProbeGallerySplit(NamedTuple):
    """A protocol on N sequences.

    Attributes:
        keys: ``[N, 3]`` names of subject, type and view.
        views: ``[N]`` indices into ``view_names``.
        roles: The masks ``[N]`` of probes and gallery, by condition.
    """

    protocol: Protocol
    keys: np.ndarray
    views: np.ndarray
    view_names: list[str]
    roles: dict[str, tuple[np.ndarray, np.ndarray]]


def read_protocol(name: str) -> Protocol:
    """A shipped protocol, or a YAML file with one."""
    shipped = yaml.safe_load(read_text(SHIPPED))
    if name not in shipped and not typed_path(name).is_file():
        raise InputError(
            f"There is no protocol {name}. Give a YAML file, or one of {', '.join(shipped)}."
        )
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("protocol", type=Protocol)
    try:
        # Everything is read as text, or the type 01 would become the number 1.
        fields = shipped.get(name) or yaml.load(read_text(typed_path(name)), yaml.BaseLoader)
        return parser.instantiate_classes(parser.parse_object({"protocol": fields})).protocol
    except (ArgumentError, yaml.YAMLError, TypeError, ValueError) as error:
        problem = " ".join(str(error).split())[:300]
        raise InputError(
            f"{name} is no protocol: {problem}. See docs/gait.md for the fields."
        ) from error


def default_protocol(
    keys: np.ndarray,
    gallery_types: list[str] | None,
    probes: list[str] | None,
    gallery: list[str] | None,
) -> Protocol:
    """The roles that ``gallery_types`` gives, or else a partition's lists, or else the names."""
    if (probes or gallery) and not gallery_types:
        listed = Condition("partition" if probes else "rest", "partition" if gallery else "rest")
        # As OpenGait scores each data set that has such lists.
        return Protocol({"all": listed}, "one", [1, 5, 10], skip_mateless=True)
    if gallery_types or (keys[:, 2] != NO_VIEW).any():
        return by_gallery_types(keys[:, 1], gallery_types)
    return _by_halves(keys)


def _by_halves(keys: np.ndarray) -> Protocol:
    """Each subject's later sequences as probes, since subjects need not share their names."""
    by_subject = defaultdict(list)
    for key in keys.tolist():
        by_subject[key[0]].append(glob.escape("/".join(key)))
    probes = [name for names in by_subject.values() for name in names[max(1, len(names) // 2) :]]
    if not probes:
        raise InputError(
            "Each scored subject has one sequence, so there is none to match it with. "
            "Add sequences, or score others with data.val_subjects."
        )
    return Protocol({"all": Condition(probes)}, "one")


def by_gallery_types(types: np.ndarray, gallery: list[str] | None) -> Protocol:
    """Some types as the gallery, by default the first half, and the others as probes."""
    present = sorted(set(types.tolist()), key=natural_order)
    gallery = gallery or present[: len(present) // 2]
    if not gallery or not set(gallery) < set(present):
        raise InputError(
            f"The scored subjects have the types {some_of(present, 12)}. "
            f"data.gallery_types ({some_of(gallery)}) must be some of them, and leave probes."
        )
    return Protocol(
        {"all": Condition([glob.escape(kind) for kind in present if kind not in gallery])}
    )


def arrange(
    protocol: Protocol,
    keys: np.ndarray,
    listed_probes: list[str] | None,
    listed_gallery: list[str] | None = None,
) -> tuple[ProbeGallerySplit, np.ndarray]:
    """The split of those sequences that the protocol uses, and their rows in ``keys``."""
    if not protocol.conditions or protocol.headline not in (None, *protocol.conditions):
        raise InputError("The protocol needs conditions, and its headline must be one of them.")
    lists = {"probes": listed_probes, "gallery": listed_gallery}
    for role, names in lists.items():
        if names and all(getattr(c, role) != "partition" for c in protocol.conditions.values()):
            log.warning(
                f"Not using the partition's {LIST_OF[role]}, since data.protocol or "
                "data.gallery_types gives the roles."
            )
    roles = {}
    for name, condition in protocol.conditions.items():
        probes, gallery = (
            _listed(keys, lists[role] or [], role) if rule == "partition" else _matching(keys, rule)
            for role, rule in (("probes", condition.probes), ("gallery", condition.gallery))
        )
        if condition.gallery == "rest":
            gallery = ~probes
        elif condition.probes == "rest":
            probes = ~gallery
        if not (probes.any() and gallery.any()):
            role = "gallery" if probes.any() else "probes"
            raise InputError(
                f"The protocol's condition {name} finds no {role} "
                f"({getattr(condition, role)}) among the types "
                f"{some_of(np.unique(keys[:, 1]), 12)}. Check data.protocol and data.partition."
            )
        roles[name] = probes, gallery
    used = np.flatnonzero(np.any(list(roles.values()), axis=(0, 1)))
    if len(used) < len(keys):
        log.info(f"Leaving out {len(keys) - len(used):,} sequences that are no probe or gallery.")
    views = [
        view.partition(protocol.view_until)[0] if protocol.view_until else view
        for view in keys[used, 2].tolist()
    ]
    number_of = {view: n for n, view in enumerate(sorted(set(views), key=natural_order))}
    roles = {name: (probes[used], gallery[used]) for name, (probes, gallery) in roles.items()}
    numbers = np.array([number_of[view] for view in views])
    split = ProbeGallerySplit(protocol, keys[used], numbers, list(number_of), roles)
    _warn_of_trivial_galleries(split)
    return split, used


def _warn_of_trivial_galleries(split: ProbeGallerySplit) -> None:
    gallery = np.any([gallery for _, gallery in split.roles.values()], axis=0)
    subjects, views = split.keys[gallery, 0].tolist(), split.views[gallery].tolist()
    if len(set(subjects)) < 2:
        log.warning("The gallery has one subject, so the scores mean nothing. Score more subjects.")
    elif split.protocol.gallery == "per_view" and len(
        set(zip(subjects, views, strict=True))
    ) < 2 * len(set(views)):
        log.warning(
            "Subjects hardly share their view folders' names, so scores across views mean little. "
            "If those name clips and not cameras, use a protocol with `gallery: one`."
        )


def _listed(keys: np.ndarray, listed: list[str], role: str) -> np.ndarray:
    """Names are ``subject-type-view`` or paths, and need no view where the data has none."""
    wanted = {name.replace("\\", "/").strip("/").replace("/", "-") for name in listed}
    names = list(map("-".join, keys.tolist()))
    found = np.array([not wanted.isdisjoint((n, n.removesuffix(f"-{NO_VIEW}"))) for n in names])
    if listed and not found.any():
        raise InputError(
            f"The partition's {LIST_OF[role]} ({some_of(listed, 2)}) names no sequence of the "
            f"scored subjects. List them as {names[0].removesuffix(f'-{NO_VIEW}')}."
        )
    if found.sum() < len(wanted):
        what = "probes" if role == "probes" else "gallery sequences"
        log.warning(f"Only {found.sum()} of the partition's {len(wanted)} {what} are in the data.")
    return found


def _matching(keys: np.ndarray, patterns: list[str] | Literal["rest"]) -> np.ndarray:
    if patterns == "rest":
        return np.zeros(len(keys), bool)
    names = list(map("/".join, keys.tolist()))
    of_types = [pattern for pattern in patterns if "/" not in pattern]
    types = [t for t in set(keys[:, 1].tolist()) if any(fnmatchcase(t, p) for p in of_types)]
    # There may be a pattern for each sequence, so those that are just a name are looked up.
    escaped = list(map(glob.escape, names))
    found = np.isin(keys[:, 1], types) | np.isin(escaped, patterns)
    for pattern in set(patterns) - {*of_types, *escaped}:
        found |= [fnmatchcase(name, pattern) for name in names]
    return found
