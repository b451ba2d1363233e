"""The Python half of make.py: a plain and a streamed call to each provider, under the named libraries."""

import os
import sys
from importlib.metadata import entry_points
from pathlib import Path

import anthropic
import openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

name, url = sys.argv[1], os.environ["MOCK_URL"]
os.environ.update(OPENAI_BASE_URL=f"{url}/v1", OPENAI_API_KEY="x", ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="x")
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

if name == "openlit":
    import openlit

    # Without a file of prices it downloads one.
    Path("prices.json").write_text("{}")
    openlit.init(pricing_json="prices.json", disable_metrics=True, disable_events=True)
else:
    for entry in entry_points(group="opentelemetry_instrumentor"):
        entry.load()().instrument()

if name.startswith("pydantic-ai"):
    from pydantic_ai import Agent

    Agent.instrument_all()
    for model in ("openai-chat:gpt-4o", "anthropic:claude-haiku-4-5"):
        agent = Agent(model, name="support")
        agent.run_sync("Hi.")
        agent.run_stream_sync("Hi.").get_output()
else:
    messages = [{"role": "user", "content": "Hi."}]
    chat, claude = openai.OpenAI().chat.completions, anthropic.Anthropic().messages
    chat.create(model="gpt-4o", messages=messages)
    list(chat.create(model="gpt-4o", messages=messages, stream=True, stream_options={"include_usage": True}))
    claude.create(model="claude-haiku-4-5", messages=messages, max_tokens=500)
    list(claude.create(model="claude-haiku-4-5", messages=messages, max_tokens=500, stream=True))
provider.shutdown()
