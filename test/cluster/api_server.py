"""A real Kubernetes API server and its controllers, on loopback."""

import contextlib
import json
import os
import secrets
import ssl
import urllib.error
import urllib.request

from tools import daemon, free_port, run, wait_for


class ApiServer:
    def __init__(self, folder, port, token):
        self.url = f"https://127.0.0.1:{port}"
        self.token = token
        self.kubeconfig = folder / "kubeconfig"
        self.certificate = folder / "tls.crt"
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        context = ssl.create_default_context(cafile=self.certificate)
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
        )
        self.env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "NO_PROXY": "127.0.0.1"}

    def call(self, path, body=None, method=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        request = urllib.request.Request(
            self.url + path,
            body and json.dumps(body).encode(),
            {"Authorization": f"Bearer {self.token}", "Content-Type": kind},
            method=method,
        )
        with self.opener.open(request, timeout=30) as reply:
            return json.load(reply)

    def is_up(self):
        with contextlib.suppress(urllib.error.URLError):
            return self.call("/api/v1/namespaces/default")

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def apply(self, namespace, text, *more):
        strict = ["--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", "-n", namespace, *strict, *more, "-f-", input=text)


@contextlib.contextmanager
def api_server(folder, *more_controllers):
    port, store, peers, token = free_port(), free_port(), free_port(), secrets.token_hex()
    key, certificate = folder / "tls.key", folder / "tls.crt"
    identity = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    request = f"req -x509 -newkey rsa:2048 -nodes {identity}".split()
    run("openssl", *request, "-keyout", key, "-out", certificate)
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    api = ApiServer(folder, port, token)
    etcd = f"""etcd --data-dir={folder}/etcd --unsafe-no-fsync
        --listen-client-urls=http://127.0.0.1:{store} --advertise-client-urls=http://127.0.0.1:{store}
        --listen-peer-urls=http://127.0.0.1:{peers}"""
    server = f"""kube-apiserver --etcd-servers=http://127.0.0.1:{store} --secure-port={port}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --tls-cert-file={certificate} --tls-private-key-file={key} --token-auth-file={folder}/tokens
        --service-account-key-file={key} --service-account-signing-key-file={key}
        --service-account-issuer=test --service-cluster-ip-range=10.96.0.0/16
        --authorization-mode=RBAC"""
    controllers = f"""kube-controller-manager --kubeconfig={api.kubeconfig} --secure-port=0
        --leader-elect=false --controllers=job,endpointslice,serviceaccount,deployment,replicaset"""
    controllers = ",".join([controllers, *more_controllers])
    with daemon(folder / "etcd.log", *etcd.split()), daemon(folder / "api.log", *server.split()):
        wait_for(api.is_up)
        with daemon(folder / "controllers.log", *controllers.split(), env=api.env):
            api.call("/api/v1/nodes", {"metadata": {"name": "node"}})
            yield api
