"""A private certificate authority."""

from pathlib import Path
from urllib.parse import urlencode

import trustme


class Certificates:
    """Writes a new authority, and a server's and a client's certificate from it, to `folder`."""

    def __init__(self, folder, server_name="127.0.0.1"):
        folder = Path(folder)
        authority = trustme.CA()
        self.authority = folder / "authority.pem"
        authority.cert_pem.write_to_path(self.authority)
        self.server, self.server_key = _issue(authority, server_name, folder / "server")
        self.client, self.client_key = _issue(authority, "client.test", folder / "client")

    def client_options(self):
        """What a client needs, under the names that redis-py and herdgate's URLs use."""
        return {
            "ssl_ca_certs": str(self.authority),
            "ssl_certfile": str(self.client),
            "ssl_keyfile": str(self.client_key),
        }

    def query(self):
        return urlencode(self.client_options())


def _issue(authority, name, stem):
    issued = authority.issue_cert(name)
    certificate, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    issued.cert_chain_pems[0].write_to_path(certificate)
    issued.private_key_pem.write_to_path(key)
    return certificate, key
