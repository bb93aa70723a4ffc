"""The envelope of a BrAPI reply."""

import re

from kinfold.core.readers.files import Source

_ENVELOPE = re.compile(rb'[\x80-\xff\s]*(\{\s*"|\[\s*\{\s*("@context"|"metadata"\s*:\s*\{|"result"\s*:\s*\{))')


def is_reply(source: Source) -> bool:
    """A JSON object, or a list of replies. Any other list is JSON records."""
    return _ENVELOPE.match(source.start(512).replace(b"\0", b"")) is not None
