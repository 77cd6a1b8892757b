"""The type of a setting that names a file."""

from typing import Annotated

from msgspec import Meta

# A relative path starts at the folder of the settings file.
File = Annotated[str, Meta(extra={"file": True})]
