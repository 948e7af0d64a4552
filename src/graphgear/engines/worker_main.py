"""The program that the worker process runs: it keeps objects, and calls functions on them."""

import os
import signal
import sys
import threading
from queue import SimpleQueue
from typing import IO, Any

from graphgear.engines.messages import GREETING, Answer, EngineFailed, Release, decode, encode, receive, send
from graphgear.errors import GraphgearError


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt ends.
    _forbid_core_files()
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb", buffering=0)
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What an engine prints must not be taken for an answer.
    inbox: SimpleQueue[bytearray] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    answers.write(GREETING)
    objects: dict[int, Any] = {}
    while True:
        _serve(inbox.get(), objects, answers)


def _listen(requests: IO[bytes], inbox: SimpleQueue[bytearray]) -> None:
    """A thread of its own reads the pipe, so that the parent's end is seen even while a model loops for ever."""
    try:
        while True:
            inbox.put(receive(requests))
    finally:
        os._exit(0)


def _serve(payload: bytearray, objects: dict[int, Any], answers: IO[bytes]) -> None:
    try:
        request = decode(payload)
        if isinstance(request, Release):
            objects.pop(request.key, None)
            return
        if request.key not in objects:
            objects[request.key] = request.make()
        answer = encode(Answer(request.function(objects[request.key], *request.arguments)))
    except GraphgearError as error:
        answer = encode(Answer(error=error))
    except Exception as error:
        answer = encode(Answer(error=EngineFailed(str(error) or type(error).__name__)))
    send(answers, answer)


def _forbid_core_files() -> None:
    """A crash here is an answer, and should leave nothing in the user's folder."""
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
