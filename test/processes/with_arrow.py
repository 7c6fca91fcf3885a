"""pyarrow, in the Python that has it, and a real S3 server on loopback."""

import os
import subprocess
import textwrap
import urllib.request
from pathlib import Path

import pytest
from conftest import BIN, free_addresses, wait_for

PYTHON = Path(os.environ.get("ARROW_PYTHON", BIN.parent / "arrow/bin/python"))
MINIO = Path(os.environ.get("MINIO", BIN.parent / "minio/bin/minio"))
needs_arrow = pytest.mark.skipif(
    not (PYTHON.exists() and (BIN.parent / "lib/libeasgd_arrow.so").exists()),
    reason="needs Arrow, which `./run test` installs",
)
needs_minio = pytest.mark.skipif(not MINIO.exists(), reason="needs MinIO, from conda-forge")
IMPORTS = "import pyarrow as pa, pyarrow.csv, pyarrow.fs, pyarrow.parquet as pq\n"


def arrow(folder, code, env=None):
    """Runs code, and gives what it prints."""
    command = [PYTHON, "-c", IMPORTS + textwrap.dedent(code)]
    own = {key: value for key, value in os.environ.items() if not key.startswith("AWS_")}
    own |= {"AWS_EC2_METADATA_DISABLED": "true"} | (env or {})
    done = subprocess.run(command, cwd=folder, env=own, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Store:
    """It has one bucket, `bucket`."""

    def __init__(self, folder):
        self.folder = folder
        (self.address,) = free_addresses(1)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.start()
        self._run("s3.create_dir('bucket')")

    def start(self):
        env = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.env["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.env["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = [MINIO, "server", "--quiet", f"--address={self.address}", self.folder / "data"]
        self.process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        wait_for(self._is_ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://{self.address}/minio/health/cluster").status == 200
        except OSError:
            return False

    def is_taking_parts(self):
        """Whether a large object is on its way in."""
        return any(self.folder.glob("data/.minio.sys/multipart/*/*/*/part.1"))

    def has(self, pattern):
        """Without a request, since MinIO keeps a folder for each object."""
        return any((self.folder / "data/bucket").glob(pattern + "/xl.meta"))

    def _run(self, code):
        options = f"endpoint_override='http://{self.address}', allow_bucket_creation=True"
        return arrow(self.folder, f"s3 = pa.fs.S3FileSystem({options})\n{code}", self.env)

    def put(self, local, key):
        self._run(f"pa.fs.copy_files('{local}', 'bucket/{key}', destination_filesystem=s3)")

    def get(self, key, local):
        """A folder, with all that is in it."""
        self._run(
            f"""import os
for each in s3.get_file_info(pa.fs.FileSelector('bucket/{key}', recursive=True)):
    if each.is_file:
        path = '{local}' + each.path.removeprefix('bucket/{key}')
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, 'wb').write(s3.open_input_file(each.path).read())"""
        )

    def remove(self, key):
        self._run(f"s3.delete_dir('bucket/{key}')")
