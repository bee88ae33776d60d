"""The code in an export's card that plays one episode, as training did."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepwell.core import Summary
from stepwell.data.forms import QuestionForm
from stepwell.envs.settings import own_file

_REPLY = """messages = [{{"role": "user", "content": question}}]
for _ in range({turns}):
    inputs = tokenizer.apply_chat_template(messages{tools}, add_generation_prompt=True, return_tensors="pt")
    output = model.generate(**inputs, tokenizer=tokenizer)
    reply = tokenizer.decode(output[0, inputs.input_ids.shape[1] :], skip_special_tokens={skips})
"""
_CALLS = """    if not (calls := tool_calls(reply)):
        break
    messages.append({"role": "assistant", "content": "", "tool_calls": calls})
    for call in calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        try:
            result = {tool.__name__: tool for tool in tools}[name](**arguments)
        except Exception as error:
            result = f"Error: {type(error).__name__}: {error}"
        messages.append({"role": "tool", "name": name, "content": str(result)})
print(reply.removesuffix(tokenizer.decode(output[0, -1])))
"""
_STEP = """    observation, reward, *ends = environment.step(reply)
    print(reply, observation, reward, sep="\\n")
    if any(end is True for end in ends):
        break
    messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": observation}]
"""


def loop_code(settings: Mapping[str, Any], summary: Summary, form: QuestionForm) -> str:
    """Empty for a model that only replies once."""
    if not (episodes := summary.get("episodes")):
        return ""
    lines, turns = [], settings["max_turns"]
    if spec := settings.get("environment"):
        lines += [_import(spec, "YourEnvironment"), f"environment = {_name(spec, 'YourEnvironment')}()"]
    if episodes["takes_text"]:
        lines += ["start = environment.reset(seed=0)", "question = start if isinstance(start, str) else start[0]"]
        return "\n".join([*lines, _REPLY.format(turns=turns, tools="", skips=True) + _STEP])

    tools, specs = [], settings.get("tool", [])
    for place, name in enumerate(name for name in episodes["tools"] if name not in episodes["methods"]):
        if name in episodes["builtin"]:
            tools.append(f"builtin_tool({name!r}{', database=DATABASE' * (name == 'sql')})")
            lines += ['DATABASE = "your.sqlite"'] * (name == "sql")
        else:
            given = specs[place] if len(specs) > place else ""
            lines.append(_import(given, name))
            tools.append(_name(given, name))
    lines.insert(0, f"from stepwell import {'builtin_tool, ' * bool(episodes['builtin'])}tool_calls")
    lines.append(f"tools = [{', '.join(tools + [f'environment.{name}' for name in episodes['methods']])}]")
    lines.append(f"question = {'What is 17 + 25?' if form.kind == 'math' else 'Your question'!r}")
    lines += ['question += environment.reset() or ""  # Pass it the columns of a row.'] * bool(spec)
    return "\n".join([*lines, _REPLY.format(turns=turns, tools=", tools=tools", skips=False) + _CALLS])


def _name(spec: str, otherwise: str) -> str:
    return spec.rpartition(":")[2] if own_file(spec) else otherwise


def _import(spec: str, otherwise: str) -> str:
    """By the file's name alone, since a card may be published."""
    module = Path(own_file(spec)).stem
    return f"from {module if module.isidentifier() else 'your_module'} import {_name(spec, otherwise)}"
