import base64
import json
import re
import shutil
from http.server import BaseHTTPRequestHandler
from importlib.resources import files

import chat_server
import huggingface_hub
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file

import stepwell
from stepwell import InputError, StepwellError, Task
from stepwell.rollouts.exported_prompt import with_prompt, without_prompt
from stepwell.rollouts.renderer import PromptFormat, Renderer
from stepwell.runs.folder import RunFolder

HOSTILE = "{{ 7*7 }}{% x %}#} \"'\\n\n``` é😀"
SUMS = [{"question": f"{n}+20?", "answer": n % 4 + 1} for n in range(12)]
PROMPT = {"system_prompt": HOSTILE, "instruction": f"Add. {HOSTILE}", "reply_start": "So ", "stop": ["e", "#"]}


@pytest.fixture
def short(quick, tmp_path):
    data = tiny.write_lines(tmp_path / "sums.jsonl", SUMS)
    return quick | {"data": data, "holdout": 4, "steps": 2, "method": "uniform", "max_new_tokens": 24}


def example_reply(folder, question, capsys):
    """Runs the card's own example, which needs nothing of ours."""
    code = (folder / "README.md").read_text(encoding="utf-8").partition("\n```python\n")[2].removesuffix("```\n")
    assert "stepwell" not in code
    code = code.replace("'What is 17 + 25?'", repr(question))
    capsys.readouterr()
    exec(re.sub(r"(?m)^name = .*", "", code), {"name": str(folder)})
    return capsys.readouterr().out.removesuffix("\n")


@pytest.mark.parametrize(
    "form",
    [
        PROMPT | {"thinking": False, "chat_template_args": {"tone": "!"}},
        PROMPT | {"chat": False, "lora_rank": 0},
        {"instruction": f"{HOSTILE} {{question}} Go.", "reply_start": "#! ", "stop": ["#"]},
        {"data": [{"prompt": [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "?"}]}]},
    ],
)
def test_plain_transformers_gives_the_replies_of_the_evaluation(short, tmp_path, capsys, caplog, form):
    if "data" in form:
        [system, user] = form["data"][0]["prompt"]
        rows = [{"prompt": [system, user | {"content": row["question"]}], "answer": 1} for row in SUMS]
        form = {"data": tiny.write_lines(short["data"], rows), "instruction": "Never shown.", "reward": None}
    summary = stepwell.train(**short | form)
    exported = stepwell.export(short["out"], tmp_path / "export")
    _, *results = tiny.lines(short["out"] / "evaluations/final.jsonl")
    replies = [result["responses"][0] for result in results]
    assert [example_reply(exported, result["question"], capsys) for result in results] == replies
    assert "doesn't give the prompt" not in caplog.text
    again = stepwell.answer(exported, question=[result["question"] for result in results], samples=1)
    assert [row["response"] for row in again] == replies

    # The result's own config may lack a stop token, so its example can run on.
    result = RunFolder(short["out"]).result()
    assert example_reply(result, results[0]["question"], capsys).startswith(replies[0])
    assert "Accuracy after training" in (result / "README.md").read_text(encoding="utf-8")
    card = huggingface_hub.ModelCard.load(exported / "README.md")
    low, high = summary["after"]["interval"]
    assert card.data.library_name == "transformers"
    for fact in ("`uniform`, for 2 steps", "`sums.jsonl` (8 problems)", f"interval {low:.1%} to {high:.1%}; 4 quest"):
        assert fact in card.text
    assert not [file for file in exported.iterdir() if str(tmp_path.parent).encode() in file.read_bytes()]
    assert len({file.stat().st_mode for file in exported.iterdir()}) == 1


def test_a_pipeline_returns_the_whole_reply_with_its_start(short, tmp_path):
    stepwell.train(**short, reply_start='{"sum": ')
    generate = transformers.pipeline("text-generation", str(stepwell.export(short["out"], tmp_path / "export")))
    _, result, *_ = tiny.lines(short["out"] / "evaluations/final.jsonl")
    [output] = generate([{"role": "user", "content": result["question"]}], do_sample=False, max_new_tokens=12)
    reply = output["generated_text"][-1]["content"]
    assert (reply.startswith('{"sum": '), result["responses"][0].startswith(reply[:9])) == (True, True)


def test_training_from_an_export_adds_the_prompt_once(short, tmp_path):
    short |= PROMPT | {"steps": 1, "max_new_tokens": 6}
    stepwell.train(**short)
    stepwell.train(**short | {"model": stepwell.export(short["out"], tmp_path / "export"), "out": tmp_path / "next"})
    assert (
        tiny.lines(tmp_path / "next/evaluations/00000000.jsonl")[1:]
        == tiny.lines(short["out"] / "evaluations/final.jsonl")[1:]
    )
    assert (tmp_path / "next/adapter/chat_template.jinja").read_text() == tiny.TEMPLATE


