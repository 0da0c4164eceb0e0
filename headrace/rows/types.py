"""Arrow's types under the names that ADF gives them."""

import pyarrow as pa

_ADF_NAMES = {
    "bool": "Boolean",
    "int8": "SByte",
    "uint8": "Byte",
    "float": "Single",
    "double": "Double",
    "binary": "Byte[]",
    **{f"{sign}int{bits}": f"{sign.upper()}Int{bits}" for sign in ("", "u") for bits in (16, 32, 64)},
}


def adf_type(kind: pa.DataType) -> str:
    if pa.types.is_decimal(kind):
        return "Decimal"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "DateTimeOffset" if getattr(kind, "tz", None) else "DateTime"
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "TimeSpan"
    return _ADF_NAMES.get(str(kind), "String")
