"""A bucket's batches as they travel to a rank."""

import pickle
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from onthefly.buckets.bucket import Bucket, Totals
from onthefly.tokens.ragged import Ragged

Parcel = tuple[bytes, list[tuple[str, str, bytes, list[int]]]]
"""The pickled totals, and each field's name, type, values and offsets."""


class Parcels:
    """Cuts up one bucket. Each rank gets few batches of it, so calls of NumPy would cost more than the copying."""

    def __init__(self, bucket: Bucket, totals: Totals) -> None:
        self._totals = pickle.dumps(totals)
        self._fields = [
            (name, rows.values.dtype.str, np.ascontiguousarray(rows.values).data, rows.offsets.tolist())
            for name, rows in bucket.arrays.items()
        ]

    def of(self, batches: Sequence[int]) -> Parcel:
        fields = []
        for name, dtype, values, offsets in self._fields if batches else ():
            rows = [values[offsets[batch] : offsets[batch + 1]] for batch in batches]
            fields.append((name, dtype, b"".join(rows), [*accumulate(map(len, rows), initial=0)]))
        return self._totals, fields


def opened(parcel: Parcel) -> Bucket:
    totals, fields = parcel
    arrays = {name: Ragged(np.frombuffer(values, dtype), np.array(offsets)) for name, dtype, values, offsets in fields}
    return Bucket(arrays, pickle.loads(totals))
