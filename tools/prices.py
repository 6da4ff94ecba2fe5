"""Writes the built-in price table. `make prices` runs it.

LiteLLM's list has each provider's exact model IDs. genai-prices adds the Claude
models that are too new for it.
"""

import datetime
import importlib.metadata
import json
import pathlib
import re
import sys

from genai_prices.data import providers

HEADER = """\
// Made by `make prices` on {date}. Do not edit it: give --prices a file of your own.
// From litellm {litellm} (MIT License, Copyright (c) 2023 Berri AI)
// and genai-prices {genai} (MIT License, Copyright (c) Pydantic Services Inc.).
// List prices in US dollars per million tokens. cacheWrite is the price of the
// five-minute cache, and contextWindow is the input that the model takes.
"""

LITELLM_FIELDS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cacheRead": "cache_read_input_token_cost",
    "cacheWrite": "cache_creation_input_token_cost",
}
GENAI_FIELDS = {"input": "input_mtok", "output": "output_mtok", "cacheRead": "cache_read_mtok", "cacheWrite": "cache_write_mtok"}

# For each of LiteLLM's providers: the names that Trestle can call, and what goes before them in the table.
SOURCES = {
    "anthropic": (r"(claude-.+)", ""),
    "openai": (r"((?:gpt-|o\d|chat-).*)", ""),
    "gemini": (r"gemini/(gemini-.+)", ""),
    "bedrock": (r"((?:[a-z-]+\.)?anthropic\.claude-[^/@]+)", ""),
    "bedrock_converse": (r"((?:[a-z-]+\.)?anthropic\.claude-[^/@]+)", ""),
    "azure": (r"azure/((?:gpt-|o\d|chat-|codex-)[^/]*)", "azure_openai/"),
}
NOT_FOR_AGENTS = re.compile(r"audio|tts|realtime|search|image")
BEDROCK_REGIONS = ["", "global.", "us.", "eu.", "apac.", "au.", "jp.", "ca.", "in."]
DATED = re.compile(r"-(\d{8}|\d{4}-\d\d-\d\d)$")


def number(value):
    value = round(float(value), 6)
    return int(value) if value.is_integer() else value


def input_window(name, listed):
    # For some GPTs the list has the whole window, of which OpenAI keeps this much for the reply.
    if name.startswith("gpt-") and listed in (400_000, 1_050_000):
        return listed - 128_000
    return listed


def litellm_rate(name, model):
    def prices(suffix):
        return {ours: number(model[theirs + suffix] * 1e6) for ours, theirs in LITELLM_FIELDS.items() if model.get(theirs + suffix)}

    rate = prices("")
    if model.get("max_input_tokens"):
        rate["contextWindow"] = input_window(name, model["max_input_tokens"])
    for field in model:
        if tier := re.fullmatch(r"input_cost_per_token(_above_(\d+)k_tokens)", field):
            rate["longContext"] = {"above": int(tier[2]) * 1000, **prices(""), **prices(tier[1])}
    return rate


def from_litellm(models):
    for key, model in models.items():
        if model.get("litellm_provider") not in SOURCES or model.get("mode") not in ("chat", "responses"):
            continue
        pattern, prefix = SOURCES[model["litellm_provider"]]
        name = re.fullmatch(pattern, key)
        if name and not NOT_FOR_AGENTS.search(key) and model.get("input_cost_per_token") and model.get("output_cost_per_token"):
            yield prefix + name[1].lower(), litellm_rate(name[1], model)


def genai_rate(model):
    listed = model.get_prices(datetime.datetime.now(datetime.timezone.utc))
    rate, long = {}, {}
    for ours, theirs in GENAI_FIELDS.items():
        price = getattr(listed, theirs, None)
        if price:
            rate[ours] = number(getattr(price, "base", price))
        for tier in getattr(price, "tiers", [])[:1]:
            long.update({"above": tier.start, ours: number(tier.price)})
    extra = {"longContext": {**rate, **long}} if long else {}
    return {**rate, "contextWindow": model.context_window, **extra}


def from_genai():
    by_id = {provider.id: provider for provider in providers}
    on_bedrock = {model.id for model in by_id["aws"].models}
    for model in by_id["anthropic"].models:
        if not re.fullmatch(r"claude-[a-z]+(-\d+)+", model.id) or not model.context_window:
            continue
        yield model.id, genai_rate(model)
        if "global.anthropic." + model.id in on_bedrock:
            for region in BEDROCK_REGIONS:
                name = f"{region}anthropic.{model.id}"
                if found := by_id["aws"].find_model(name):
                    yield name, genai_rate(found)


def main(litellm_dir, out):
    listed = json.loads(pathlib.Path(litellm_dir, "litellm/model_prices_and_context_window_backup.json").read_text("utf-8"))
    rates = dict(from_genai()) | dict(from_litellm(listed))
    # Trestle looks for a name without its provider, and then without its date.
    lines = []
    for name, rate in sorted(rates.items()):
        bare = name.split("/")[-1]
        fallbacks = [other for other in (bare, DATED.sub("", name), DATED.sub("", bare)) if other != name and other in rates]
        if not fallbacks or any(rates[other] != rate for other in fallbacks):
            lines.append(f"    {json.dumps(name)}: {json.dumps(rate)},\n")
    header = HEADER.format(
        date=datetime.date.today(),
        litellm=next(importlib.metadata.distributions(name="litellm", path=[litellm_dir])).version,
        genai=importlib.metadata.version("genai-prices"),
    )
    pathlib.Path(out).write_text(header + '{\n  "version": 1,\n  "models": {\n' + "".join(lines) + "  },\n}\n", "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