@pytest.mark.parametrize("family", ["qwen3", "llama3_1", "gemma3", "phi3", "gptoss", "deepseekv3", "mistral"])
def test_real_templates_carry_the_prompt(family):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = own = (files("trl") / f"chat_templates/{family}.jinja").read_text(encoding="utf-8")
    form = PromptFormat(
        chat=True,
        system_prompt=HOSTILE,
        instructions={"math": "Box it."},
        reply_start=HOSTILE,
        template_arguments={"enable_thinking": False, "unused": {"a": [None, {"b": 1.5}]}},
    )
    exported = with_prompt(tokenizer, form, "Box it.", {})

    def render(*turns):
        messages = [{"role": role, "content": text} for role, text in turns]
        return exported.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)

    wanted = Renderer(tokenizer, tiny.model(), form).render(Task(id="", question="Why?")).removesuffix(HOSTILE)
    assert render(("user", "Why?")) == render(("user", "Why?\n\nBox it.")) == wanted
    assert render(("system", "Mine."), ("user", "Why?")) == wanted.replace(HOSTILE, "Mine.", 1)
    assert tokenizer.chat_template == without_prompt(exported)[0].chat_template == own


@pytest.mark.parametrize("form", [{}, {"lora_rank": 0}])
def test_a_checkpoint_of_a_killed_run_in_another_dtype(short, tmp_path, form):
    run = short["out"]
    stepwell.train(**short | form, validation=0)  # So that the result is the last checkpoint.
    whole = load_file(stepwell.export(run, tmp_path / "whole") / "model.safetensors")
    kept = shutil.copytree(run / "checkpoints/step-00000002", tmp_path / "kept")
    stepwell.train(out=run, resume=True, steps=3)
    shutil.rmtree(run / ("model" if form else "adapter"))
    for arguments, message in [
        ({}, "--checkpoint last"),
        ({"checkpoint": 2}, r"kept \(3\)"),
        ({"dtype": "int4"}, "int4"),
    ]:
        with pytest.raises(InputError, match=message):
            stepwell.export(run, tmp_path / "no", **arguments)
    earlier = stepwell.export(run, tmp_path / "earlier", checkpoint=kept, dtype="bfloat16")
    assert all(
        torch.equal(own, whole[name].bfloat16()) for name, own in load_file(earlier / "model.safetensors").items()
    )
    assert json.loads((earlier / "config.json").read_text())["dtype"] == "bfloat16"
    card = (stepwell.export(run, tmp_path / "last", checkpoint="last") / "README.md").read_text()
    assert "for 3 steps" in card
    assert "have not been evaluated" in card


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        files = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in ("adapter_config.json", "LICENSE")]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(files).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append((self.path, body))
        reply = {
            "url": f"{self.server.url}/me/sums",
            "commitUrl": f"{self.server.url}/me/sums/commit/0",
            "commitOid": "0",
        }
        if "/preupload/" in self.path:
            plain = {"uploadMode": "regular", "shouldIgnore": False}
            reply = {"files": [{"path": file["path"], **plain} for file in json.loads(body)["files"]]}
        self.send_response(200 if self.headers["Authorization"] == "Bearer hf_mock" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def test_a_push_makes_a_private_repository_and_a_failed_one_loses_nothing(short, tmp_path, monkeypatch):
    stepwell.train(**short | {"steps": 1, "max_new_tokens": 2})
    with chat_server.serving(Hub) as hub:
        hub.url = hub.url.removesuffix("/v1")
        for name, value in {"ENDPOINT": hub.url, "HF_HUB_DISABLE_XET": True, "HF_HUB_OFFLINE": False}.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        # Telemetry would ask the mock for a list of agents, and keep its answer in the user's own cache.
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        assert huggingface_hub.HfApi().endpoint == hub.url
        monkeypatch.setenv("HF_TOKEN", "hf_mock")
        with pytest.raises(InputError, match="USER/MODEL"):
            stepwell.export(short["out"], tmp_path / "no", push="a/b/c")
        exported = stepwell.export(short["out"], tmp_path / "export", push="me/sums")
        (_, created), *_, (path, commit) = hub.requests
        monkeypatch.setenv("HF_TOKEN", "hf_wrong")
        with pytest.raises(StepwellError, match="hf upload --private me/sums"):
            stepwell.export(short["out"], tmp_path / "kept", push="me/sums")
    assert json.loads(created).get("private") or json.loads(created)["visibility"] == "private"
    sent = [line["value"] for line in map(json.loads, commit.splitlines()) if line["key"] == "file"]
    deleted = [line["value"]["path"] for line in map(json.loads, commit.splitlines()) if line["key"] == "deletedFile"]
    assert deleted == ["adapter_config.json"]
    assert path == "/api/models/me/sums/commit/main"
    assert {own["path"]: base64.b64decode(own["content"]) for own in sent} == {
        file.name: file.read_bytes() for file in exported.iterdir()
    }
    assert "name = 'me/sums'" in (tmp_path / "kept/README.md").read_text()
