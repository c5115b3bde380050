"""Answers the questions of a trainer's ranks, over a socket. src/train/caller.h lists them."""

import contextlib
import os
import secrets
import socket
import struct
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def answering(answer: Callable[[str], str]) -> Iterator[str]:
    """Gives an abstract Unix socket's name, and answers each line on its connection's thread."""

    def serve(connection: socket.socket) -> None:
        with contextlib.suppress(OSError), connection, connection.makefile("rb") as lines:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("iII", peer)[1] != os.geteuid():  # Any user can see the name.
                return
            for line in lines:
                connection.sendall(answer(line.decode()).encode() + b"\n")

    def accept() -> None:
        with contextlib.suppress(OSError):  # The shutdown below ends it.
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    name = f"proa-{secrets.token_hex(16)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        accepting = threading.Thread(target=accept)
        accepting.start()
        try:
            yield name
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.join()
