"""An OpenAI-compatible server on localhost. Its script lists replies, statuses, delays or functions of the prompt."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-0123456789"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        action = self.server.script.pop(0) if len(self.server.script) > 1 else self.server.script[0]
        action = action(body["messages"][-1]["content"]) if callable(action) else action
        if isinstance(action, float):
            return time.sleep(action)
        self.send_response(action if isinstance(action, int) else 200)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        reply = {"choices": [{"message": {"content": action}}]} if isinstance(action, str) else {"error": KEY}
        reply = {"choices": [action]} if isinstance(action, dict) else reply
        return self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler=Handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.script = [], ["Yes"]
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
