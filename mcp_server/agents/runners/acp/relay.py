"""A script that joins its standard input and output to the Unix socket that its argument names."""

import os
import socket
import sys
import threading


def _copy_input(connection: socket.socket) -> None:
    while piece := os.read(sys.stdin.fileno(), 65536):
        connection.sendall(piece)
    connection.shutdown(socket.SHUT_RDWR)


def main() -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        threading.Thread(target=_copy_input, args=(connection,), daemon=True).start()
        while piece := connection.recv(65536):
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
