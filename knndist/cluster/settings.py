"""Dask's settings for a cluster that knndist starts, with keys that are kept in memory."""

from datetime import UTC, datetime, timedelta
from typing import Any

Settings = dict[str, Any]

WORKING: Settings = {
    # The plan keeps within the limit. Pausing on memory that Dask cannot free would only hang.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # Dask serves its routes to anyone. `Dashboard` adds the scheduler's behind a secret.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}

ON_ONE_MACHINE: Settings = {
    # The first worker to join is given every task, and the others would idle for a second.
    "distributed.scheduler.work-stealing-interval": "50ms",
}


def profiling(wanted: bool) -> Settings:
    """Its sampling takes the interpreter's lock a hundred times a second."""
    return {"distributed.worker.profile.enabled": wanted}


def throw_away_tls() -> Settings:
    """Only the holder of a new key may connect. Dask's own RSA keys are far slower to draw."""
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.hashes import SHA256
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=knndist")
    valid = now - timedelta(days=1), now + timedelta(days=365)  # a node's clock may be behind
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, *valid)
    certificate = draft.sign(key, SHA256()).public_bytes(Encoding.PEM).decode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    settings: Settings = {"require-encryption": True, "tls.ca-file": certificate}
    settings["tls.ciphers"] = None  # a site's choice may be for another kind of key
    for role in ("scheduler", "worker", "client"):
        settings |= {f"tls.{role}.cert": certificate, f"tls.{role}.key": secret}
    return {f"distributed.comm.{name}": value for name, value in settings.items()}


def as_environment(settings: Settings) -> dict[str, str]:
    return {
        "DASK_" + name.upper().replace(".", "__").replace("-", "_"): repr(value)
        for name, value in settings.items()
    }
