"""What a request's URL path says about a call."""

import re
from functools import lru_cache
from urllib.parse import unquote

from agentfuel.formats import anthropic, bedrock, gemini, interactions, ollama, openai
from agentfuel.formats.reading import Format

# Only the ends are matched, since Azure, Vertex AI and gateways put paths of their own in front.
_ENDINGS = (
    (r"/chat/completions", openai.CHAT),
    (r"/completions", openai.COMPLETIONS),
    (r"/responses(?:/compact)?", openai.RESPONSES),
    (r"/api/embed(?:dings)?", ollama.EMBED),
    (r"/embeddings", openai.EMBEDDINGS),
    (r"/v1/messages", anthropic.MESSAGES),
    (r"/publishers/anthropic/models/(?!count-tokens)[^/]+:(?:streamR|r)awPredict", anthropic.MESSAGES),
    (r"/model/.+/invoke(?:-with-response-stream)?", anthropic.MESSAGES),
    (r"/model/.+/converse(?:-stream)?", bedrock.CONVERSE),
    (r"/api/chat", ollama.CHAT),
    (r"/api/generate", ollama.GENERATE),
    (r":(?:streamG|g)enerateContent", gemini.GENERATE),
    (r"/v1(?:beta1?|alpha)?(?:/projects/[^/]+/locations/[^/]+)?/interactions", interactions.INTERACTIONS),
    (r":(?:embedContent|batchEmbedContents)|/models/[^/]*embedding[^/]*:predict", gemini.EMBED),
)
_MODEL = r"/models/([^/]+):\w+$|/model/(.+)/(?:invoke|converse)[\w-]*$|/openai/deployments/([^/]+)/"


@lru_cache(maxsize=512)
def format_for(path: str) -> Format | None:
    """The format of a POST to this path, or None if it is not a model call."""
    return next((found for ending, found in _ENDINGS if re.search(f"(?:{ending})/?$", path)), None)


@lru_cache(maxsize=512)
def model_in_path(path: str) -> str | None:
    """The model asked for, where it is not in the body: on Gemini, Vertex AI, Bedrock and Azure deployments."""
    found = re.search(_MODEL, path)
    return unquote(found[1] or found[2] or found[3]) if found else None
