"""The dashboard's page in Chromium, on a world with a fake clock, and with no socket between."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from cobaltlike.dashboard.auth import LoopbackAuthenticator
from cobaltlike.dashboard.web import WebServer
from cobaltlike.faults import Fault
from support.browser import opened
from support.fakes import finish

_STREAM = """window.EventSource = class extends EventTarget {
    constructor() {
        super();
        window.stream = this;
        rows(null).then((data) => this.dispatchEvent(new MessageEvent("all", {data})));
        this.heartbeat = setInterval(async () => this.onmessage({data: await rows([])}), 3000);
    }
    close() {
        clearInterval(this.heartbeat);
    }
}"""


class WorldPage:
    """Gives the page a method `catch_up`, which sends what has changed and draws it."""

    def __init__(self, world, dashboard):
        self._world, self._view_model = world, dashboard.view_model
        self._server = WebServer(dashboard, LoopbackAuthenticator())
        self._unsent = set()

    @contextmanager
    def opened(self, browser, **options):
        self._view_model.subscribers.add(lambda keys: self._unsent.update(keys))
        with opened(browser, "http://localhost/", self._prepare, **options) as page:
            page.catch_up = lambda: self._catch_up(page)
            yield page

    def _prepare(self, page):
        page.route("**/*", self._answer)
        page.expose_function("rows", lambda keys: self._view_model.as_json(keys).decode())
        page.add_init_script(_STREAM)

    def _answer(self, route):
        url = urlsplit(route.request.url)
        try:
            target = f"{url.path}?{url.query}"
            found = finish(self._world.clock, self._server.find(target), 30)
        except Fault as fault:
            return route.fulfill(status=503, body=str(fault))
        content_type, body = found or ("text/plain", b"")
        return route.fulfill(status=200 if found else 404, content_type=content_type, body=body)

    def _catch_up(self, page):
        self._world.wait(2)
        keys, self._unsent = self._unsent, set()
        script = """data => {
            stream.onmessage({data});
            document.querySelector("main").dispatchEvent(new Event("input"));
        }"""
        page.evaluate(script, self._view_model.as_json(keys).decode())
