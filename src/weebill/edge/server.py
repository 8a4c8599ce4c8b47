"""Listening, and running the workers."""

import atexit
import gc
import os
import signal
import socket
import ssl
import sys
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory

import uvicorn
from uvicorn.supervisors import Multiprocess

from weebill.edge.app import Application
from weebill.edge.connections import Connection, WebSocketConnection
from weebill.edge.edition import Edition, read_model
from weebill.edge.galleries import Galleries
from weebill.edge.metrics import SHARED_FOLDER_VARIABLE
from weebill.edge.service import Service
from weebill.edge.settings import PATIENCE_SECONDS, Settings, is_loopback
from weebill.edge.uploads import remove_unfinished_merges
from weebill.errors import DataError
from weebill.model.gallery import gallery_beside
from weebill.model.wire import LARGEST_MESSAGE
from weebill.progress import Progress

_SWITCH_SECONDS = 0.0002


def serve(settings: Settings, progress: Progress) -> None:
    """Until SIGINT or SIGTERM. Requests under way are finished, and the process then ends.

    It skips Python's own shutdown, which would wait for a long merge, and abort if a thread were
    loading or running a model. The gallery is safe however the process ends.
    """
    _check_certificate(settings)
    _allow_open_files(2 * settings.max_connections + 256)  # an upload may need a file too
    config = _config(settings, progress)
    with _listener(settings) as listener, suppress(KeyboardInterrupt):
        remove_unfinished_merges(gallery_beside(settings.model))
        if settings.workers == 1:
            config.load()
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # Uvicorn raises it again, once stopped
            _announce(settings, listener, progress)
            uvicorn.Server(config).run([listener])
            return
        # A model or a gallery that can't be served is refused once, here, not by every worker.
        galleries = Galleries(gallery_beside(settings.model))
        Edition(read_model(settings.model), galleries, progress).catch_up()
        with TemporaryDirectory(prefix="weebill-metrics-") as folder:
            os.environ[SHARED_FOLDER_VARIABLE] = folder
            _announce(settings, listener, progress)
            Multiprocess(config, sockets=[listener]).run()


def _application(settings: Settings, progress: Progress) -> Application:
    application = Application(Service(settings, progress))
    # A thread that is busy in Python would otherwise keep matching waiting 5 ms at every turn.
    sys.setswitchinterval(_SWITCH_SECONDS)
    if settings.workers > 1:
        atexit.register(os._exit, 0)  # see `serve`
    gc.freeze()  # a full collection of all that was imported would pause matching as well
    return application


def _config(settings: Settings, progress: Progress) -> uvicorn.Config:
    return uvicorn.Config(
        partial(_application, settings, progress),
        factory=True,
        workers=settings.workers,
        http=partial(Connection, settings),  # type: ignore[arg-type]
        ws=WebSocketConnection,
        ws_max_size=LARGEST_MESSAGE,
        ws_per_message_deflate=False,
        ws_ping_interval=PATIENCE_SECONDS,
        ws_ping_timeout=PATIENCE_SECONDS,
        lifespan="off",
        interface="asgi3",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=PATIENCE_SECONDS,
        timeout_graceful_shutdown=5,
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.key,
    )


def _listener(settings: Settings) -> socket.socket:
    """Bound before the model loads, so that clients of a restart wait instead of failing."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise DataError(
            f"can't listen on {settings.host}, port {settings.port} ({error.strerror}): "
            "choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":  # drops a client that has stopped reading
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 2000 * PATIENCE_SECONDS)
    return listener


def _announce(settings: Settings, listener: socket.socket, progress: Progress) -> None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    scheme = "https" if settings.certificate else "http"
    progress.say(f"Serving {settings.model} at {scheme}://{host}:{listener.getsockname()[1]}")
    if not settings.certificate and not is_loopback(settings.host):
        progress.warn("without --certificate, tokens and images cross the network unencrypted")


def _check_certificate(settings: Settings) -> None:
    if settings.certificate:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(settings.certificate, settings.key, password="")
        except OSError as error:
            raise DataError(
                f"{settings.certificate} can't be used ({error.strerror}): give a PEM certificate, "
                "and its unencrypted key with --key"
            ) from None


def _allow_open_files(count: int) -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            most = count if hard == resource.RLIM_INFINITY else min(count, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
