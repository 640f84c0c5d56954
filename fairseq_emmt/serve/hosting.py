"""Running a web application with waitress: its socket, its address and how it stops."""

import ipaddress
import logging
import signal
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

import waitress

from fairseq_emmt.errors import InputError


def is_loopback(host: str | None) -> bool:
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise InputError("--port must be between 0 and 65535")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"cannot listen on {host}, port {port} ({error.strerror}); try another --port or --host"
        raise InputError(cause) from None


def run_app(app: Any, listener: socket.socket, announce: Callable[[str], object], **settings: Any) -> None:
    """Serve until Ctrl-C or SIGTERM. `announce` is given the address, and `settings` are waitress's."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a short queue is no fault
    server = waitress.create_server(app, sockets=[listener], **settings)
    # waitress finishes its requests and returns when it meets SystemExit or Ctrl-C.
    in_main_thread = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit()) if in_main_thread else None
    try:
        announce(_url(listener))
        server.run()
    finally:
        if in_main_thread:
            signal.signal(signal.SIGTERM, before)


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
