"""Builds a response from a reply, item by item, and tells of each change as an event."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from trivet.llm.requests import Completion, Event
from trivet.serve.openai.wire import Json, new_id

if TYPE_CHECKING:
    from trivet.serve.openai.conversations import Reply


@dataclass
class _Open:
    """An item whose text is still coming."""

    item: Json
    part: Json
    place: Json
    texts: list[str] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)

    @property
    def is_message(self) -> bool:
        return "role" in self.item


class Output:
    """An event holds what it tells of, which goes on changing: serialize it before the next."""

    def __init__(self, settings: Json, reply: Reply) -> None:
        self._reply, self._items = reply, list[Json]()
        self._open: _Open | None = None
        self.response = {
            "id": new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "output": self._items,
            **dict.fromkeys(("error", "incomplete_details", "usage")),
            **settings,
        }

    def opening(self) -> Iterator[Json]:
        yield self._whole("created")
        yield self._whole("in_progress")

    def push(self, event: Event) -> Iterator[Json]:
        delta = self._reply.push(event)
        if delta.reasoning:
            yield from self._write(delta.reasoning, is_message=False)
        if delta.content:
            yield from self._write(delta.content, is_message=True)
        if isinstance(event, Completion):
            if not self._items and not delta.tool_calls:
                yield from self._begin(is_message=True)
            status = "incomplete" if event.finish_reason == "length" else "completed"
            yield from self._end(status)
            for call in delta.tool_calls:
                yield from self._call(call)
            self._conclude(event, status)
            yield self._whole(status)

    def failed(self, error: Json) -> Iterator[Json]:
        """Clients raise for an event that has an `error`, so the response's own comes first."""
        told = {"code": "server_error", "message": error["message"]}
        self.response |= {"status": "failed", "error": told}
        yield self._whole("failed")
        fields = {name: error.get(name) for name in ("code", "message", "param")}
        yield {"type": "error", **fields, "error": error}

    def _write(self, text: str, is_message: bool) -> Iterator[Json]:
        if self._open is None or self._open.is_message != is_message:
            yield from self._end("completed")
            yield from self._begin(is_message)
        current = self._open
        assert current is not None
        current.texts.append(text)
        event = {"type": f"response.{current.part['type']}.delta", **current.place, "delta": text}
        entries = self._reply.logprobs() or []
        current.logprobs += entries
        yield event | {"logprobs": entries} if is_message else event

    def _begin(self, is_message: bool) -> Iterator[Json]:
        item: Json
        if is_message:
            item = {"id": new_id("msg_"), "type": "message", "role": "assistant", "content": []}
            part = {"type": "output_text", "text": "", "annotations": [], "logprobs": []}
        else:
            item = {"id": new_id("rs_"), "type": "reasoning", "summary": [], "content": []}
            part = {"type": "reasoning_text", "text": ""}
        yield self._added(item)
        self._open = _Open(item, part, self._place() | {"content_index": 0})
        item["content"].append(part)
        yield {"type": "response.content_part.added", **self._open.place, "part": part}

    def _end(self, status: str) -> Iterator[Json]:
        current, self._open = self._open, None
        if current is None:
            return
        found: Json = {"text": "".join(current.texts)}
        if current.is_message:
            found["logprobs"] = current.logprobs + (self._reply.logprobs() or [])
        current.part |= found
        yield {"type": f"response.{current.part['type']}.done", **current.place, **found}
        yield {"type": "response.content_part.done", **current.place, "part": current.part}
        yield self._item("done", status)

    def _call(self, call: Json) -> Iterator[Json]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        item = {"id": new_id("fc_"), "type": "function_call", "call_id": call["id"], "name": name}
        yield self._added(item | {"arguments": ""})
        self._items[-1]["arguments"], kind = arguments, "response.function_call_arguments"
        yield {"type": f"{kind}.delta", **self._place(), "delta": arguments}
        yield {"type": f"{kind}.done", **self._place(), "name": name, "arguments": arguments}
        yield self._item("done", "completed")

    def _conclude(self, completion: Completion, status: str) -> None:
        read, made = completion.prompt_tokens, len(completion.token_ids)
        cached = {"cached_tokens": completion.cached_tokens, "cache_write_tokens": 0}
        self.response["status"] = status
        self.response["usage"] = {
            "input_tokens": read,
            "input_tokens_details": cached,
            "output_tokens": made,
            "output_tokens_details": {"reasoning_tokens": self._reply.reasoning_tokens},
            "total_tokens": read + made,
        }
        if status == "completed":
            self.response["completed_at"] = int(time.time())
        else:
            self.response["incomplete_details"] = {"reason": "max_output_tokens"}

    def _added(self, item: Json) -> Json:
        self._items.append(item)
        return self._item("added", "in_progress")

    def _item(self, change: str, status: str) -> Json:
        index = len(self._items) - 1
        (item := self._items[index])["status"] = status
        return {"type": f"response.output_item.{change}", "output_index": index, "item": item}

    def _place(self) -> Json:
        return {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}

    def _whole(self, change: str) -> Json:
        return {"type": f"response.{change}", "response": self.response}
