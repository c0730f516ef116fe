"""The API: each request counts one visit in Redis, and returns the count."""

import json
import os
import subprocess
from http.server import BaseHTTPRequestHandler, HTTPServer


class Visits(BaseHTTPRequestHandler):
    def do_GET(self):
        count = subprocess.check_output(["redis-cli", "-p", os.environ["REDIS_PORT"], "incr", "visits"])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"visits": int(count)}).encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Visits).serve_forever()
