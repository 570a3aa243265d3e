"""The widget in Chromium with no Jupyter: it stays in the test's own process, and a page takes a second.

    def test_it(browser, bench):
        with shown(browser, bench) as page:
            press(page, "Why", "tab")
            screenshots(page, "why.png")

The widget's own modules and styles are the real ones. Those of ipywidgets, in the toolbar, are stand-ins.
"""

import asyncio
import base64
import json
import threading
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ipywidgets
from tornado import httpserver, netutil, web, websocket

LAPTOP = (1366, 768)
PATIENCE_MS = 30_000
# The margins leave the room that JupyterLab gives an output while its file browser is open.
_PAGE = """<!doctype html><meta charset="utf-8"><style>
body { margin: 91px 66px 0 378px; font-family: system-ui, sans-serif; }
body[data-jp-theme-light="false"] { background: #111; }
.widget-hbox, .widget-vbox, .widget-dropdown { display: flex; }
.widget-vbox { flex-direction: column; }
.widget-dropdown { align-items: center; gap: 8px; }
.jupyter-button, .widget-dropdown > select { height: 28px; margin: 2px; border: none; font: inherit; }
</style><body data-jp-theme-light="true"><script type="module">%s</script>"""


@contextmanager
def shown(browser, bench, size=LAPTOP, hears_threads=True):
    """A page in which the workbench has been painted. On leaving, its scripts must have raised nothing.

    Without `hears_threads` it is like Colab, which gets only what Python sends while it handles a message.
    """
    errors = []
    with (
        _serving(bench, hears_threads) as port,
        browser.new_context(viewport={"width": size[0], "height": size[1]}) as context,
    ):
        context.set_default_timeout(PATIENCE_MS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        try:
            page.goto(f"http://127.0.0.1:{port}/")
            page.wait_for_selector(".wb-view[data-step]")
            yield page
        finally:
            assert not errors, "\n".join(errors)


def screenshots(page, path):
    """Save `x.png` as `x-light.png` and `x-dark.png`."""
    for theme in ("dark", "light"):
        page.evaluate("isLight => { document.body.dataset.jpThemeLight = isLight }", theme == "light")
        page.screenshot(path=Path(path).with_stem(f"{Path(path).stem}-{theme}"))


def _tree(widget):
    yield widget
    for value in (getattr(widget, name) for name in widget.keys):
        for part in value if isinstance(value, tuple) else [value]:
            if isinstance(part, ipywidgets.Widget):
                yield from _tree(part)


@contextmanager
def _serving(bench, hears_threads):
    """A thread plays the kernel: it takes the browser's messages one at a time."""
    loop, sockets = asyncio.new_event_loop(), netutil.bind_sockets(0, "127.0.0.1")
    kernel, listeners, outbox = threading.Thread(target=loop.run_forever, daemon=True), [], deque()
    widgets = {widget.model_id: widget for widget in _tree(bench)}

    class Page(web.RequestHandler):
        def get(self):
            self.write(_PAGE % Path(__file__).with_suffix(".js").read_text(encoding="utf-8"))

    class Comm(websocket.WebSocketHandler):
        def open(self):
            listeners.append(self)
            states = {id_: widget.get_state() for id_, widget in widgets.items()}
            self.write_message({"root": bench.model_id, "states": states})

        def on_message(self, text):
            id_, data, buffers = json.loads(text)
            buffers = [memoryview(base64.b64decode(buffer)) for buffer in buffers]
            widgets[id_]._handle_msg({"content": {"data": data}, "buffers": buffers})

        def on_close(self):
            listeners.remove(self)

    def flush():
        while outbox:
            text = outbox.popleft()
            for listener in listeners:
                if not listener.ws_connection.is_closing():
                    listener.write_message(text).add_done_callback(lambda sent: sent.exception())

    def send(widget, data, buffers=None):
        encoded = [base64.b64encode(buffer).decode() for buffer in buffers or ()]
        text = json.dumps({"id": widget.model_id, "data": data, "buffers": encoded}, allow_nan=False)
        if threading.current_thread() is kernel:
            outbox.append(text)
            flush()
        elif hears_threads:
            outbox.append(text)
            loop.call_soon_threadsafe(flush)

    async def start():
        server.add_sockets(sockets)

    async def stop():
        server.stop()
        await server.close_all_connections()

    server = httpserver.HTTPServer(
        web.Application([("/", Page), ("/comm", Comm)], log_function=lambda _: None)
    )
    kernel.start()
    try:
        with mock.patch.object(ipywidgets.Widget, "_send", send):
            asyncio.run_coroutine_threadsafe(start(), loop).result()
            yield sockets[0].getsockname()[1]
    finally:
        asyncio.run_coroutine_threadsafe(stop(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        kernel.join()
        loop.close()
