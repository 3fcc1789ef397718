"""What one request, and all of them together, may ask of the server."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    queue: int = 256
    """Requests that wait or run."""
    body: int = 32 << 20
    """Bytes of a body, as it is sent and when it is inflated."""
    nesting: int = 64
    containers: int = 1 << 19
    """Arrays and objects in a body. Each takes 3 bytes to send, and about 70 to hold."""
    strings: int = 1 << 18
    """In a body, with its keys. Nothing else runs while they are parsed."""
    schema: int = 64 << 10
    """Characters of JSON in a response format, and in all tools together."""
    properties: int = 1024
    """In those. The time to compile, and for the engine to take a step, grows with the square."""
    patterns: int = 16
    """Keys of `patternProperties`, likewise."""
    choices: int = 128
    """Answers to one request."""
    inputs: int = 2048
    """Texts to embed or to rank."""
    text: int = 1 << 20
    """Characters of a prompt."""
    speech: int = 4096
    """Characters to speak."""
    audio: float = 3600
    """Seconds to transcribe."""
    tokens: int | None = None
    """Of an answer. None leaves it to the context."""
    tensors: int = 256 << 20
    """Bytes of the outputs of a graph."""
    elements: int = 1 << 22
    """Values in the JSON of a body, or of those outputs."""
    run: float = 60
    """Seconds for a call of a graph."""
    patience: float = 30
    """Seconds for which a client may stall, in sending or in reading."""
    drain: float = 60
    """Seconds that requests have to finish, once the server is told to stop."""

    @property
    def bodies(self) -> int:
        """Bytes of all the bodies that are held at one time."""
        return max(4 * self.body, 256 << 20)
