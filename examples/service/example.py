"""`make example-<name>`: one service with its PostgreSQL and Redis, until Ctrl-C."""

import argparse
import signal
import sys

from harness.ports import HOST
from service.running import EXAMPLES, running

INVITATION = """
The {name} catalogue is running. Ctrl-C stops it, with its PostgreSQL and Redis.

  Read:           curl -i {url}/products/1
  Update:         curl -X PUT -H 'Content-Type: application/json' -d '{{"price": 35}}' {url}/products/1
  Stampede:       seq 200 | xargs -P 200 -I _ curl -so /dev/null '{url}/products?cold'
  Count queries:  psql {database} -c 'TABLE slow_products_calls'
  Watch it:       herdgate --redis {redis} --namespace catalogue top
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--port", type=int, help="a free one by default")
    arguments = parser.parse_args()
    # A shell starts background jobs with SIGINT ignored.
    for stop in signal.SIGINT, signal.SIGTERM:
        signal.signal(stop, signal.default_int_handler)
    try:
        with running(EXAMPLES / arguments.name / "serve", {}, port=arguments.port) as service:
            places = {
                "url": f"http://{HOST}:{service.port}",
                "database": service.database.url,
                "redis": service.redis.url,
            }
            print(INVITATION.format(name=arguments.name, **places), flush=True)
            sys.exit(service.process.wait())
    except KeyboardInterrupt:
        print("\nStopped.")


if __name__ == "__main__":
    main()
