"""Imports a program once, and forks a warden for each run of it. Starting Python afresh takes most of a grading's time.

It has the sandbox's environment and is told of no run: it only passes handles on. So a run's memory holds its own
policy, and nothing else of the grader's or of another run's. It ends with its standard input, which is a socket.
"""

import importlib
import os
import signal
import socket
import sys
import traceback

from warplab_grader.sandbox import warden

_HANDLES = 5  # the warden's three standard ones, and the program's two


def main() -> None:
    program = importlib.import_module(sys.argv[1])
    program.prepare()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that wardens need no reaping
    requests = socket.socket(fileno=os.dup(0))
    while handles := socket.recv_fds(requests, 1, _HANDLES)[1]:
        if not os.fork():
            try:
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for standard, handle in enumerate(handles[:3]):
                    os.dup2(handle, standard)
                    os.close(handle)
                warden.run(program.main, handles[3:])
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        for handle in handles:
            os.close(handle)


if __name__ == "__main__":
    main()
