from support.ollama import ollama_url  # noqa: F401
