"""Failures in the forms that OpenAI's API gives them, from a server on this machine."""

import gzip
import json
import logging
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate
from threading import Barrier
from types import SimpleNamespace

import chat_server
import pytest
from chat_server import KEY

import stepwell
from stepwell import Task
from stepwell.core import endpoint, throttle
from stepwell.core.endpoint import Endpoint, RequestFailed
from stepwell.rollouts.endpoint import EndpointModel

QUESTION = [{"role": "user", "content": "?"}]
TASK = Task(id="", question="?")
ROW = {"question": "Why is the sky blue?", "answer": "air scatters blue light most", "response": "Rayleigh scattering"}


class ReasoningModel(chat_server.Handler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        status, headers, error = self.server.failure or (400, {}, None)
        if "max_tokens" in body:
            error = {"code": "unsupported_parameter", "param": "max_tokens"}
        elif body.get("temperature", 1) != 1:
            error = {"code": "unsupported_value", "param": "temperature"}
        self.send_response(200 if error is None else status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        reply = {"choices": [{"message": {"content": "Yes"}}]} if error is None else {"error": error}
        self.wfile.write(json.dumps(reply).encode())


def model_at(url, seconds=30, retries=3):
    return EndpointModel("model", Endpoint(url, key_env="TEST_KEY", seconds=seconds, retries=retries))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with chat_server.serving(ReasoningModel) as server:
        server.failure, server.pauses = None, []
        clock = SimpleNamespace(sleep=server.pauses.append, monotonic=time.monotonic, time=lambda: 10**9)
        monkeypatch.setattr(endpoint, "time", clock)
        server.client = model_at(server.url)
        yield server


def failure_of(server, *failure):
    server.failure = failure
    with pytest.raises(RequestFailed) as caught:
        server.client.reply(TASK)
    return str(caught.value)


def test_refused_parameters_are_dropped_or_renamed_and_stay_so(server):
    server.client.temperature, server.client.max_tokens = 0.7, 9
    assert [server.client.reply(TASK) for _ in range(2)] == ["Yes", "Yes"]
    assert server.requests[2:] == [{"model": "model", "messages": QUESTION, "max_completion_tokens": 9}] * 2


def test_a_reasoning_model_can_judge(server):
    assert stepwell.grade([ROW], judge="model", judge_url=server.url, judge_retries=0)[0]["correct"]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        ({"code": "invalid_value", "param": "messages", "message": KEY}, "HTTP 400, invalid_value, messages"),
        ({"code": "unsupported_value", "param": "temperature"}, "HTTP 400, unsupported_value, temperature"),
        ({"code": KEY, "param": "\x1b[2J"}, "HTTP 400"),
        ({"code": 400, "param": None}, "HTTP 400"),
        ("text", "HTTP 400"),
    ],
)
def test_a_failure_names_its_code_and_parameter_and_nothing_else(server, error, message):
    assert failure_of(server, 400, {}, error) == message
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "headers", "pauses"),
    [
        (429, {"Retry-After": "2.5"}, [2.5] * 3),
        (429, {"retry-after-ms": "4500", "Retry-After": "5"}, [4.5] * 3),
        (503, {"Retry-After": formatdate(10**9 + 45, usegmt=True)}, [45] * 3),
        (429, {"Retry-After": "inf"}, [120] * 3),
        (429, {}, [10, 20, 40]),
        (429, {"Retry-After": "soon", "retry-after-ms": "nan"}, [10, 20, 40]),
        (503, {"Retry-After": "-1"}, [0.5, 1, 2]),
    ],
)
def test_pauses_follow_the_server(server, status, headers, pauses):
    failure_of(server, status, headers, {})
    assert server.pauses == pauses


def test_an_account_without_credit_is_not_waited_for(server):
    assert failure_of(server, 429, {}, {"code": "insufficient_quota"}) == "HTTP 429, insufficient_quota"
    assert not server.pauses


