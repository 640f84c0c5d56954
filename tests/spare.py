"""Lets a forked command start its own children as quickly, where each would spend seconds importing torch.

The command keeps a spare copy of itself, made before it imports the package. The spare forks each child, which then
runs the module that `training.processes.start` named, with the folder, streams and environment that it gave. The
demo, and the tests that call the package in their own process, start their children afresh.
"""

import ctypes
import functools
import os
import pickle
import runpy
import socket
import subprocess
import sys
import time
import warnings

_LAUNCHER = "fairseq_emmt.training.processes"
_PR_SET_CHILD_SUBREAPER = 36


def keep_a_spare(run):
    """`run` takes a function, calls it as a process's main one, and gives the exit status."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    # An orphan of the spare becomes this process's child, which it can wait for and which notices its death.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if not os.fork():
        ours.close()
        try:
            _serve(theirs, run)
        finally:
            os._exit(1)
    theirs.close()
    stock = subprocess._fork_exec

    def fork_exec(*arguments):
        command, _, _, _, cwd, environment, stdin, _, _, stdout, _, stderr, *_ = arguments
        launched = command[command.index(_LAUNCHER) :] if _LAUNCHER in command else []  # then the parent and the module
        if not launched or launched[2] == "fairseq_emmt":  # which starts without torch
            return stock(*arguments)
        request = launched, cwd or os.getcwd(), environment
        streams = [given if given >= 0 else number for number, given in enumerate((stdin, stdout, stderr))]
        socket.send_fds(ours, [pickle.dumps(request)], streams)
        return int(ours.recv(20))

    subprocess._fork_exec = fork_exec


def _serve(connection, run):
    while True:
        request, streams, *_ = socket.recv_fds(connection, 1 << 20, 3)
        if not request:
            return
        if not (middle := os.fork()):
            middle = os.getpid()
            if not os.fork():
                while os.getppid() == middle:
                    time.sleep(0.001)
                connection.send(b"%d" % os.getpid())
                connection.close()
                os._exit(run(functools.partial(_become, *pickle.loads(request), streams)))
            return
        os.waitpid(middle, 0)
        for stream in streams:
            os.close(stream)


def _become(command, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environb.update(entry.split(b"=", 1) for entry in environment)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout.reconfigure(line_buffering=True)
    warnings.simplefilter("ignore")
    sys.argv = command
    runpy.run_module(_LAUNCHER, run_name="__main__", alter_sys=True)
