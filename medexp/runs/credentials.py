"""Keep the credentials in a tracking URI out of messages and files. Imports only the standard library."""

import os
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

from medexp.errors import UserError

_MASK = "***"
_MLFLOW_URI_VARIABLE = "MLFLOW_TRACKING_URI"
_UNMASKED_URI_VARIABLE = "MEDEXP_TRACKING_URI"
_SECRET_VARIABLES = ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "DATABRICKS_TOKEN")
_MIN_QUERY_SECRET_LENGTH = 4
_QUERY_START = re.compile(r"\?\w+=")
"""Before the last @, it means that the @ may be in a query value, whose remainder then looks like the host."""
# The user information extends to the last @, because an unescaped password may contain any delimiter.
_URI_PARTS = re.compile(r"(?P<scheme>[\w+.-]+://|)(?:(?P<user_info>.*)@)?(?P<location>[^?#]*)(?P<query>.*)", re.DOTALL)


def _split_uri(uri: str) -> tuple[str, str, str, str]:
    """Return the scheme, the user information, the host with its path, and the query with its fragment."""
    if uri.startswith(("sqlite:", "file:", "/")):
        return "", "", uri, ""
    match = _URI_PARTS.fullmatch(uri)
    assert match is not None
    return match["scheme"], match["user_info"] or "", match["location"], match["query"]


def mask_uri(uri: str) -> str:
    """Return `uri` with `***` in place of its user information and its query."""
    scheme, user_info, location, query = _split_uri(uri)
    if _QUERY_START.search(user_info):
        return f"{scheme}{_MASK}"
    return scheme + (f"{_MASK}@" if user_info else "") + location + (f"?{_MASK}" if query else "")


def encode_credentials(uri: str) -> str:
    """Percent-encode the user name and password in `uri`, so that no client parses a part of them as the host.

    Raises `UserError` if `uri` has two readings with different hosts.
    """
    scheme, user_info, location, query = _split_uri(uri)
    if not scheme or not user_info:
        return uri
    authority = re.split(r"[/?#]", user_info)[0]
    if authority != user_info:
        if ":" not in authority:  # there is no password, so the @ belongs to the path or the query
            return uri
        if "@" in user_info or re.fullmatch(r".*:\d*", authority):
            raise UserError(
                "tracking.uri has an @ after a /, ? or #, so its host is ambiguous. Percent-encode these characters "
                "in the password and the path (@ is %40, / is %2F, ? is %3F, # is %23)."
            )
    encoded = ":".join(quote(unquote(part), safe="") for part in user_info.split(":", 1))
    return f"{scheme}{encoded}@{location}{query}"


def mask_credentials(text: str, uri: str) -> str:
    """Mask the credentials of `uri` and of MLflow's environment variables in `text`, plain or percent-encoded."""
    _, user_info, location, _ = _split_uri(uri)
    user_name, separator, password = user_info.partition(":")
    secrets = [password if separator else user_name, *(os.environ.get(name, "") for name in _SECRET_VARIABLES)]
    secrets += [value for value in re.findall(r"[?&;#]\w+=([^&;#]*)", uri) if len(value) >= _MIN_QUERY_SECRET_LENGTH]
    if _QUERY_START.search(user_info):
        secrets.append(location)
    spellings = {spelling for s in secrets for spelling in (s, unquote(s), quote(unquote(s), safe="")) if spelling}
    for spelling in sorted(spellings, key=len, reverse=True):
        text = text.replace(spelling, _MASK)
    return re.sub(r"(://)[^/\s]*@", r"\1", text)


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask the tracking URI in a command line, and pass the original to `unmask_uri` through the environment.

    Hydra copies overrides to `multirun.yaml`, to `--cfg job` and to its error messages.
    """
    masked_arguments = []
    for argument in arguments:
        match = re.fullmatch(r"""(\+*tracking\.uri)=(['"]?)(.*)\2""", argument, re.DOTALL)
        if match and "${" not in (uri := match[3]) and mask_uri(uri) != uri:
            os.environ[_UNMASKED_URI_VARIABLE] = uri
            argument = f"{match[1]}='{mask_uri(uri)}'"
        masked_arguments.append(argument)
    if "--resolve" in arguments and _MLFLOW_URI_VARIABLE in os.environ:  # this command only prints the config
        os.environ[_MLFLOW_URI_VARIABLE] = mask_uri(os.environ[_MLFLOW_URI_VARIABLE])
    return masked_arguments


def unmask_uri(uri: str) -> str:
    """Return the URI that `mask_arguments` replaced with `uri`, or else `uri` itself."""
    original_uri = os.environ.get(_UNMASKED_URI_VARIABLE, uri)
    return original_uri if mask_uri(original_uri) == uri else uri
