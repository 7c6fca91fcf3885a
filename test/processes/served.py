import http.client
import json
import re
import urllib.error
import urllib.request

from conftest import wait_for


class Served:
    def __init__(self, lab, model, *arguments):
        self.process = lab.start("easgd", "serve", model, "--port=0", *arguments)
        wait_for(lambda: "\n" in self.process.output)
        self.url = re.search(r"http://\S+", self.process.output)[0]

    @classmethod
    def at(cls, url):
        """One that is running already."""
        served = cls.__new__(cls)
        served.url = url
        return served

    @property
    def address(self):
        return "127.0.0.1", int(self.url.split(":")[2].strip("/"))

    def metrics(self):
        connection = http.client.HTTPConnection(*self.address)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        pairs = (line.removeprefix("easgd_").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    def ask(self, route, body=None, **headers):
        """The status and the JSON."""
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(
                urllib.request.Request(self.url + route, body, headers), timeout=60
            ) as answer:
                return answer.status, json.load(answer)
        except urllib.error.HTTPError as refusal:
            return refusal.code, json.load(refusal)
