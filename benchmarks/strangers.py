"""How many strangers a gallery names, and how many known people, under the default threshold.

    python -m benchmarks.strangers CHECKPOINT FOLDER_OF_PEOPLE --people 1 10 100

People that the checkpoint was trained on are left out. All who are not in a gallery are strangers.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
import torch

from lit_tasks import inference
from lit_tasks.core.gallery import DEFAULT_STRANGER_RATE, Gallery
from lit_tasks.gait.evaluation.distances import similarities

DRAWS = 200


def all_similarities(module, folder):
    with tempfile.TemporaryDirectory() as output:
        inference.predict(module, folder, output)
        with Path(output, "predictions.csv").open(encoding="utf-8") as file:
            paths = np.array([row["path"] for row in csv.DictReader(file)])
        unseen = [path.split("/")[0] not in module.names for path in paths]
        found = torch.from_numpy(np.load(Path(output, "embeddings.npy"))[unseen])
    if module.task == "face":
        return paths[unseen], found @ found.T
    return paths[unseen], similarities(found, found, module.distance)


def measure(paths, alike, impostors, size, each):
    """The shares of strangers and of known people named, and the latter's best at that rate."""
    people = np.unique([path.split("/")[0] for path in paths], return_inverse=True)[1]
    rng, counts, draws = np.random.default_rng(0), np.bincount(people), []
    for _ in range(DRAWS):
        known = rng.choice(np.flatnonzero(counts > 1), size, replace=False)
        own = [rng.permutation(np.flatnonzero(people == person)) for person in known]
        rows = np.concatenate([one[: min(each, len(one) - 1)] for one in own])
        gallery = Gallery(paths[rows], torch.from_numpy(rows), lambda a, b: alike[a][:, b])
        scores, nearest = (column.numpy() for column in alike[:, rows].max(1))
        right = np.where(people[rows][nearest] == people, scores, -np.inf)
        probes = np.setdiff1d(np.concatenate(own), rows)
        threshold = gallery.threshold(DEFAULT_STRANGER_RATE, impostors)
        draws.append((threshold, scores[~np.isin(people, known)], right[probes]))
    # One threshold for all draws, chosen with the strangers' scores in view.
    best = np.quantile(np.concatenate([draw[1] for draw in draws]), 1 - DEFAULT_STRANGER_RATE)
    shares = [[(s > t).mean(), (k > t).mean(), (k > best).mean()] for t, s, k in draws]
    return np.mean(shares, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("folder")
    parser.add_argument("--people", type=int, nargs="+", default=[1, 10, 100])
    parser.add_argument("--samples", type=int, nargs="+", default=[1, 5])
    args = parser.parse_args()
    module = inference.load(args.checkpoint)
    paths, alike = all_similarities(module, args.folder)
    print("people  samples each  strangers named  known named  at the best threshold")
    for size, each in ((size, each) for size in args.people for each in args.samples):
        strangers, known, best = measure(paths, alike, module.description["impostors"], size, each)
        print(f"{size:6}  {each:12}  {strangers:15.1%}  {known:11.1%}  {best:21.1%}")


if __name__ == "__main__":
    main()
