"""Explaining a certificate that only the strict check rejects. Python turns that check on from 3.13."""

import ssl
from collections.abc import Iterator

# OpenSSL's codes from X509_V_ERR_PATHLEN_INVALID_FOR_NON_CA to X509_V_ERR_EC_KEY_EXPLICIT_PARAMS, and
# X509_V_ERR_SIGNATURE_ALGORITHM_INCONSISTENCY. The ssl module has no names for them.
_STRICT_ONLY = {78, *range(80, 95)}


def strict_check_advice(error: BaseException) -> str:
    """The cause and the remedy if the strict check is behind this error, and otherwise an empty string."""
    for cause in _chain(error):
        if isinstance(cause, ssl.SSLCertVerificationError) and getattr(cause, "verify_code", 0) in _STRICT_ONLY:
            return (
                f"A certificate fails the strict check that Python makes from 3.13 on ({cause.verify_message}). "
                "Reissue the authority's certificate with the extensions basicConstraints=critical,CA:TRUE, "
                "keyUsage=critical,keyCertSign,cRLSign and subjectKeyIdentifier=hash, "
                "and the server's with authorityKeyIdentifier=keyid and a subjectAltName."
            )
    return ""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
