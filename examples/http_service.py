"""An HTTP service around one shared model, on loopback.

python examples/http_service.py artifacts/sarcasm 8000
curl -d '{"inputs": ["area man wins nothing"]}' http://127.0.0.1:8000/
"""

import json
import sys
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import edgernn

LARGEST_BODY = 1_000_000
MOST_INPUTS = 1000
LARGEST_REPLY = 10_000_000
model = edgernn.load(sys.argv[1])  # once: every thread shares it
if model.manifest.task in ("image", "speech"):
    sys.exit("such a model reads a string as a path, which a client must not choose; decode uploads first")


class Server(ThreadingHTTPServer):
    request_queue_size = 1024  # with the default of 5, a burst of clients has its connections reset


class TooLargeError(Exception):
    pass


def reply_to(inputs: list) -> str:
    """A short input can have a long result, such as a score for every label, so the reply has its own limit."""
    if len(inputs) > MOST_INPUTS:
        raise TooLargeError(f"send at most {MOST_INPUTS} inputs at a time")
    results, size = [], 0
    for result in model.predict_batch(inputs):
        results.append(json.dumps(asdict(result)))
        size += len(results[-1])
        if size > LARGEST_REPLY:
            raise TooLargeError(f"the reply would be over {LARGEST_REPLY} bytes; send fewer inputs")
    return '{"results": [' + ", ".join(results) + "]}"


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        try:
            size = int(self.headers["Content-Length"])
            if not 0 < size <= LARGEST_BODY:
                raise TooLargeError(f"send from 1 to {LARGEST_BODY} bytes")
            self.send(200, reply_to(json.loads(self.rfile.read(size))["inputs"]))
        except TooLargeError as error:
            self.send(413, json.dumps({"error": str(error)}))
        except edgernn.EdgeRNNError as error:
            self.send(422, json.dumps({"error": str(error)}))
        except ValueError, KeyError, TypeError, RecursionError:
            self.send(400, json.dumps({"error": 'send JSON of the form {"inputs": [...]}'}))

    def send(self, status: int, reply: str) -> None:
        body = reply.encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


with Server(("127.0.0.1", int(sys.argv[2])), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}/", flush=True)
    server.serve_forever()
