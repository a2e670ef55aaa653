"""The option of datasets whose files need not say whose they are."""

from typing import Annotated

from pydantic import Field

# Unset rather than false by default, so that it is no part of a run that does not use it.
OneRecordPerPatient = Annotated[
    bool | None,
    Field(description="Set it to true if records that name no patient are each of a different person."),
]
