"""The base of every group of config keys."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


class Options(BaseModel):
    """Frozen, validated keys. The docstring under a field is its help text and its entry in the reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Many = Annotated[list[T], BeforeValidator(_as_list)]
"""A list, for which a single value may stand."""

Probability = Annotated[float, Field(ge=0, le=1)]
