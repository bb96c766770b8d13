"""How a request to the API server fails."""

import re

_OVERTAKEN = re.compile("[Pp]recondition|already assigned|being deleted")


class ApiError(Exception):
    """The server refused a request, or (status 0) its answer never came."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason

    @property
    def certain(self) -> bool:
        """Whether the request surely had no effect. After a time-out or a 5xx it may have."""
        return 400 <= self.status < 500

    @property
    def moot(self) -> bool:
        """Whether the object is gone, replaced or bound, as opposed to a passing conflict."""
        return self.status == 404 or (self.status == 409 and bool(_OVERTAKEN.search(str(self))))

    @property
    def exceeds_quota(self) -> bool:
        """Quota is the last check of admission, so such an object has passed all the others."""
        return self.status == 403 and "exceeded quota" in str(self)

    @property
    def transient(self) -> bool:
        """Whether the very same request may well succeed a moment later."""
        return not self.certain or self.status in (401, 429) or self.reason == "Conflict"
