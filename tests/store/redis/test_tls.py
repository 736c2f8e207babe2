import ssl
import subprocess

import pytest
import trustme

from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis, free_port
from local_cluster import LocalCluster
from store.batches import batch


def serving(certificate, key):
    return "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"


class TlsCluster(LocalCluster):
    def add(self):
        self.tls_port = free_port()
        self._arguments += ("--tls-port", str(self.tls_port))  # Redis takes the last.
        return super().add()


def test_nodes_that_announce_addresses_may_have_a_certificate_for_the_given_name(tmp_path):
    authority, ca, pair = trustme.CA(), tmp_path / "ca.pem", tmp_path / "pair.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pair)
    with TlsCluster(*serving(pair, pair)) as cluster:
        port = cluster.tls_port
        with Store.open(
            Settings(redis_url=f"rediss://localhost:{port}", redis_ca_file=ca)
        ) as store:
            assert store.histories.load(batch([(f"user {at}", "tea") for at in range(600)])) == 600
        assert sum(node.call("DBSIZE") > 0 for node in cluster.nodes) > 1
        with pytest.raises(HeadraceError, match=r"mismatch.*a name that the certificate lists"):
            Store.open(Settings(redis_url=f"rediss://127.0.0.1:{port}", redis_ca_file=ca))


def test_an_authority_that_newer_pythons_refuse_gets_a_mend_that_works(tmp_path, monkeypatch):
    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=tmp_path, check=True, capture_output=True)

    def strict(*arguments, usual=ssl.create_default_context, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13.
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    openssl(f"req -x509 {new_key} -keyout ca.key -subj /CN=shop -out ca.pem")
    openssl(f"req {new_key} -keyout redis.key -subj /CN=redis -out request")
    openssl("x509 -req -in request -CA ca.pem -CAkey ca.key -extfile names -out redis.pem")
    server = LocalRedis(*serving(tmp_path / "redis.pem", tmp_path / "redis.key"))
    server.arguments += ["--port", "0", "--tls-port", str(server.port)]
    settings = Settings(
        redis_url=server.url.replace("redis", "rediss"), redis_ca_file=tmp_path / "ca.pem"
    )
    with server:
        with pytest.raises(HeadraceError, match=r"key usage extension.*Python 3\.13") as refused:
            Store.open(settings)
        mend = str(refused.value).split("`")[1]
        openssl(f"req -x509 -key ca.key -subj /CN=shop -out ca.pem {mend}")
        Store.open(settings).close()
