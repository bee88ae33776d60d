"""Failures in the forms that OpenAI's API gives them, from a server on this machine."""

import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import chat_server
import pytest
from chat_server import KEY

import stepwell
from stepwell.core import endpoint
from stepwell.core.endpoint import ChatEndpoint, RequestFailed

QUESTION = [{"role": "user", "content": "?"}]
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


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    with chat_server.serving(ReasoningModel) as server:
        server.failure, server.pauses = None, []
        clock = SimpleNamespace(sleep=server.pauses.append, monotonic=time.monotonic, time=lambda: 10**9)
        monkeypatch.setattr(endpoint, "time", clock)
        server.client = ChatEndpoint(server.url, "model", key_env="TEST_KEY", seconds=30, retries=3)
        yield server


def failure_of(server, *failure):
    server.failure = failure
    with pytest.raises(RequestFailed) as caught:
        server.client.complete(QUESTION)
    return str(caught.value)


def test_refused_parameters_are_dropped_or_renamed_and_stay_so(server):
    assert [server.client.complete(QUESTION, temperature=0.7, max_tokens=9) for _ in range(2)] == ["Yes", "Yes"]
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
