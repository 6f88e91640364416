"""Names for files that get passed around. A folder tells of its owner, and a URL's password or query grants access."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from urllib.parse import parse_qs

_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]*)://(?:[^/?#]*@)?(?P<host>[^/?#]*)(?P<path>[^?#]*)", re.IGNORECASE)
# As in the connection string of a database.
_PASSWORD = re.compile(r"""\b(password|pwd|api_key|token)=('[^']*'|"[^"]*"|[^\s;,]*)""", re.IGNORECASE)
# The start of --output=PATH or -oPATH.
_OPTION = re.compile(r"--[\w-]+=|-[a-zA-Z]|")
# Their values are NAME=VALUE, in which a slash may be a division.
_SETTINGS = ("--index", "--param", "-p")
# Without the punctuation of the sentence around it.
_WORD_WITH_SLASH = re.compile(r"[^\s(]*/\S*[^\s.,:;)]")


def file_name(path: object) -> str:
    """A path without its folders. Of a URL, only the host and the file's name are left."""
    text = str(path)
    if text.startswith("/vsi") and "?" in text and "://" not in text.partition("?")[0]:
        # GDAL's form of a path with options, such as /vsicurl?header=...&url=...
        start, _, query = text.partition("?")
        options = parse_qs(query)
        return file_name((options.get("url") or options.get("file") or [start])[0])
    url = _URL.search(text)
    if url is None:
        return _last_part(_PASSWORD.sub(r"\1=...", text))
    name = _last_part(url["path"]).partition(";")[0]
    host = url["host"] if url["scheme"].lower() != "file" else ""
    return f"{url['scheme']}://{host}/{name}".removesuffix("/")


def _last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def public_command(words: Sequence[str]) -> str:
    """A command for a shell, in which each path is a `file_name`."""
    shown = []
    for before, word in zip(["", *words], map(str, words), strict=False):
        start = _OPTION.match(word)
        option = start[0] if start else ""
        value = word.removeprefix(option)
        is_setting = (option.removesuffix("=") or before) in _SETTINGS
        shown.append(option + (_public_setting(value) if is_setting else _public_path(value)))
    return shlex.join(shown)


def _public_path(word: str) -> str:
    """The slash at the end of a folder tells a command that it is one."""
    return file_name(word) + ("/" if word.endswith("/") else "")


def _public_setting(setting: str) -> str:
    name, equals, value = setting.partition("=")
    return name + equals + _if_path(value)


def public_message(message: str, paths: Iterable[object]) -> str:
    """A message in which each path is a `file_name`. A folder with spaces is found only if one of `paths` has it."""
    folders = {os.path.dirname(str(path)) for path in paths}
    for folder in sorted((folder for folder in folders if " " in folder), key=len, reverse=True):
        message = message.replace(folder + os.sep, "")
    return _WORD_WITH_SLASH.sub(lambda word: _if_path(word[0]), message)


def _if_path(word: str) -> str:
    """The file's name if a word is a path, and not a formula or a class such as "shrub/grass"."""
    is_path = "://" in word or word.startswith(("/", "~", "./", "../")) or os.path.exists(word)
    return file_name(word) if is_path else word
