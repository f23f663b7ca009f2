"""Serves made-up orders, some of them faulty, in place of a shop's API: python demo_api.py HOST PORT."""

import json
import sys
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random
from urllib.parse import parse_qs, urlsplit

_PRICES = {"tea": "4.50", "mug": "12.00", 'tin, 6"': "7.25", "crème brûlée": "3.10"}


def orders_of(day: str) -> list[dict]:
    """Gives the same for the same day. One order in ten comes a second time, changed."""
    dice, first, orders = Random(day), date.fromisoformat(day).toordinal() * 100_000, []
    for number in range(first, first + 10_000):
        for version in range(1, 2 + (dice.random() < 0.1)):
            lines = [
                {"product": name, "quantity": dice.randint(1, 5), "price": "n/a" if dice.random() < 0.01 else price}
                for name, price in dice.sample(list(_PRICES.items()), dice.randint(1, 3))
            ]
            country = dice.choice(["DE", "de ", "FR", "NL"])
            orders.append({"id": number, "version": version, "country": country, "lines": lines})
    dice.shuffle(orders)
    return orders


class Orders(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = json.dumps(orders_of(parse_qs(urlsplit(self.path).query)["day"][0])).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    HTTPServer((sys.argv[1], int(sys.argv[2])), Orders).serve_forever()