class Echo(chat_server.Handler):
    """Repeats the key wherever a reply has room for it, and then sends the server's chunks."""

    def do_POST(self):
        self.server.requests.append((dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status, KEY)
        for name, value in {"x-request-id": KEY, "Location": "/elsewhere", **self.server.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for chunk in self.server.chunks:
                self.wfile.write(chunk)


@pytest.fixture
def echo():
    with chat_server.serving(Echo) as server:
        server.status, server.headers, server.chunks = 200, {}, [b'{"choices": [{"message": {"content": "Yes"}}]}']
        yield server


@pytest.mark.parametrize("key", [KEY, ""])
def test_only_the_named_key_is_sent_and_no_library_logs_it(echo, monkeypatch, caplog, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{echo.url}/private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: private\nX-Team: private\nHost: private")
    monkeypatch.setenv("TEST_KEY", key)
    caplog.set_level(logging.DEBUG)
    assert model_at(echo.url).reply(TASK) == "Yes"
    [(headers, _)] = echo.requests
    assert headers.get("Authorization") == (f"Bearer {key}" if key else None)
    assert "private" not in str(headers)
    logging.getLogger("httpx2").info("the user's own request")
    assert caplog.messages == ["the user's own request"]


def test_a_redirect_is_not_followed(echo):
    echo.status = 307
    with pytest.raises(RequestFailed, match=r"^HTTP 307$"):
        model_at(echo.url).reply(TASK)
    assert len(echo.requests) == 1


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize(("size", "pause", "seconds"), [(2**20, 0, 30), (1, 0.02, 0.3)])
def test_an_endless_reply_is_cut_off(echo, status, size, pause, seconds):
    echo.status, echo.chunks = status, iter(lambda: time.sleep(pause) or b" " * size, None)
    with pytest.raises(RequestFailed, match="TimeoutError"):
        model_at(echo.url, seconds, retries=0).reply(TASK)


def test_a_packed_reply_is_not_unpacked(echo):
    echo.headers, echo.chunks = {"Content-Encoding": "gzip"}, [gzip.compress(echo.chunks[0])]
    with pytest.raises(RequestFailed, match="not a completion"):
        model_at(echo.url, retries=0).reply(TASK)


def test_half_a_character_can_be_sent(echo):
    model_at(echo.url).reply(Task(id="", question="\ud83d"))
    assert json.loads(echo.requests[0][1])["messages"][0]["content"] == "\ud83d"


def test_a_server_that_has_stopped_is_named_as_such(echo):
    echo.shutdown()
    echo.server_close()
    with pytest.raises(RequestFailed, match="ConnectionRefusedError"):
        model_at(echo.url, retries=0).reply(TASK)


def test_judging_at_an_endpoint_needs_no_torch(echo):
    program = f"""import sys, stepwell
assert stepwell.grade([{ROW}])[0]["correct"] is None and "openai" not in sys.modules
assert stepwell.grade([{ROW}], judge="lean", judge_url="{echo.url}")[0]["correct"] and "torch" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


LOADING = 503, {}, {"code": 503, "message": "Loading model", "type": "unavailable_error"}


def test_a_server_that_is_loading_its_model_is_waited_for(server):
    def pause(seconds):
        server.pauses.append(seconds)
        server.failure = LOADING if len(server.pauses) < 10 else None

    server.failure, endpoint.time.sleep = LOADING, pause
    assert server.client.reply(TASK) == "Yes"


def test_one_that_never_gets_ready_is_waited_for_once(server):
    endpoint.time.monotonic = lambda: 30 * sum(server.pauses)
    assert failure_of(server, *LOADING) == "HTTP 503, its model is still loading"
    first = len(server.requests)
    failure_of(server, *LOADING)
    assert first > len(server.requests) - first == 4


def test_a_server_that_answers_in_turn_gets_fewer_requests_at_once(monkeypatch):
    now, crowd, replied, pair, at_once = [0.0], Barrier(8), Barrier(8), Barrier(2), []
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: now[0]))
    client = Endpoint("http://127.0.0.1", key_env="TEST_KEY", seconds=60, retries=0)

    def queued(path, place, read):
        """Four are answered within the minute, and the others run out of time."""
        crowd.wait(10)
        now[0] = 60
        if place >= 4:
            replied.wait(10)
            raise RequestFailed("ReadTimeout")

    def first(place):
        with suppress(RequestFailed):
            client.post("", place)
            replied.wait(10)

    def slow(*_):
        at_once.append(client._throttle._open)
        pair.wait(10)
        now[0] += 20

    with ThreadPoolExecutor(8) as pool:
        client._request = queued
        list(pool.map(first, range(8)))
        client._request = slow
        list(pool.map(client.post, [""] * 8, range(8)))
    assert max(at_once) == 2


def test_content_may_come_in_parts(echo):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": "Yes"}]
    echo.chunks = [json.dumps({"choices": [{"message": {"content": parts}}]}).encode()]
    assert model_at(echo.url).reply(TASK) == "Yes"
