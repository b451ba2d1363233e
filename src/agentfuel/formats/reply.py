"""What a response says about its call, whatever the wire format."""

import msgspec


class Reply(msgspec.Struct, kw_only=True):
    """Counts follow `Usage`: input includes the cache, and output includes reasoning. None means not reported.

    Attributes:
        context_tokens: The input of the last pass, when that differs from the billed `input_tokens`.
        final: Whether the counts are the provider's last word, rather than what a broken stream had said so far.
        generated_tokens: A rough count of the output seen, filled in only when the counts are not final.
        failed: Whether the body or a stream event reported an error.
        compacted: Whether the server compacted the conversation during this call.
        server: "ollama", "llama-server" or "vllm", if the response shows that one of those made it.
        stated_cost_nanousd: The cost, if the provider stated it.
    """

    model: str | None = None
    response_id: str | None = None
    finish_reasons: tuple[str, ...] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    reasoning_tokens: int = 0
    context_tokens: int | None = None
    final: bool = True
    generated_tokens: int = 0
    failed: bool = False
    compacted: bool = False
    server: str | None = None
    stated_cost_nanousd: int | None = None
