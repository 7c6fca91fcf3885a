"""Writes one day of made-up clicks as Spark would: Parquet, in a folder for each hour.

Usage: write_day.py FOLDER DAY, where FOLDER may be s3://BUCKET/PATH.
"""

import math
import random
import sys
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

ROWS, USERS, NEW_ITEMS_A_DAY = 20_000, 500, 100


def appeal(name: str) -> float:
    return random.Random(name).gauss(0, 1.5)


def clicks(day: int) -> list[dict[str, Any]]:
    chance = random.Random(day)
    rows = []
    for number in range(ROWS):
        user, item = f"u{chance.randrange(USERS)}", chance.randrange(day * NEW_ITEMS_A_DAY)
        price = round(chance.uniform(5, 50), 2)
        logit = appeal(user) + appeal(str(item)) - price / 25
        rows.append(
            {
                "request": f"{day}-{number}",
                "hour": number * 4 // ROWS,
                "user": user,
                "item": item,
                "history": chance.sample(range(NEW_ITEMS_A_DAY), chance.randrange(7)),
                "price": price,
                "clicked": int(chance.random() < 1 / (1 + math.exp(-logit))),
            }
        )
    return rows


if __name__ == "__main__":
    table = pa.Table.from_pylist(clicks(int(sys.argv[2])))
    pq.write_to_dataset(table, sys.argv[1], ["hour"], basename_template="part-{i}.parquet")
