"""A made-up table, and the ways in which people save it."""

import numpy as np
import pandas as pd

CITIES = ["Köln", "München", "NA", "007", "7", "Gießen"]


def customers(rows=400, seed=0):
    random = np.random.default_rng(seed)
    city, income = random.integers(len(CITIES), size=rows), random.normal(3000, 900, rows).round(2)
    leaves = (income - 3000) / 300 + 2 * (city % 2) - 1 + random.normal(size=rows) > 0
    days = np.datetime64("2023-01-01") + random.integers(700, size=rows)
    return pd.DataFrame(
        {
            "customer_id": [f"{number:05}" for number in random.permutation(rows)],
            "income": np.where(random.random(rows) < 0.1, np.nan, income),
            "größe": random.normal(1.7, 0.1, rows).round(3),
            "city": np.array(CITIES)[city],
            "joined": days.astype(str),
            "churned": np.where(leaves, "yes", "no"),
        }
    )


def save_clean(frame, path):
    frame.to_csv(path, index=False)
    return path


def save_german(frame, path):
    dotted = frame.assign(joined=pd.to_datetime(frame["joined"]).dt.strftime("%d.%m.%Y"))
    text = dotted.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    padding = ";" * (frame.shape[1] - 1) + "\r\n"
    path.write_bytes(f"Kundenübersicht{padding}{padding}{text}{padding}".encode("cp1252"))
    return path
