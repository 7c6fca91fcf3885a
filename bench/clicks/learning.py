"""What one pass learns with 1, 32 and 100 workers on 10 servers, also while tasks are killed."""

import csv
import gzip
import os
from collections import defaultdict, deque
from pathlib import Path

from racing import show, verdict

from clicks.jobs import Config, clicks_in, shipped, train

SEEDS, SERVERS, CLICKS = (1, 2, 3), 10, 400_000
AUC_SLACK, CALIBRATION_SLACK = {32: 0.003, 100: 0.005}, 0.02


def films_in(scratch: Path, ratings: Path) -> tuple[Path, int]:
    """MovieTweetings by time, with the last fifth held out. Gives the training rows too."""
    with gzip.open(ratings, "rt") as file:
        rows = sorted((line.strip().split("::") for line in file), key=lambda row: int(row[3]))
    earlier: dict[str, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=5))
    table = []
    for user, film, stars, _ in rows:
        history = ["|".join(each[part] for each in earlier[user]) for part in (0, 1)]
        table.append([user, film, *history, int(int(stars) >= 8)])
        earlier[user].append((film, stars))
    trained = len(table) * 4 // 5
    for name, part in (("train", table[:trained]), ("eval", table[trained:])):
        with (scratch / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["user", "film", "history", "stars", "liked"], *part])
    return scratch, trained


def compare(programs: Path, title: str, config: Config) -> bool:
    cases = {"1 worker": (1, False)} | {
        f"{workers} workers{', with kills' * kills}": (workers, kills)
        for kills in (False, True)
        for workers in AUC_SLACK
    }
    scores: dict[str, list[dict[str, float]]] = {name: [] for name in cases}
    for name, (workers, kills) in cases.items():
        for seed in SEEDS:
            config["train"] |= {"seed": seed, "threads": 1}
            summary = train(programs, config, SERVERS, workers, kills)
            if summary["coverage"]["missed"] or "alarm" in summary:
                raise RuntimeError(f"the pass was not whole and sound: {summary}")
            scores[name].append(summary["eval"])
    aucs, calibrations = (
        show(title, {name: [each[key] for each in runs] for name, runs in scores.items()}, key, 4)
        for key in ("auc", "calibration")
    )
    met = True
    for name, (workers, _) in list(cases.items())[1:]:
        gap = aucs["1 worker"] - aucs[name]
        drift = abs(calibrations[name] / calibrations["1 worker"] - 1)
        claim = f"{name}: AUC {-gap:+.4f} and calibration {drift:.1%} off one worker's"
        met &= verdict(claim, gap <= AUC_SLACK[workers] and drift <= CALIBRATION_SLACK)
    return met


def on_films(programs: Path, scratch: Path) -> bool:
    if "MOVIETWEETINGS" not in os.environ:
        print("films is skipped: MOVIETWEETINGS must name that data set's ratings.dat.gz")
        return True
    folder, rows = films_in(scratch, Path(os.environ["MOVIETWEETINGS"]))
    return compare(programs, "MovieTweetings", shipped("films_two_tower", folder, samples=rows))


def on_clicks(programs: Path, scratch: Path) -> bool:
    """Each worker streams the few files that it is dealt."""
    folder = clicks_in(scratch, CLICKS, parts=200)
    config = shipped("clicks_deepfm", folder, samples=CLICKS, stream=True, shuffle_buffer=2000)
    config["data"] |= {"train": str(folder / "train-*.tsv"), "normalize": {"mean": 1.8, "std": 1}}
    return compare(programs, "Made-up clicks", config)
