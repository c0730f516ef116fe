"""The front end: one page, which shows what the API has counted."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import urlopen


class Page(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/":
            self.send_error(404)
            return
        with urlopen(os.environ["API_URL"]) as response:
            visits = json.load(response)["visits"]
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(f"<h1>Visit {visits}</h1>".encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Page).serve_forever()
