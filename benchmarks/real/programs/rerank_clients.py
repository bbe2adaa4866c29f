"""Send searches to rerank_server.py from two clients, each as soon as its last is answered."""

import argparse
import http.client
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from stopwatch import stopwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("searches", type=Path, help="one JSON request on each line")
parser.add_argument("--port", type=int, required=True)
args = parser.parse_args()


def post(search: str) -> str:
    with closing(http.client.HTTPConnection("127.0.0.1", args.port, timeout=120)) as connection:
        connection.request("POST", "/rerank", search, {"Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status != http.HTTPStatus.OK:
            raise RuntimeError(f"The server answered {response.status} {response.reason}.")
        return response.read().decode()


with ThreadPoolExecutor(2) as clients, stopwatch():
    for answer in clients.map(post, args.searches.read_text("utf-8").splitlines()):
        print(answer)
