"""Dask's configuration for a cluster that knndist starts."""

from datetime import UTC, datetime, timedelta
from typing import Any

from knndist.cluster.resources import ANY_LOOPBACK_PORT
from knndist.planning.memory import Workers

Settings = dict[str, Any]

DEFAULTS: Settings = {
    # The plan keeps within the limit. Pausing on memory that Dask cannot free would only hang.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # `Connection` finds frozen workers. Dask's timer would drop all of them after a suspend.
    "distributed.scheduler.worker-ttl": None,
    # Dask serves its routes to anyone. `Dashboard` adds the scheduler's behind a secret.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

ONE_MACHINE: Settings = {
    # The first worker to join is given every task, and the others would idle for a second.
    "distributed.scheduler.work-stealing-interval": "50ms",
}


def worker_options(workers: Workers) -> dict[str, Any]:
    """Return the arguments of `Worker`. Its HTTP server cannot be turned off, but has no pages."""
    return {
        "nthreads": workers.threads,
        "memory_limit": workers.memory,
        "dashboard_address": ANY_LOOPBACK_PORT,
    }


def temporary_tls() -> Settings:
    """Return settings with a new key. `Security.temporary` would be slower, since it uses RSA."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=knndist")
    valid = now - timedelta(days=1), now + timedelta(days=365)  # A node's clock may be behind.
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    certificate = builder.sign(key, SHA256()).public_bytes(Encoding.PEM).decode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    settings: Settings = {"require-encryption": True, "tls.ca-file": certificate}
    settings["tls.ciphers"] = None  # A site's ciphers may be for another kind of key.
    for role in ("scheduler", "worker", "client"):
        settings |= {f"tls.{role}.cert": certificate, f"tls.{role}.key": secret}
    return {f"distributed.comm.{name}": value for name, value in settings.items()}


def as_environment(settings: Settings) -> dict[str, str]:
    """Return the environment variables from which Dask reads these settings."""
    return {
        "DASK_" + name.upper().replace(".", "__").replace("-", "_"): repr(value)
        for name, value in settings.items()
    }
