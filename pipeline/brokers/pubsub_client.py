"""Turn the errors of Google's client into ones that name their cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from google.api_core.exceptions import GoogleAPIError, NotFound, PermissionDenied
from google.auth.exceptions import GoogleAuthError

from crowdsift.schemas.errors import InputError

CONNECT_S = 15


@contextmanager
def explained(resource: str) -> Iterator[None]:
    try:
        yield
    except NotFound:
        raise InputError(f"Pub/Sub has no {resource}") from None
    except (PermissionDenied, GoogleAuthError) as error:
        raise InputError(f"no access to Pub/Sub's {resource}: {error}") from None
    except GoogleAPIError as error:
        raise InputError(f"cannot reach Pub/Sub's {resource}: {error}") from None
