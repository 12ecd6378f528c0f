"""`llmCall`: fills in a prompt and asks a model."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from wireloop.dataflow.node import UNDECLARED_INPUTS, Node, Port, Ports, listed_ports, setting
from wireloop.kernel.policies import RetryPolicy
from wireloop.kernel.suggest import did_you_mean
from wireloop.nodes.model import ENDPOINT_KEYS, ChatModel
from wireloop.nodes.reply import ModelError, ModelUnavailableError, Reply
from wireloop.nodes.text import chosen

_TEXT_INPUTS = ("scene", "history", "plan", "instruction", "context", "system_prompt", "prompt")
_NOT_VARIABLES = ("prompt", "system_prompt", "rgb", "image_labels", "pose")
_SETTINGS = (
    *("profile", "model", "temperature", "max_tokens", "n", "stop", "image_detail", "image_mime"),
    *("response_format", "tools", "tool_choice"),
)
_DEFAULTS = {"n": 1, "image_detail": "low", "image_mime": "image/png"}


class LlmCall(Node):
    """Asks a language model, with a prompt filled in from its inputs."""

    node_type = "llmCall"
    display_name = "Model call"
    category = "model"
    independent = True
    accepts_any_input = True
    retry_policy = RetryPolicy(max_attempts=4, retry_on=ModelUnavailableError)
    input_ports = (
        *(Port(name, "TEXT", optional=True) for name in _TEXT_INPUTS),
        Port("pose", "POSE", optional=True),
        Port("rgb", "LIST[IMAGE]", optional=True),
        Port("image_labels", "LIST[TEXT]", optional=True),
    )
    output_ports = (Port("response", "TEXT"), Port("responses", "LIST[TEXT]"))
    config_schema = (
        setting("template", "text", "", "The prompt; {name} stands for an input, a state or the step."),
        setting("system_prompt", "text", "", "Instructions that come before the prompt."),
        setting("profile", "text", "", "A table of your profiles.toml: the endpoint, model and key."),
        setting("model", "text", "", "Replaces the profile's model."),
        setting("temperature", "number", None, "Sampling temperature."),
        setting("max_tokens", "integer", None, "The longest answer."),
        setting("n", "integer", 1, "How many answers."),
        setting("stop", "json", None, "Strings that end an answer."),
        setting("mode", "choice", "single_turn", "Whether to keep the turns.", "single_turn", "conversation"),
        setting("write_to_state", "text", "", "A state of graph_state that also gets the response."),
        setting("response_format", "json", None, '"json_object" or a JSON schema; adds the output `parsed`.'),
        setting("tools", "json", None, "A list of {name, description, parameters}; adds `tool_calls`."),
        setting("ports", "json", None, "The inputs: a list of {name, wire_type, required}."),
    )

    @classmethod
    def resolve_ports(cls, config: Mapping[str, Any]) -> Ports:
        inputs = listed_ports(config, "ports", "TEXT") or list(cls.input_ports)
        outputs: list[Port] = list(cls.output_ports)
        if config.get("response_format"):
            outputs.append(Port("parsed", description="The answer, read as JSON."))
        if config.get("tools"):
            inputs.append(Port("tool_results", "LIST[ANY]", "{id, content} for each call.", optional=True))
            outputs.append(
                Port("tool_calls", "LIST[ANY]", "{id, name, args} for each call, if there are any.")
            )
        return inputs, outputs

    async def forward(self, inputs: dict[str, Any], ctx: Any) -> dict[str, Any]:
        config = self.config
        is_conversation = chosen(config, "mode", ("single_turn", "conversation")) == "conversation"
        history = (
            _state(ctx, "messages", "mode 'conversation'", "accumulator").read("messages")
            if is_conversation
            else []
        )
        if copy_to := config.get("write_to_state"):
            _state(ctx, copy_to, "'write_to_state'")
        system = inputs.get("system_prompt") or config.get("system_prompt")
        turn = self._turn(inputs, ctx, is_conversation)
        messages = [*([{"role": "system", "content": str(system)}] if system else []), *history, *turn]

        reply = await self._ask(ctx.executor.llm, messages, inputs, {"n": 1} if is_conversation else {})

        # Only now, so that a failed attempt leaves no half turn behind.
        if is_conversation:
            for message in (*turn, reply.message):
                ctx.graph_state.write("messages", message)
        if copy_to:
            ctx.graph_state.write(copy_to, reply.text)
        outputs = {"response": reply.text, "responses": reply.texts}
        if reply.tool_calls:
            return {**outputs, "tool_calls": reply.tool_calls}
        return {**outputs, "parsed": reply.parsed} if config.get("response_format") else outputs

    def _turn(self, inputs: dict[str, Any], ctx: Any, is_conversation: bool) -> list[dict[str, Any]]:
        """The messages that this firing adds: its prompt, or the results of the tools last called."""
        if is_conversation and (results := inputs.get("tool_results")):
            return [{"role": "tool", "tool_call_id": r["id"], "content": str(r["content"])} for r in results]
        return [{"role": "user", "content": str(inputs.get("prompt") or self._fill_template(inputs, ctx))}]

    def _fill_template(self, inputs: dict[str, Any], ctx: Any) -> str:
        declared = [port.name for port in self.resolve_ports(self.config)[0]]
        given = dict.fromkeys([*declared, *self.config.get(UNDECLARED_INPUTS, ())]) | inputs
        sources = [{name: value for name, value in given.items() if name not in _NOT_VARIABLES}]
        sources += [{"step": ctx.step}, _pose_variables(inputs.get("pose"))]
        state = ctx.graph_state

        def fill(match: re.Match[str]) -> str:
            name = match[1]
            values = [source[name] for source in sources if name in source]
            if state is not None and name in state:
                values.append(state.read(name))
            if not values:
                known = [*(key for source in sources for key in source), *(state.states if state else ())]
                advice = did_you_mean(name, known) or f" It may name {', '.join(known)}."
                raise ValueError(
                    f"The template names {{{name}}}, which is no input and no granted state.{advice}"
                )
            value = next((value for value in values if value is not None), f"(no {name})")
            return "\n".join(map(str, value)) if isinstance(value, list) else str(value)

        return re.sub(r"\{(\w+)\}", fill, self.config.get("template") or "")

    async def _ask(
        self, llm: Any, messages: list[Any], inputs: dict[str, Any], fixed: dict[str, Any]
    ) -> Reply:
        config = self.config
        if key := next((key for key in ENDPOINT_KEYS if config.get(key)), None):
            raise ModelError(
                f"A graph cannot set {key!r}. Put the endpoint in your profiles.toml, and set 'profile'."
            )
        settings = {key: config[key] for key in _SETTINGS if config.get(key) not in (None, "")}
        images, labels = _as_list(inputs.get("rgb")), _as_list(inputs.get("image_labels"))
        request = {
            "messages": messages,
            "images": images,
            "image_labels": labels,
            **_DEFAULTS,
            **settings,
            **fixed,
        }
        if llm is None or isinstance(llm, ChatModel):
            return await (llm or ChatModel()).acomplete(**request)
        texts = await llm(**request)
        if isinstance(texts, Reply):
            return texts.read_as(settings.get("response_format"))
        if (
            not texts
            or not isinstance(texts, list | tuple)
            or not all(isinstance(text, str) for text in texts)
        ):
            raise ModelError(f"The run's `llm` must return a Reply or a list of strings, not {texts!r:.80}.")
        return Reply(list(texts)).read_as(settings.get("response_format"))


def _state(ctx: Any, name: str, user: str, reducer: str | None = None) -> Any:
    state = ctx.graph_state
    if state is None or name not in state or reducer not in (None, state.states[name].spec.reducer):
        raise ValueError(
            f"{user} needs a grant to the container 'graph_state', with the {reducer or 'state'} {name!r}."
        )
    return state


def _as_list(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _pose_variables(pose: Any) -> dict[str, str | None]:
    """`pose` has a `position` (x, y, z) and an `orientation` (a quaternion x, y, z, w)."""
    position, orientation = (
        pose.get(key) if isinstance(pose, Mapping) else None for key in ("position", "orientation")
    )
    place = None if position is None else ", ".join(f"{axis:.2f}" for axis in position)
    heading = None
    if orientation is not None:
        x, y, z, w = orientation
        heading = f"{math.degrees(math.atan2(2 * (w * y + x * z), 1 - 2 * (y * y + z * z))) % 360:.1f}"
    return {"pos": place, "position": place, "heading": heading}
