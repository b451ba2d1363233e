"""The ways into the meter: HTTP clients, the SDKs built on them, and the Claude Agent SDK."""
