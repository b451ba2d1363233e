from __future__ import annotations

from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from agentfuel import Context, tool


class Guest(BaseModel):
    name: str


def test_the_schema_comes_from_hints_and_the_docstring_without_the_context():
    @tool
    def search(ctx: Context, query: str, schema: Literal["a", "b"] = "a", limit: Annotated[int, Field(gt=0)] = 5):
        """Find pages.

        Args:
            query: Words to look for.
        """

    assert search.definition["function"] == {
        "name": "search",
        "description": "Find pages.",
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["query"],
            "properties": {
                "query": {"type": "string", "description": "Words to look for."},
                "schema": {"type": "string", "enum": ["a", "b"], "default": "a"},
                "limit": {"type": "integer", "exclusiveMinimum": 0, "default": 5},
            },
        },
    }


def test_arguments_arrive_as_the_hinted_types_and_the_tool_is_still_a_function():
    @tool(name="book-table")
    def book(day: date, /, guests: list[Guest], **_):
        return day, guests

    call = book.bind(Context(), '{"day": "2027-02-01", "guests": [{"name": "A"}]}')
    assert call() == book(date(2027, 2, 1), [Guest(name="A")])


def test_mistakes_are_reported_when_the_tool_is_made():
    def late(query: str, ctx: Context): ...

    with pytest.raises(TypeError, match="first parameter"):
        tool(late)
    with pytest.raises(ValueError, match="<lambda>"):
        tool(lambda: 1)
