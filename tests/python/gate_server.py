"""A small OpenAI-compatible server. `mode.json` in its folder says how it misbehaves."""

import json
import os
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def answer_to(path, body, mode):
    if path == "/v1/embeddings":
        return {"data": [{"index": 0, "embedding": [0.25, mode.get("number", 0.1)]}]}
    choice = {"index": 0, "finish_reason": "stop"}
    if path == "/v1/completions":
        choice["text"] = body["prompt"][::-1]
    elif "tools" in body:
        function = {"name": "weather", "arguments": mode.get("arguments", "{}")}
        call = {"id": str(uuid.uuid4()), "type": "function", "function": function}
        choice["message"] = {"content": None, "tool_calls": [call]}
    else:
        choice["message"] = {"content": body["messages"][-1]["content"] + mode.get("suffix", "")}
    usage = {"completion_tokens": mode.get("tokens", 5)}
    return {"id": str(uuid.uuid4()), "created": time.time(), "choices": [choice], "usage": usage}


def serve(folder, port=0):
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def reply(self, status, answer):
            text = json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def mode(self):
            file = folder / "mode.json"
            return json.loads(file.read_text()) if file.exists() else {}

        def do_GET(self):
            mode = self.mode()
            models = mode.get("models", ["tiny"])
            if self.path == mode.get("health", "/health"):
                self.server.polls += 1
                self.reply(503 if mode.get("sick") or self.server.polls < 3 else 200, {})
            elif self.path == "/v1/models":
                self.reply(200, {"data": [{"id": m, "owned_by": mode.get("kind")} for m in models]})
            elif self.path == "/props":
                props = {"model_path": mode["path"]} if "path" in mode else {}
                self.reply(mode.get("props", 404), props)
            else:
                self.reply(404, {})

        def do_POST(self):
            mode = self.mode()
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.bodies.append(body)
            if mode.get("leak") and self.server.bodies[-2:][0] != body:
                mode["suffix"] = ", and what came before"
            given = self.headers.get("Authorization")
            if mode.get("die"):
                print("out of memory", flush=True)
                os._exit(9)
            if mode.get("trickle"):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                while True:
                    self.wfile.write(b" ")
                    time.sleep(0.05)
            if "key" in mode and given != "Bearer " + mode["key"]:
                self.reply(401, {"error": f"{given} is not our key"})
            elif mode.get("strict") and "cache_prompt" in body:
                self.reply(400, {"error": "unknown field cache_prompt"})
            else:
                answer = mode.get("answer", answer_to(self.path, body, mode))
                self.reply(mode.get("status", 200), answer)

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    server.polls, server.bodies = 0, []
    return server


if __name__ == "__main__":
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
    serve(Path(), int(sys.argv[1])).serve_forever()
