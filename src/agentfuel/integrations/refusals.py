"""SDKs take a stranger's exception from `send` for a connection error, and retry. They let their own through."""

import sys
from functools import cache

_SDK_ERRORS = {"openai": "OpenAIError", "anthropic": "AnthropicError"}


def unretried(error: Exception) -> Exception:
    """The same error, made an instance of each loaded SDK's base error too."""
    loaded = (getattr(sys.modules.get(module), name, None) for module, name in _SDK_ERRORS.items())
    return _joined((type(error), *filter(None, loaded)))(*error.args)


@cache
def _joined(bases: tuple[type[Exception], ...]) -> type[Exception]:
    ours = bases[0]
    members = {"__module__": "agentfuel", "__reduce__": lambda self: (ours, self.args)}
    return type(ours.__name__, bases, members)
